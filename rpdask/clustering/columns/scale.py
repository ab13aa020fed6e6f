"""What each column is divided by. Nothing is subtracted, so sparse rows stay sparse."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array

from rpdask.clustering.settings import Scale
from rpdask.nearest.scaling import float_type
from rpdask.nearest.sparse import csr

UNSCALED = np.empty(0)


@dataclass(frozen=True)
class ColumnScale:
    method: Scale
    # That of the rows which were measured.
    weight: float
    # Means and standard deviations; or medians, and interquartile ranges over that of N(0, 1).
    middles: np.ndarray = field(metadata={"dimensions": ("feature",)})
    deviations: np.ndarray = field(metadata={"dimensions": ("feature",)})

    @property
    def divisors(self) -> np.ndarray:
        """A constant column becomes 1, so that its unit matters under no metric."""
        sizes = np.where(self.deviations > 0, self.deviations, np.abs(self.middles))
        return np.where(sizes > 0, sizes, 1.0)

    @classmethod
    def pooled(cls, parts: Sequence[ColumnScale]) -> ColumnScale:
        """That of all the parts' rows together. Medians are pooled as if they were means."""
        if len(parts := [part for part in parts if part.weight] or parts[:1]) == 1:
            return parts[0]
        weights, middles, deviations = (
            np.array([getattr(part, name) for part in parts])
            for name in ("weight", "middles", "deviations")
        )
        middles, between = mean_and_deviation(middles, shares := weights / weights.sum())
        within = _root_mean_square(deviations, shares)
        return cls(parts[0].method, float(weights.sum()), middles, np.hypot(within, between))

    def inheriting(self, earlier: ColumnScale | None) -> ColumnScale:
        """The earlier divisors, but for columns that had not yet varied."""
        if earlier is None:
            return self
        kept = np.where(earlier.deviations > 0, earlier.deviations, self.deviations)
        return replace(self, deviations=kept)


def divisors_of(scale: ColumnScale | None) -> np.ndarray:
    return scale.divisors if scale else UNSCALED


def mean_and_deviation(rows: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """About the first row, so that a constant column gets exactly zero."""
    shifted = rows - rows[0].astype(np.float64)
    shifted -= (mean := shares @ shifted)
    return rows[0] + mean, _root_mean_square(shifted, shares)


def _root_mean_square(rows: np.ndarray, shares: np.ndarray) -> np.ndarray:
    largest = np.abs(rows).max(axis=0)  # Their own squares could overflow or vanish.
    return largest * np.sqrt(shares @ np.square(rows / np.where(largest > 0, largest, 1)))


def divided(rows: Any, divisors: np.ndarray) -> Any:
    """Dense, sparse or lazy rows in scaled units. No divisors leave them as they are."""
    if not len(divisors):
        return rows
    if isinstance(rows, da.Array):
        meta = meta_from_array(rows).astype(float_type(rows.dtype))
        return rows.map_blocks(divided, divisors=divisors, meta=meta)
    divisors = divisors.astype(float_type(rows.dtype))
    if isinstance(rows, np.ndarray):
        return rows / divisors
    return csr(rows.data / divisors[rows.indices], rows.indices, rows.indptr, rows.shape[1])
