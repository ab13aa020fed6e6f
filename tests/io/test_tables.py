import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rpdask.io import open_array, open_dataset

ROWS = np.random.default_rng(0).normal(size=(100, 3))
NAN = [np.nan, np.nan]


@pytest.fixture(params=["pandas", "dask", "parquet", "csv"])
def held_as(request, tmp_path):
    def convert(frame):
        if request.param in ("pandas", "dask"):
            return frame if request.param == "pandas" else dd.from_pandas(frame, 3, sort=False)
        path = tmp_path / f"table.{request.param}"
        getattr(frame, f"to_{request.param}")(path)
        return path

    return convert


def table(**more):
    return pd.DataFrame(ROWS, columns=["a", "b", "humid"]).assign(**more)


@pytest.mark.parametrize("name", ["id", "ID", "user_id", "Customer ID", "docId"])
def test_an_id_column_is_never_a_feature(held_as, name, small_blocks):
    ids = 2**60 + np.arange(100)
    dataset = open_dataset(held_as(table(**{name: ids}, note="text")))
    assert dataset.columns == ["a", "b", "humid"]
    assert dataset.ids.chunks == dataset.rows.chunks[:1]
    np.testing.assert_array_equal(dataset.ids, ids)
    np.testing.assert_array_equal(dataset.rows, ROWS)


@pytest.mark.parametrize("index", [np.arange(100)[::-1] ** 2, [f"row {i}" for i in range(100)]])
def test_an_unnamed_index_is_the_id(held_as, index):
    dataset = open_dataset(held_as(table().set_axis(index)))
    assert dataset.columns == ["a", "b", "humid"]
    assert dataset.ids.compute().tolist() == list(index)


def test_chosen_columns_ids_and_weights(held_as):
    source = held_as(table(key=np.arange(100), mass=np.arange(100) / 2))
    assert open_dataset(source, id_column="key", weights="mass").columns == ["a", "b", "humid"]
    dataset = open_dataset(source, columns=["b", "a"], id_column="key", weights="mass")
    np.testing.assert_array_equal(dataset.rows, ROWS[:, [1, 0]])
    np.testing.assert_array_equal(dataset.weights, dataset.ids / 2)
    with pytest.raises(ValueError, match=r"no column 'c'; it has: .*a, b, humid"):
        open_array(source, columns=["c"])


def test_missing_values_are_nan_and_booleans_numbers(held_as):
    frame = pd.DataFrame({"a": pd.array([5, None, 3, 4], "Int64"), "b": [True, False, True, True]})
    np.testing.assert_array_equal(open_array(held_as(frame)), [[5, 1], [np.nan, 0], [3, 1], [4, 1]])


def test_one_bad_cell_does_not_drop_a_pandas_column():
    with pytest.raises(ValueError, match="'a' mixes numbers and text"):
        open_array(pd.DataFrame({"a": [1.0, 2.0, "oops"], "b": 1}))


def test_vectors_in_memory():
    frame = pd.DataFrame({"file": "x.png", "year": 2020, "vector": list(ROWS)})
    for source in (frame, pa.table(frame)):
        dataset = open_dataset(source)
        assert dataset.in_memory and dataset.columns == ["vector"]
        assert dataset.ids[0].compute() == "x.png"
        np.testing.assert_array_equal(dataset.rows, ROWS)


@pytest.mark.parametrize("kind", [pa.list_(pa.float32()), pa.large_list(pa.int8())])
def test_null_and_ragged_lists_are_invalid_rows(tmp_path, kind):
    vectors = pa.array([[9], None, [1, 2], [], [3, None], [1, 2, 3], [5, 6]], kind)
    pq.write_table(pa.table({"v": vectors}), tmp_path / "v.parquet", row_group_size=3)
    expected = [NAN, NAN, [1, 2], NAN, [3, np.nan], NAN, [5, 6]]
    np.testing.assert_array_equal(open_array(tmp_path / "v.parquet"), expected)


def test_parquet_files_may_be_empty_all_null_or_in_another_order(tmp_path):
    (tmp_path / "0.parquet").touch()
    pq.write_table(pa.table({}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"id": [7], "v": [[1.0, 2.0]]}), tmp_path / "2.parquet")
    pq.write_table(pa.table({"v": [None], "id": [8]}), tmp_path / "3.parquet")
    dataset = open_dataset(tmp_path)
    np.testing.assert_array_equal(dataset.rows, [[1, 2], NAN])
    assert dataset.ids.compute().tolist() == [7, 8]
    pq.write_table(pa.table({"id": [9], "w": [[1.0, 2.0]]}), tmp_path / "4.parquet")
    with pytest.raises(ValueError, match=r"4\.parquet has no column 'v'"):
        open_array(tmp_path)


def test_two_list_columns_need_a_choice(tmp_path):
    pq.write_table(pa.table({"u": [[1.0]], "v": [[2.0, 3.0]]}), tmp_path / "two.parquet")
    with pytest.raises(ValueError, match="set columns to one of: u, v"):
        open_array(tmp_path / "two.parquet")
    assert open_array(tmp_path / "two.parquet", columns="v").compute().tolist() == [[2, 3]]


def test_one_long_row_group_is_cut_into_blocks(tmp_path, small_blocks):
    pq.write_table(pa.table({"v": list(np.tile(ROWS, 2))}), tmp_path / "v.parquet")
    rows = open_array(tmp_path / "v.parquet")
    assert rows.chunks[0] == (20,) * 5
    np.testing.assert_array_equal(rows, np.tile(ROWS, 2))
