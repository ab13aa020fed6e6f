"""The points of a sample: gathered with few copies, and with equal ones joined."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.sizeof import sizeof

from rpdask.clustering.search.groups import Groups
from rpdask.graphs.executor import each
from rpdask.kernels.jit import frozen
from rpdask.kernels.kmeans.rows import hash_rows
from rpdask.nearest.ranking import members_of
from rpdask.nearest.sparse import row_sums, stacked

# Pieces are copied into one if they average fewer values, or if a smaller share of them is in use.
_LEAST_VALUES, _LEAST_USED = 2**16, 0.75


@dataclass(frozen=True)
class Pieces:
    """Dense rows, left where they lie: each merge would copy them all. Indexing gives an array."""

    pieces: list[np.ndarray]
    # The rows in use, as numbers among those of all pieces.
    places: np.ndarray

    def __len__(self) -> int:
        return len(self.places)

    def __sizeof__(self) -> int:
        return sizeof(self.places) + sum(map(sizeof, self.pieces))

    def __getitem__(self, which: Any) -> np.ndarray:
        wanted, starts = self.places[which], np.cumsum([0, *map(len, self.pieces)])
        order, bounds = members_of(np.searchsorted(starts[1:], wanted, "right"), len(self.pieces))
        rows = np.empty((len(wanted), self.pieces[0].shape[1]), self.pieces[0].dtype)

        def fill(i: int) -> None:
            own = order[bounds[i] : bounds[i + 1]]
            rows[own] = self.pieces[i][wanted[own] - starts[i]]

        each(fill, range(len(self.pieces)))
        return rows


def gathered(parts: list[Any], kept: np.ndarray) -> Any:
    """`stacked(parts)[kept]`, for sparse rows, arrays or Pieces."""
    if not isinstance(parts[0], np.ndarray | Pieces):
        return stacked(parts)[kept]
    pieces, places, held = [], [], 0
    for part in parts:
        part = part if isinstance(part, Pieces) else Pieces([part], np.arange(len(part)))
        pieces += part.pieces
        places.append(part.places + held)
        held += sum(map(len, part.pieces))
    rows = Pieces(pieces, np.concatenate(places)[kept])
    if held * pieces[0].shape[1] < _LEAST_VALUES * len(pieces):
        return np.concatenate(pieces)[rows.places]
    return rows[:] if len(rows) < _LEAST_USED * held else rows


def weighted(points: Any, weights: np.ndarray) -> tuple[Groups, np.ndarray, np.ndarray]:
    """Equal points as one, with all their weight; and the results of `distinct`."""
    kept, places = distinct(points)
    return Groups.of_rows(points[kept], np.bincount(places, weights)), kept, places


def distinct(points: Any) -> tuple[np.ndarray, np.ndarray]:
    """One of each value, in a scrambled order set by the values alone; and each point's place."""
    if not isinstance(points, np.ndarray | Pieces):
        # Sums over a row's non-zeros of 32-bit digests, which float64 adds exactly.
        entries = row_digests(np.column_stack([points.indices, points.data]).astype(np.float64))
        halves = entries.view(np.uint32).reshape(-1, 2).T * (points.data != 0)
        points = np.column_stack([row_sums(points, half) for half in halves])
    keys = row_digests(points)
    order = np.argsort(keys)
    suspects = np.flatnonzero(np.diff(keys[order]) == 0)
    is_first = np.ones(len(points), bool)
    is_first[suspects + 1] = (points[order[suspects]] != points[order[suspects + 1]]).any(axis=1)
    places = np.empty(len(order), np.intp)
    places[order] = np.cumsum(is_first) - 1
    return order[is_first], places


def row_digests(points: np.ndarray | Pieces) -> np.ndarray:
    if isinstance(points, Pieces):
        return np.concatenate(each(row_digests, points.pieces))[points.places]
    keys = np.empty(len(points), np.uint64)
    hash_rows(frozen(points), keys)
    return keys
