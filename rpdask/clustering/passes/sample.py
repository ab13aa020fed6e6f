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

from rpdask.clustering.passes.points import gathered
from rpdask.clustering.settings import Draw

BY_WEIGHT, BY_DISTANCE, BY_DENSITY = range(3)


def draws(start: int, seed: int, purpose: Draw = Draw.SAMPLE) -> np.random.Generator:
    """A generator whose uniform numbers are those of rows start, start + 1, ..."""
    return np.random.Generator(np.random.PCG64([seed, purpose]).advance(start))


@dataclass(frozen=True)
class Sample:
    # Sketches, or whole rows, in standard coordinates: an array, Pieces or sparse rows.
    points: Any
    # Of the rows in the input, rising.
    numbers: np.ndarray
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

    def __getitem__(self, which: np.ndarray) -> Sample:
        *fields, thresholds = vars(self).values()
        return Sample(*(field[which] for field in fields), thresholds)  # type: ignore[call-arg]

    @classmethod
    def merge(cls, parts: list[Sample], sizes: tuple[int, ...]) -> Sample:
        """Keep, for each kind of priority, the `sizes` rows in which it is highest."""
        points, *columns, floors = zip(*(vars(part).values() for part in parts), strict=True)
        *rest, odds, draws = map(np.concatenate, columns)
        thresholds = np.max(floors, axis=0)
        for kind, size in enumerate(sizes):
            if len(draws) > size:
                keys = odds[:, kind] / draws
                if len(keys := keys[keys > thresholds[kind]]) > size:
                    thresholds[kind] = np.partition(keys, -size - 1)[-size - 1]
        kept = np.flatnonzero(are_drawn(odds, draws, thresholds))
        fields = (each if len(each) == len(kept) else each[kept] for each in (*rest, odds, draws))
        return cls(gathered(list(points), kept), *fields, thresholds)  # type: ignore[call-arg]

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
