"""A bounded weighted sample, in which rare rows stay.

It is the union of three priority samples (Duffield, Lund and Thorup, 2007). One draws by weight.
One draws by weight times squared distance from the middle, or from the centres so far, as coresets
do (Bachem, Lucic and Krause, 2018). One draws by weight over density. A row's draw depends on its
number alone, so chunks cannot change the sample.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.sizeof import sizeof

from rpdask.kernels.jit import frozen
from rpdask.kernels.kmeans.rows import hash_rows
from rpdask.nearest.sparse import row_sums, stacked

BY_WEIGHT, BY_DISTANCE, BY_DENSITY = range(3)


def draws(start: int, seed: int, purpose: int = 2) -> np.random.Generator:
    """A generator whose uniform numbers are those of rows start, start + 1, ..."""
    return np.random.Generator(np.random.PCG64([seed, purpose]).advance(start))


@dataclass(frozen=True)
class Sample:
    # Sketches, or whole rows, dense or sparse, in standard coordinates.
    points: Any
    # Squared lengths of the whole rows.
    norms: np.ndarray
    codes: np.ndarray
    weights: np.ndarray
    # (n, 3): the odds under each of the three priorities. A priority is odds / draw.
    odds: np.ndarray
    draws: np.ndarray
    # A row is here if one of its priorities is above the matching threshold.
    thresholds: np.ndarray

    def __len__(self) -> int:
        return len(self.norms)

    def __sizeof__(self) -> int:
        """Dask places and spills results by their size."""
        return sizeof(vars(self))

    def __getitem__(self, which: np.ndarray) -> "Sample":
        *fields, thresholds = vars(self).values()
        return Sample(*(field[which] for field in fields), thresholds)  # type: ignore[call-arg]

    @classmethod
    def merge(cls, parts: list["Sample"], sizes: tuple[int, ...]) -> "Sample":
        """Keep, for each kind of priority, the `sizes` rows in which it is highest."""
        thresholds = np.max([part.thresholds for part in parts], axis=0)
        for kind, size in enumerate(sizes):
            if sum(map(len, parts)) > size:
                keys = np.concatenate([part.odds[:, kind] / part.draws for part in parts])
                if len(keys := keys[keys > thresholds[kind]]) > size:
                    thresholds[kind] = np.partition(keys, -size - 1)[-size - 1]
        kept = [are_drawn(part.odds, part.draws, thresholds) for part in parts]
        parts = [part if keep.all() else part[keep] for part, keep in zip(parts, kept, strict=True)]
        *columns, _ = zip(*(vars(part).values() for part in parts), strict=True)
        fields = (stacked(list(each)) if len(each) > 1 else each[0] for each in columns)
        return cls(*fields, thresholds)  # type: ignore[call-arg]

    def drawn_by(self, kind: int) -> np.ndarray:
        return self.odds[:, kind] / self.draws > self.thresholds[kind]

    @property
    def stands_for(self) -> np.ndarray:
        """The weight of the rows that each one stands for."""
        with np.errstate(all="ignore"):
            by_weight, by_distance, by_density = self.odds.T / self.thresholds[:, None]
        return self.weights / np.minimum(np.fmax(np.fmax(by_weight, by_distance), by_density), 1)


def are_drawn(odds: np.ndarray, draws: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return np.logical_or.reduce([odds[:, i] / draws > least for i, least in enumerate(thresholds)])


def distinct(points: Any) -> tuple[np.ndarray, np.ndarray]:
    """One of each value, in a scrambled order set by the values alone; and each point's place."""
    if not isinstance(points, np.ndarray):
        # Sums over a row's non-zeros of 32-bit digests, which float64 adds exactly.
        entries = _digests(np.column_stack([points.indices, points.data]).astype(np.float64))
        halves = entries.view(np.uint32).reshape(-1, 2).T * (points.data != 0)
        points = np.column_stack([row_sums(points, half) for half in halves])
    keys = _digests(points)
    order = np.argsort(keys)
    suspects = np.flatnonzero(np.diff(keys[order]) == 0)
    is_first = np.ones(len(points), bool)
    is_first[suspects + 1] = (points[order[suspects]] != points[order[suspects + 1]]).any(axis=1)
    places = np.empty(len(order), np.intp)
    places[order] = np.cumsum(is_first) - 1
    return order[is_first], places


def _digests(points: np.ndarray) -> np.ndarray:
    keys = np.empty(len(points), np.uint64)
    hash_rows(frozen(points), keys)
    return keys
