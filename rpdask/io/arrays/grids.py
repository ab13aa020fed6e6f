"""N-D arrays as rows: one dimension holds the features, and the others count the rows."""

from dataclasses import replace
from math import prod
from typing import Any

import dask.array as da
import numpy as np

from rpdask.io.arrays.in_memory import is_sparse
from rpdask.io.chunking import block_rows, regroup
from rpdask.io.dataset import Dataset, Grid


def flattened(dataset: Dataset, axis: int | str) -> Dataset:
    array = dataset.rows
    if not isinstance(axis, int) or not -array.ndim <= axis < array.ndim:
        raise ValueError(
            f"{dataset.name} has no dimension {axis!r}: give feature_dim as an axis number "
            f"of its shape {array.shape}"
        )
    if is_sparse(array._meta) and axis % 2 == 0:
        raise ValueError(f"{dataset.name} is sparse, so its features must be its columns")
    array = da.moveaxis(array, axis, -1)
    shape, width = array.shape[:-1], array.shape[-1]
    if len(shape) > 1:
        grid = Grid(shape, tuple(f"dim_{i}" for i in range(len(shape))))
        dataset = replace(dataset, grid=dataset.grid or grid)
        array = array.rechunk((*slabs(shape, block_rows(width)), -1), method="tasks")
        array = array.reshape(-1, width)
    return replace(dataset, rows=regroup(array, block_rows(width)) if shape else array)


def slabs(shape: tuple[int, ...], target: int) -> tuple[int, ...]:
    """The chunk shape whose chunks are runs of about `target` rows once flattened."""
    lengths = [max(1, min(n, target // max(1, prod(shape[i + 1 :])))) for i, n in enumerate(shape)]
    return tuple(lengths)


def without_nodata(array: Any, marks: list[float]) -> Any:
    """A NumPy or Dask array with NaN in place of the given values."""
    dtype = np.result_type(array.dtype, np.float32)
    if isinstance(array, da.Array):
        if is_sparse(array._meta):
            raise ValueError("nodata does not apply to sparse rows")
        return array.map_blocks(without_nodata, marks, meta=np.empty((0,) * array.ndim, dtype))
    result = array.astype(dtype)
    # A Python float is compared in the array's dtype, so -3.4e38 matches its float32 rounding.
    for mark in map(float, marks):
        result[array == mark] = np.nan
    return result
