"""Arrays that a program already holds: NumPy, SciPy sparse and Dask."""

from itertools import accumulate, pairwise
from math import isnan, prod
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
from dask.task_spec import DataNode

from rpdask.io.chunking import block_rows, even_runs, regroup, sparse_width


def is_sparse(block: Any) -> bool:
    return hasattr(block, "tocsr")


def from_numpy(source: Any) -> da.Array:
    """Blocks are views: nothing is copied, unless the values must first become numbers."""
    array = np.asarray(source)
    if array.ndim == 0:
        raise ValueError(f"X must be an array, a table or a path, not {type(source).__name__}")
    if array.dtype == object:
        array = _as_numbers(array)
    if np.ma.is_masked(source):
        array = np.where(source.mask, np.float32("nan"), array)
    sizes = even_runs(len(array), block_rows(prod(array.shape[1:])))
    return held(array, sizes if array.ndim <= 2 else [len(array)])


def _as_numbers(objects: np.ndarray) -> np.ndarray:
    if any(isinstance(value, str | bytes) for value in objects.flat):
        raise ValueError("X holds strings, not numbers")
    if objects.ndim == 1:
        return np.array(objects.tolist(), np.float64)
    return objects.astype(np.float64)


def from_sparse(matrix: Any) -> da.Array:
    if matrix.ndim != 2:
        return from_numpy(matrix.toarray())
    rows = as_csr(matrix)
    return held(rows, even_runs(rows.shape[0], block_rows(sparse_width(rows.shape, rows.nnz))))


def as_csr(block: Any) -> Any:
    from scipy.sparse import csr_array

    rows = csr_array(block)
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def held(array: Any, sizes: Any) -> da.Array:
    """An array in this process, cut into blocks of `sizes` rows."""
    name, sizes = f"rpdask-rows-{uuid4().hex}", tuple(sizes) or (0,)
    graph = {}
    for i, (start, stop) in enumerate(pairwise([0, *accumulate(sizes)])):
        key = (name, i, *[0] * (array.ndim - 1))
        graph[key] = DataNode(key, array[start:stop] if len(sizes) > 1 else array)
    meta = array[:0, :0] if is_sparse(array) else np.empty((0,) * array.ndim, array.dtype)
    return da.Array(graph, name, (sizes, *((length,) for length in array.shape[1:])), meta=meta)


def from_dask(array: da.Array) -> da.Array:
    if array.ndim == 0:
        raise ValueError("X is a single value, not rows")
    if any(map(isnan, array.shape)):
        array = array.copy().compute_chunk_sizes()
    if array.ndim > 2 or not array.size:
        return array
    if is_sparse(array._meta):
        # Counting the non-zeros would take a pass, so trust the caller's blocks not to be huge.
        target = max(*array.chunks[0], block_rows(array.shape[1]))
        return regroup(array, target).map_blocks(as_csr, meta=as_csr(array._meta))
    if isinstance(array._meta, np.ma.MaskedArray):
        array = da.ma.filled(array.astype(np.result_type(array.dtype, np.float32)), np.nan)
    return regroup(array, block_rows(prod(array.shape[1:])))
