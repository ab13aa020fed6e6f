"""Number types that NumPy lacks, such as bfloat16. They become float32 a block at a time."""

from typing import Any

import dask.array as da
import numpy as np

# All that NumPy, h5py and Zarr v2 keep of bfloat16 when they store it.
_TWO_BYTES = np.dtype("V2")


def bfloat16() -> Any:
    import ml_dtypes  # It takes as long to load as NumPy, Dask and numba together.

    return ml_dtypes.bfloat16


def widened_type(dtype: np.dtype) -> np.dtype:
    is_narrow = dtype.type.__module__ == "ml_dtypes" and "complex" not in dtype.name
    return np.dtype(np.float32) if is_narrow or dtype == _TWO_BYTES else dtype


def is_real(dtype: np.dtype) -> bool:
    return widened_type(dtype).kind in "biuf"


def widened(values: np.ndarray) -> np.ndarray:
    values = values.view(bfloat16()) if values.dtype == _TWO_BYTES else values
    return values.astype(widened_type(values.dtype), copy=False)


def widened_blocks(array: da.Array) -> da.Array:
    dtype = widened_type(array.dtype)
    meta = np.empty((0,) * array.ndim, dtype)
    return array if dtype == array.dtype else array.map_blocks(widened, meta=meta)
