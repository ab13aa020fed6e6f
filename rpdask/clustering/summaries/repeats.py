"""Telling which rows of an input a stream has taken in before, by their values."""

from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np

from rpdask.graphs.blocks import map_rows, shared, tree_reduce
from rpdask.graphs.run import compute
from rpdask.kernels.jit import frozen
from rpdask.kernels.kmeans.rows import hash_rows
from rpdask.nearest.scaling import as_floats


def seen_rows(rows: da.Array, earlier: Sequence[str]) -> tuple[int, str]:
    """How many of the first rows were an earlier input, and the digest of this one.

    A digest holds a count and a sum over rows, so neither their order nor their chunks change it.
    """
    ends = np.unique(np.minimum([len(rows), *map(row_count, earlier)], len(rows)))
    parts = map_rows("rpdask-digest", _sums_before, rows, shared(ends, "rpdask-rows"))
    (sums,) = compute("digest", tree_reduce("rpdask-digest", parts, sum), rows=len(rows))
    digests = {
        int(end): f"{end}:{total:016x}" for end, total in zip(ends, sums.item(), strict=True)
    }
    seen = max((end for end, digest in digests.items() if digest in earlier), default=0)
    return seen, digests[len(rows)]


def row_count(digest: str) -> int:
    return int(digest.partition(":")[0])


def _sums_before(start: int, block: Any, ends: np.ndarray) -> np.ndarray:
    if not isinstance(block, np.ndarray):  # A row is the sum of the digests of its entries.
        entries = _running_sums(np.column_stack([block.indices, block.data]))
        block = np.diff(entries[block.indptr]).view(np.uint32).reshape(-1, 2)
    return _running_sums(block)[np.clip(ends - start, 0, len(block))]


def _running_sums(rows: np.ndarray) -> np.ndarray:
    digests = np.zeros(len(rows) + 1, np.uint64)
    hash_rows(frozen(as_floats(rows, False)), digests[1:])
    return np.cumsum(digests)
