import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr

from rpdask.io import open_array, open_dataset
from rpdask.io.location import Location
from rpdask.results.rows import write_rows
from rpdask.results.stores import array_writes

ROWS = np.random.default_rng(0).normal(size=(100, 6)).astype(np.float32)


def test_uneven_blocks_become_even_chunks_with_none_absent(tmp_path, client, small_blocks):
    rows = np.vstack([np.zeros_like(ROWS), ROWS])
    source = da.from_array(rows, ((3, 47, 33, 117), (4, 2)))
    write_rows(tmp_path / "out.zarr", source, beside={"centers": ROWS[:2]})
    stored = zarr.open_array(tmp_path / "out.zarr/rows")
    assert stored.chunks == (20, 6) and stored.nchunks_initialized == 10
    np.testing.assert_array_equal(open_array(tmp_path / "out.zarr"), rows)
    np.testing.assert_array_equal(open_array(tmp_path / "out.zarr", array="centers"), ROWS[:2])


def test_a_table_keeps_its_ids_weights_and_column_names(tmp_path):
    frame = pd.DataFrame({"id": ["a", "é"], "x": [1, 2], "y": [3, 4], "mass": [5, 6]})
    write_rows(tmp_path / "out.zarr", open_dataset(frame, weights="mass"))
    dataset = open_dataset(tmp_path / "out.zarr")
    assert dataset.columns == ["x", "y"]
    assert dataset.ids.compute().tolist() == ["a", "é"]
    assert dataset.weights.compute().tolist() == [5, 6]


@pytest.mark.parametrize("threshold", [1, np.inf])
def test_sparse_rows_stay_sparse(tmp_path, small_blocks, threshold):
    dense = ROWS * (threshold < ROWS)
    write_rows(tmp_path / "out.zarr", sp.csr_array(dense))
    np.testing.assert_array_equal(open_array(tmp_path / "out.zarr").compute().toarray(), dense)
    stored = anndata.io.read_elem(zarr.open_group(tmp_path / "out.zarr/rows", mode="r"))
    np.testing.assert_array_equal(stored.toarray(), dense)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "?"])
def test_mat_text_restores_every_value(tmp_path, dtype, small_blocks):
    rows = (ROWS.astype("f8") * 1000 / 3).astype(dtype)
    write_rows(tmp_path / "out.mat", rows)
    lines = (tmp_path / "out.mat").read_text().splitlines()
    assert lines[:2] == ["100", "6"] and len(lines) == 602
    np.testing.assert_array_equal(open_array(tmp_path / "out.mat").astype(rows.dtype), rows)


def test_a_worker_that_cannot_see_the_output_fails(tmp_path):
    writes = array_writes(Location.of(tmp_path / "labels"), da.ones(4), ["row"])
    (tmp_path / "labels").rename(tmp_path / "elsewhere")
    with pytest.raises(FileNotFoundError, match="shared file system"):
        writes.compute()
