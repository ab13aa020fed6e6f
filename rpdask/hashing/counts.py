"""Bucket counts, which measure how dense the rows are around each row.

A row's density is the mean count of its buckets: the hashing estimate of Charikar and
Siminelakis (2017). Rows drawn by 1 / density (Palmer and Faloutsos, 2000) cover the space evenly.
"""

from dataclasses import dataclass

import numpy as np

from rpdask.kernels.jit import frozen
from rpdask.kernels.kmeans.buckets import add_counts, mean_counts


@dataclass(frozen=True)
class Counts:
    """The weight in each bucket that holds any: the form in which counts travel."""

    buckets: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, table: np.ndarray) -> Counts:
        used = np.flatnonzero(table > 0)
        return cls(used.astype(np.int32), table[used])

    @classmethod
    def merge(cls, parts: list[Counts]) -> Counts:
        buckets, weights = zip(*((part.buckets, part.weights) for part in parts), strict=True)
        return cls.of(np.bincount(np.concatenate(buckets), np.concatenate(weights)))

    def table(self, size: int) -> np.ndarray:
        table = np.zeros(size, np.float32)
        table[self.buckets] = self.weights
        return table

    def heaviest(self, count: int) -> Counts:
        least = np.partition(self.weights, -count)[-count] if count < len(self.weights) else 0
        heavy = np.flatnonzero(self.weights >= least)
        top = heavy[np.argsort(-self.weights[heavy], kind="stable")[:count]]
        return Counts(self.buckets[top], self.weights[top])


def count_into(table: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> None:
    """Add rows with these `Hasher.codes` to a float64 table of `Hasher.buckets` counts."""
    add_counts(frozen(codes), frozen(weights), table)


def densities(table: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The weight that shares a bucket with each row, as a mean over the projections."""
    return mean_counts(frozen(codes), frozen(table.astype(np.float32, copy=False)))
