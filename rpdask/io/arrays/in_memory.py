"""Arrays that a program already holds: NumPy, SciPy sparse and Dask."""

from math import isnan, prod
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from dask.task_spec import DataNode
from scipy.sparse import csr_array

from rpdask.graphs.internals import slices_from_chunks
from rpdask.io.arrays.dtypes import widened_blocks
from rpdask.io.chunking import (
    block_rows,
    even_runs,
    is_tiled,
    regroup,
    require_within_limits,
    sparse_width,
    tiles,
)


def is_sparse(array: Any) -> bool:
    """Of SciPy, or of pydata's sparse; or a Dask array of such blocks."""
    block = meta_from_array(array) if isinstance(array, da.Array) else array
    return hasattr(block, "asformat") and hasattr(block, "nnz")


def from_numpy(source: Any, feature_axis: int | None = -1) -> da.Array:
    """Blocks are views: nothing is copied, unless the values must first become numbers."""
    if is_sparse(source) or hasattr(source, "todense"):
        raise ValueError(f"X holds a sparse {type(source).__name__}; pass a 2-D one of SciPy")
    try:
        array = np.asanyarray(source)
    except (TypeError, ValueError, RuntimeError) as error:
        kind, cause = type(source).__name__, " ".join(str(error).split())
        raise ValueError(
            f"X is a {kind} that NumPy cannot take ({cause}); pass one array of equally long rows"
        ) from error
    if array.ndim == 0:
        raise ValueError(f"X must be an array, a table or a path, not {type(source).__name__}")
    require_within_limits("X", array.shape, feature_axis)
    mask = np.ma.getmask(array)
    array = _as_numbers(np.asarray(array)) if array.dtype == object else np.asarray(array)
    if not is_tiled(array.shape, feature_axis):
        blocks = held(array, even_runs(len(array), block_rows(prod(array.shape[1:]))))
    else:
        blocks = _views(array, tiles(array.shape, feature_axis))
    blocks = widened_blocks(blocks)
    if blocks.dtype.kind in "biuf" and mask.any():
        return da.where(_views(mask, blocks.chunks), np.float32("nan"), blocks)
    return blocks


def _as_numbers(objects: np.ndarray) -> np.ndarray:
    if any(isinstance(value, str | bytes) for value in objects.flat):
        raise ValueError("X holds strings, not numbers")
    if objects.ndim == 1:
        try:
            return np.array(objects.tolist(), np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"X holds {type(objects[0]).__name__} objects that are not equally long rows of "
                "numbers; join them into one array, sparse matrix or table"
            ) from error
    try:
        return objects.astype(np.float64)
    except ValueError:
        raise ValueError("X holds sequences as its values; join them into one array") from None


def from_sparse(matrix: Any) -> da.Array:
    require_within_limits("X", matrix.shape, is_sparse=True)
    rows = as_csr(matrix)
    return held(rows, even_runs(rows.shape[0], block_rows(sparse_width(rows.shape, rows.nnz))))


def as_csr(block: Any) -> Any:
    if block.ndim != 2:
        raise ValueError(f"X is sparse and {block.ndim}D. Reshape your data to rows and columns")
    if is_sparse(block) and hasattr(block, "fill_value"):
        if block.fill_value != 0:
            raise ValueError(f"X leaves out the value {block.fill_value}; pass X.todense()")
        block = block.asformat("coo")
    rows = csr_array(block.tocsr() if is_sparse(block) else block)
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def held(array: Any, sizes: Any) -> da.Array:
    """An array in this process, cut into blocks of `sizes` rows."""
    return _views(array, (tuple(sizes) or (0,), *((length,) for length in array.shape[1:])))


def _views(array: Any, chunks: tuple[tuple[int, ...], ...]) -> da.Array:
    """`da.from_array` would copy the array first."""
    name, graph = f"rpdask-rows-{uuid4().hex}", {}
    is_whole = all(len(sizes) == 1 for sizes in chunks)
    for index, where in zip(np.ndindex(*map(len, chunks)), slices_from_chunks(chunks), strict=True):
        block = array if is_whole else array[where[0] if is_sparse(array) else where]
        graph[name, *index] = DataNode((name, *index), block)
    meta = array[:0, :0] if is_sparse(array) else np.empty((0,) * array.ndim, array.dtype)
    return da.Array(graph, name, chunks, meta=meta)


def with_gaps(values: np.ndarray, is_missing: np.ndarray, is_number: bool) -> np.ndarray:
    """A column of weights with NaN, or of ids with empty text, where a value is missing."""
    if not is_missing.any():
        return values
    if is_number and values.dtype.kind in "biuf":
        return np.where(is_missing, np.nan, values)
    return np.where(is_missing, "", values.astype(object).astype(str)).astype(object)


def from_dask(array: da.Array, feature_axis: int | None = -1) -> da.Array:
    if array.ndim == 0:
        raise ValueError("X is a single value, not rows")
    if any(map(isnan, array.shape)):
        array = array.copy().compute_chunk_sizes()
    require_within_limits("X", array.shape, feature_axis, is_sparse(array))
    if is_sparse(array) and array.size:
        # Counting the non-zeros would take a pass, so trust the caller's blocks not to be huge.
        target = max(*array.chunks[0], block_rows(array.shape[1]))
        return regroup(array, target).map_blocks(as_csr, meta=as_csr(meta_from_array(array)))
    array = widened_blocks(array)
    if isinstance(meta_from_array(array), np.ma.MaskedArray):
        array = da.ma.filled(array.astype(np.result_type(array.dtype, np.float32)), np.nan)
    if is_tiled(array.shape, feature_axis) or not array.size:
        return array
    return regroup(array, block_rows(prod(array.shape[1:])))
