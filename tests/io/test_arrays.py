import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp

from rpdask.io import ReadOptions, open_array, open_dataset
from rpdask.io.chunking import joined

ROWS = np.random.default_rng(0).normal(size=(100, 6)).astype(np.float32)


def test_numpy_blocks_are_views(small_blocks):
    dataset = open_dataset(ROWS)
    assert dataset.in_memory and dataset.rows.chunks == ((20,) * 5, (6,))
    assert all(np.shares_memory(task.value, ROWS) for task in dataset.rows.dask.values())


@pytest.mark.parametrize("dtype", ["f2", ">f8", "u1", "i8", "?"])
def test_the_dtype_stays_and_does_not_change_the_blocks(dtype, small_blocks):
    rows = open_array(np.abs(ROWS).astype(dtype))
    assert rows.dtype == dtype and rows.chunks == open_array(ROWS).chunks


@pytest.mark.parametrize("source", [[[1, 2], [3, 4.5]], np.array([[1, 2], [3, 4.5]], object)])
def test_lists_and_objects_become_numbers(source):
    assert open_array(source).compute().tolist() == [[1, 2], [3, 4.5]]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (np.empty((0, 3)), "no rows"),
        (da.empty((0, 3)), "no rows"),
        (np.empty((3, 0)), "0 feature"),
        (np.ones(3), "1D"),
        (da.ones(3), "1D"),
        (np.ones((2, 2, 2)), "feature_dim"),
        (np.ones((2, 2), complex), "Complex"),
        ([["1", "2"]], "strings"),
        (np.array([[1, "2"]], object), "strings"),
        (np.zeros((2, 2), "M8[s]"), "not numbers"),
        (None, "not NoneType"),
        ([{"a": 1}, {"a": 2}], "join them into one"),
        ([sp.csr_matrix((1, 3))] * 2, "join them into one"),
        (np.zeros(2, "i4,f4"), "pass a field"),
        (dask.delayed(ROWS), "pass a Dask array"),
    ],
)
def test_refusals(source, cause):
    with pytest.raises(ValueError, match=cause):
        open_array(source)


@pytest.mark.parametrize(
    "chunks", [(7, 2), (1, 6), (100, 1), ((0, 30, 0, 0, 70, 0), (6,)), ((100,), (0, 6))]
)
def test_dask_chunks_are_regrouped_without_computing(chunks, small_blocks):
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        rows = open_array(da.from_array(ROWS, chunks))
    assert rows.chunks[1] == (6,) and 0 < min(rows.chunks[0]) <= max(rows.chunks[0]) <= 80
    assert rows.npartitions <= 5
    np.testing.assert_array_equal(rows, ROWS)


def test_unknown_chunk_sizes(small_blocks):
    lazy = da.from_array(ROWS, (3, 4))
    filtered = lazy[lazy[:, 0] > 0]
    np.testing.assert_array_equal(open_array(filtered), ROWS[ROWS[:, 0] > 0])
    assert np.isnan(filtered.shape[0])


def test_joined_runs_keep_every_edge_on_a_stored_one():
    rng = np.random.default_rng(0)
    for _ in range(200):
        runs, target = [1, *rng.integers(0, 50, 30).tolist()], int(rng.integers(1, 120))
        blocks = joined(runs, target)
        assert sum(blocks) == sum(runs) and set(np.cumsum(blocks)) <= set(np.cumsum(runs))
        assert all(block in runs or block <= 2 * target for block in blocks)


@pytest.mark.parametrize("kind", [sp.csr_matrix, sp.csc_array, sp.coo_matrix, sp.lil_matrix])
def test_sparse_rows_stay_sparse(kind, small_blocks):
    dense = ROWS * (ROWS > 1)
    rows = open_array(kind(dense))
    assert isinstance(rows._meta, sp.csr_array) and rows.npartitions == 5
    np.testing.assert_array_equal(rows.compute().toarray(), dense)


def test_dask_array_of_sparse_blocks(small_blocks):
    rows = open_array(da.from_array(ROWS, (7, 4)).map_blocks(sp.csr_matrix))
    assert isinstance(rows.blocks[0].compute(), sp.csr_array)
    np.testing.assert_array_equal(rows.compute().toarray(), ROWS)


def test_repeated_sparse_entries_are_summed_on_a_copy():
    matrix = sp.csr_matrix(([1.0, 2.0], [1, 1], [0, 2]), (1, 2))
    assert open_array(matrix).compute().data.tolist() == [3]
    assert matrix.data.tolist() == [1, 2]


@pytest.mark.parametrize("wrap", [np.asanyarray, da.from_array])
def test_masked_values_are_invalid(wrap):
    rows = open_array(wrap(np.ma.masked_equal([[1, 2], [3, 4]], 3)))
    np.testing.assert_array_equal(rows, [[1, 2], [np.nan, 4]])


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("wrap", [np.asarray, lambda a: da.from_array(a, 4)])
def test_nd_arrays_flatten_and_come_back(wrap, axis, small_blocks):
    cube = np.arange(5 * 6 * 70, dtype=np.int16).reshape(5, 6, 70)
    features_last = np.moveaxis(cube, axis, -1)
    weights = features_last[..., 0]
    dataset = open_dataset(wrap(cube), feature_dim=axis, nodata=0, weights=weights)
    expected = np.where(features_last == 0, np.nan, features_last)
    np.testing.assert_array_equal(dataset.rows, expected.reshape(-1, cube.shape[axis]))
    np.testing.assert_array_equal(dataset.unflatten(dataset.rows[:, 1]), expected[..., 1])
    np.testing.assert_array_equal(dataset.unflatten(dataset.weights), weights)


def test_nodata_matches_its_float32_rounding():
    rows = open_array(np.float32([[-3.4e38, 1]]), nodata=-3.4e38)
    np.testing.assert_array_equal(rows, [[np.nan, 1]])


def test_weights_follow_the_row_chunks(tmp_path, small_blocks):
    weights = np.arange(100.0)
    np.save(tmp_path / "w.npy", weights)
    for given in (weights, weights.tolist(), da.from_array(weights, 7), tmp_path / "w.npy"):
        dataset = open_dataset(open_dataset(ROWS), weights=given)
        assert dataset.weights.chunks == dataset.rows.chunks[:1]
        np.testing.assert_array_equal(dataset.weights, weights)
    with pytest.raises(ValueError, match=r"weights has shape \(99,\)"):
        open_dataset(ROWS, weights=weights[1:])
    with pytest.raises(ValueError, match="weights: mass"):
        open_dataset(ROWS, weights="mass")


@pytest.mark.parametrize("option", [{"columns": ["a"]}, {"id_column": "a"}, {"array": "a"}])
def test_an_option_that_cannot_apply_is_refused(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        open_array(ROWS, **option)


def test_options_do_not_print_credentials():
    assert "hunter2" not in repr(ReadOptions(storage_options={"secret": "hunter2"}))


@pytest.mark.slow  # The library compiles its own kernels.
@pytest.mark.parametrize("kind", ["COO", "GCXS", "DOK"])
def test_pydata_sparse_arrays(kind):
    make = getattr(pytest.importorskip("sparse"), kind).from_numpy
    matrix = make(rows := np.maximum(ROWS, 0))
    for source in (matrix, da.from_array(rows, (30, -1)).map_blocks(make, meta=matrix)):
        np.testing.assert_array_equal(open_array(source).compute().toarray(), rows)
    for source, cause in ((make(rows[None]), "Reshape"), (matrix + 1, "leaves out the value 1")):
        with pytest.raises(ValueError, match=cause):
            open_array(source)
