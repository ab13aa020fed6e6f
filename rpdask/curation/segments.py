"""Rows in the order in which they are preferred, cut into segments that fit in memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from operator import getitem
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import Delayed

from rpdask.graphs.blocks import call, map_rows
from rpdask.graphs.executor import is_in_process
from rpdask.graphs.run import compute, persist
from rpdask.graphs.scratch import OnDisk
from rpdask.kernels.memory import slices
from rpdask.nearest.pairs import FOLDED_WIDTH
from rpdask.nearest.sparse import is_wide_sparse, stacked

# A worker holds about five segments: this one, the next, its pieces, and the kept rows twice.
SEGMENT_BYTES, SEGMENTS_HELD = 2**26, 5
# A row's sketch, probes and match.
_ROW_BYTES = 192
# A sample of very wide rows may pass its bytes, to have enough rows to plan with.
_SAMPLE_BYTES, _FEWEST_SAMPLED = 2**25, 1024


@dataclass(frozen=True)
class Ranked:
    rows: da.Array
    name: str = "X"
    # Row numbers, best first; None for the order that the rows are in.
    order: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def numbers(self, ranks: np.ndarray) -> np.ndarray:
        return ranks if self.order is None else self.order[ranks]

    def sample(self, most: int) -> tuple[Any, np.ndarray]:
        """Rows in a random order, and their ranks."""
        count = min(len(self), most, max(_FEWEST_SAMPLED, _SAMPLE_BYTES // self._row_bytes))
        ranks = np.random.default_rng(0).choice(len(self), count, replace=False)
        return compute("sample", gathered(self.rows, self.numbers(ranks)), rows=len(self))[0], ranks

    def segments(self) -> Iterator[tuple[Delayed, slice]]:
        """The rows and ranks of each. Their length follows from the shape, not from the blocks."""
        count = -(-len(self) * self._row_bytes // SEGMENT_BYTES)
        parts = slices(len(self), -(-len(self) // count))
        rows = scattered(self.rows) if self.order is not None and len(parts) > 1 else self.rows
        return (
            (gathered(rows, self.numbers(np.arange(part.start, part.stop)), place), part)
            for place, part in enumerate(parts)
        )

    @property
    def _row_bytes(self) -> int:
        values = 2 * FOLDED_WIDTH if is_wide_sparse(self.rows) else int(self.rows.shape[1])
        return values * max(4, self.rows.dtype.itemsize) + _ROW_BYTES


def scattered(rows: da.Array) -> da.Array:
    """For segments that each draw on many blocks: the rows, read once, on the workers' disks."""
    if is_in_process():
        return rows
    return persist("read", map_rows("rpdask-read", _to_disk, rows), rows=rows.shape[0])[0]


def _to_disk(start: int, block: Any) -> OnDisk:
    return OnDisk(block)


def gathered(rows: da.Array, numbers: np.ndarray, place: int = 0) -> Delayed:
    """The rows with these numbers as one block, in that order. Other blocks are not read."""
    is_sorted = (numbers[1:] > numbers[:-1]).all()
    ascending, back = (numbers, None) if is_sorted else np.unique(numbers, return_inverse=True)
    starts = np.cumsum([0, *rows.chunks[0]])
    edges, pieces = np.searchsorted(ascending, starts), []
    for i in np.flatnonzero(np.diff(edges)).tolist():
        block = Delayed((rows.name, i, 0), rows.dask, layer=rows.name)
        own = ascending[edges[i] : edges[i + 1]] - starts[i]
        wanted = slice(own[0], own[-1] + 1) if own[-1] - own[0] < len(own) else own
        pieces.append(call("rpdask-take", getitem, block, wanted))
    return call("rpdask-gather", _join, back, *pieces, place=place)


def _join(order: np.ndarray | None, *pieces: Any) -> Any:
    rows = stacked(list(pieces))
    return rows if order is None else rows[order]


def best_first(preferences: np.ndarray) -> np.ndarray:
    """Row numbers, with higher values first and missing ones last. Among equals, earlier rows."""
    backwards = preferences[::-1]
    return len(backwards) - 1 - np.lexsort([backwards, ~np.isnan(backwards)])[::-1]
