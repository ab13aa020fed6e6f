"""A bounded weighted sample of sketches, in which rare rows stay.

It is the union of two priority samples (Duffield, Lund and Thorup, 2007): one by weight, and one
by weight times squared distance from the middle, as in the lightweight coresets of Bachem, Lucic
and Krause (2018). A row's draw depends on its index alone, so chunks cannot change the sample.
"""

from dataclasses import dataclass

import numpy as np

from rpdask.kernels.jit import frozen
from rpdask.kernels.kmeans.rows import hash_rows


def draws(start: int, seed: int) -> np.random.Generator:
    """A generator whose uniform numbers are those of rows start, start + 1, ..."""
    return np.random.Generator(np.random.PCG64([seed, 2]).advance(start))


def priorities(weights: np.ndarray, norms: np.ndarray, draws: np.ndarray) -> np.ndarray:
    by_weight = weights / draws
    return np.stack([by_weight, by_weight * norms])


@dataclass(frozen=True)
class Sample:
    points: np.ndarray
    # Squared lengths of the whole rows, of which `points` are the sketches.
    norms: np.ndarray
    codes: np.ndarray
    weights: np.ndarray
    draws: np.ndarray
    # A row is here if one of its two priorities is above the matching threshold.
    thresholds: np.ndarray

    @classmethod
    def merge(cls, parts: list["Sample"], size: int) -> "Sample":
        """Keep the `size` rows of highest priority of each kind."""
        keys = [priorities(part.weights, part.norms, part.draws) for part in parts]
        thresholds = np.max([part.thresholds for part in parts], axis=0)
        if sum(len(part.norms) for part in parts) > size:
            runners_up = np.partition(np.hstack(keys), -size - 1)[:, -size - 1]
            thresholds = np.maximum(thresholds, runners_up)
        kept = [(key > thresholds[:, None]).any(axis=0) for key in keys]

        def joined(name: str) -> np.ndarray:
            pairs = zip(parts, kept, strict=True)
            return np.concatenate([_where(getattr(part, name), keep) for part, keep in pairs])

        names = "points", "norms", "codes", "weights", "draws"
        return cls(**{name: joined(name) for name in names}, thresholds=thresholds)

    def standing_for_all(self) -> tuple["Sample", np.ndarray]:
        """Weigh each row by the rows that it stands for, and join equal rows.

        Also returns where each row of this sample went.
        """
        with np.errstate(all="ignore"):
            chances = priorities(self.weights, self.norms, np.ones(1)) / self.thresholds[:, None]
        weights = self.weights / np.minimum(np.fmax(*chances), 1)
        order, firsts = distinct(self.points)
        kept = order[firsts]
        weights = np.add.reduceat(weights[order], firsts)
        fields = self.points[kept], self.norms[kept], self.codes[kept], weights, self.draws[kept]
        sources = np.empty(len(order), np.intp)
        sources[order] = np.repeat(np.arange(len(firsts)), np.diff(firsts, append=len(order)))
        return Sample(*fields, np.zeros(2)), sources


def _where(values: np.ndarray, keep: np.ndarray) -> np.ndarray:
    return values if keep.all() else values[keep]


def distinct(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A scrambled order set by the values alone, and where each run of equal points starts."""
    keys = np.empty(len(points), np.uint64)
    hash_rows(frozen(points), keys)
    order = np.argsort(keys)
    suspects = np.flatnonzero(np.diff(keys[order]) == 0)
    is_first = np.ones(len(points), bool)
    is_first[suspects + 1] = (points[order[suspects]] != points[order[suspects + 1]]).any(axis=1)
    return order, np.flatnonzero(is_first)
