"""Standard coordinates: an origin and a scale at which float32 holds the differences."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rpdask.kernels.jit import frozen
from rpdask.kernels.kmeans.rows import LIMIT, normalize, standardize
from rpdask.nearest.sparse import csr

# Enough rows for medians that need only be roughly right.
_MEDIAN_ROWS = 127
# Past this or its inverse, float64 cannot hold the squares of distances.
_WIDEST = 1e150


@dataclass(frozen=True)
class Scaler:
    """Standard coordinates are (row - origin) * scale. Under cosine, rows get length 1 first."""

    origin: np.ndarray
    scale: float
    cosine: bool = False

    @classmethod
    def around(cls, rows: Any, cosine: bool = False) -> Scaler:
        """By medians, which a few huge rows cannot move. A power of two scales exactly."""
        rows = rows[:: -(-rows.shape[0] // _MEDIAN_ROWS)]
        if not isinstance(rows, np.ndarray):
            # A median is zero unless its column is mostly filled, so the rows stay sparse.
            columns, origin = np.union1d(rows.indices, [0]), np.zeros(rows.shape[1])
            narrow = cls.around(rows[:, columns].toarray(), cosine)
            origin[columns] = narrow.origin
            return replace(narrow, origin=origin)
        origin = np.sort(rows, axis=0)[len(rows) // 2]
        reaches = np.sort(np.abs(rows - origin).max(axis=1))
        reaches = reaches[reaches > 0]
        typical = reaches[(len(reaches) - 1) // 2] if len(reaches) else np.abs(origin).max()
        return cls(origin.astype(np.float64), 0.5 / power_of_two_near(typical), cosine)

    def require_squares(self) -> None:
        if not 1 / _WIDEST < self.scale < _WIDEST:
            raise ValueError(
                f"the rows differ by about {1 / self.scale:.0e}, whose square float64 cannot "
                "hold; set scale, or change their unit"
            )

    def on(self, columns: np.ndarray) -> Scaler:
        """For rows that hold these columns only. With none named, they hold all."""
        return replace(self, origin=self.origin[columns]) if len(columns) else self

    def given(self, points: Any) -> Any:
        """The inverse of `standard`, also for sparse points."""
        is_dense = isinstance(points, np.ndarray)
        return points / self.scale + (self.origin if is_dense else self.origins(points.shape[0]))

    def origins(self, count: int) -> Any:
        """The origin as so many sparse rows."""
        shifted = np.flatnonzero(self.origin)
        values, columns = np.tile(self.origin[shifted], count), np.tile(shifted, count)
        return csr(values, columns, np.arange(count + 1) * len(shifted), len(self.origin))

    def standard(self, rows: np.ndarray) -> np.ndarray:
        limit = LIMIT / np.sqrt(len(self.origin))
        points = rows - self.origin
        points *= self.scale
        return np.clip(points, -limit, limit, out=points)

    def float32(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`standard` in float32, and squared lengths, which are NaN for an invalid row."""
        rows = rows if self._fits_float32 else rows.astype(np.float64, copy=False)
        points, norms = np.empty(rows.shape, np.float32), np.empty(len(rows), np.float32)
        origin, scale = self.origin.astype(rows.dtype), rows.dtype.type(self.scale)
        standardize(frozen(rows), origin, scale, points, norms)
        return points, norms

    @cached_property
    def _fits_float32(self) -> bool:
        """Rounding the origin for float32 rows would shift them against float64 centres."""
        values = np.append(self.origin, self.scale)
        with np.errstate(over="ignore"):
            return bool((values.astype(np.float32) == values).all())


def power_of_two_near(value: float) -> float:
    """The greatest that is not above it, and 1/2 for zero."""
    return 2.0 ** (int(np.frexp(value)[1]) - 1)


def squared_lengths(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)


def float_type(dtype: np.dtype) -> np.dtype:
    """The narrower of float32 and float64 that holds the values."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def as_floats(rows: np.ndarray, cosine: bool) -> np.ndarray:
    """In C order, and under cosine at length 1."""
    rows = np.ascontiguousarray(rows, float_type(rows.dtype))
    if not cosine:
        return rows
    directions = np.empty_like(rows)
    normalize(frozen(rows), directions)
    return directions
