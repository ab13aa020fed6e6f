"""N-D arrays as rows: one dimension holds the features, and the others count the rows."""

from dataclasses import replace

import dask.array as da

from rpdask.io.arrays.in_memory import is_sparse
from rpdask.io.chunking import block_rows, regroup, slabs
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
