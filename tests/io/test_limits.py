"""A shape costs nothing to claim, so a refusal must not cost what it claims."""

import dask.array as da
import h5py
import numpy as np
import pytest
import scipy.sparse as sp
import zarr

from rpdask.io import open_array


def claim(folder, form, shape):
    chunks = (*(1000,) * (len(shape) - 1), min(16, shape[-1]))
    if form == "zarr":
        return zarr.create_array(folder, shape=shape, chunks=chunks, dtype="f4")
    if form == "hdf5":
        with h5py.File(folder / "x.h5", "w") as file:
            file.create_dataset("x", shape, "f4", chunks=chunks)
        return folder / "x.h5"
    return np.broadcast_to(1.0, shape) if form == "numpy" else da.ones(shape, chunks=-1)


@pytest.mark.parametrize("form", ["zarr", "hdf5", "numpy", "dask"])
@pytest.mark.parametrize(
    ("shape", "limit"),
    [
        ((10**13, 16), "100,000,000,000 rows"),
        ((10**6, 10**6, 1), "100,000,000,000 rows"),
        ((10**9, 10**6), "10,000,000,000,000 values"),
        ((1000, 10**9), "100,000,000 columns"),
    ],
)
def test_past_a_limit(tmp_path, form, shape, limit):
    with pytest.raises(ValueError, match=f"the limit is {limit}"):
        open_array(claim(tmp_path, form, shape), feature_dim=-1)


def test_sparse_rows_count_only_their_stored_values():
    assert open_array(sp.csr_array((10**6, 10**8))).shape == (10**6, 10**8)
    with pytest.raises(ValueError, match="100,000,000 columns"):
        open_array(sp.csr_array((3, 10**12)))


@pytest.mark.parametrize("form", ["zarr", "hdf5"])
@pytest.mark.parametrize("shape", [(10**11, 16), (10**5, 10**6, 3), (10**5, 10**8)])
def test_absent_chunks_are_found_at_once(tmp_path, form, shape):
    with pytest.raises(ValueError, match=r"rows 0 to 999.* and 9 or more such runs"):
        open_array(claim(tmp_path, form, shape), feature_dim=-1)
