"""Groups of rows known only by mean, mass and error."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rpdask.graphs.executor import over
from rpdask.kernels.jit import frozen
from rpdask.kernels.kmeans.rows import add_rows, measure
from rpdask.nearest.scaling import Scaler

# A float64 distance costs as much for each value as this many multiply-adds of a GEMM.
_MEASURE_COST = 8


@dataclass(frozen=True)
class Groups:
    """A single row is a group too, with no error."""

    means: np.ndarray
    masses: np.ndarray
    # Weighted sums of squared distances to the mean.
    errors: np.ndarray

    @classmethod
    def of_rows(cls, rows: np.ndarray, weights: np.ndarray) -> Groups:
        return cls(rows, weights, np.zeros(len(weights)))

    @classmethod
    def stack(cls, parts: Sequence[Any]) -> Groups:
        fields = zip(*((part.means, part.masses, part.errors) for part in parts), strict=True)
        return cls(*map(np.concatenate, fields))

    def __len__(self) -> int:
        return len(self.masses)

    def __getitem__(self, which: Any) -> Groups:
        return Groups(self.means[which], self.masses[which], self.errors[which])

    def standard(self, scaler: Scaler) -> Groups:
        return Groups(scaler.standard(self.means), self.masses, self.errors * scaler.scale**2)

    def as_points(self, scaler: Scaler) -> Groups:
        """In the float32 standard coordinates that a search takes."""
        return Groups(scaler.float32(self.means)[0], self.masses, self.errors * scaler.scale**2)

    def placed(self, numbers: np.ndarray, means: np.ndarray) -> Groups:
        """These groups at the given `numbers`, among empty groups that have the given `means`.

        Those are written over, since they may be gigabytes.
        """
        placed = Groups(np.asarray(means, np.float64), *np.zeros((2, len(means))))
        placed.means[numbers], placed.masses[numbers] = self.means, self.masses
        placed.errors[numbers] = self.errors
        return placed

    def pooled(self, labels: np.ndarray) -> Groups:
        """One group for each label. Every label up to the greatest must have mass."""
        labels, masses = labels.astype(np.int32), np.bincount(labels, self.masses)
        means = means_by_label(self.means, labels, self.masses, masses)
        errors = self.errors + self.masses * residuals(self.means, means, labels)
        return Groups(means, masses, np.bincount(labels, errors))


def components(
    starts: np.ndarray, ends: np.ndarray, count: int, connection: str = "weak"
) -> np.ndarray:
    """A label for each of `count` things, shared by those that the edges join."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(starts)), (starts, ends)), shape=(count, count))
    return connected_components(graph, connection=connection)[1]


def spread(means: np.ndarray, masses: np.ndarray) -> float:
    """The variance that these clusters explain: what their error would gain if all were one."""
    middle, one = masses @ means / masses.sum(), np.zeros(len(means), np.int32)
    return float(masses @ residuals(means, middle[None], one))


def means_by_label(
    rows: np.ndarray, labels: np.ndarray, weights: np.ndarray, masses: np.ndarray
) -> np.ndarray:
    sums = np.zeros((len(masses), rows.shape[1]))
    add_rows(frozen(rows), labels, np.ascontiguousarray(weights), sums)
    sums /= masses[:, None]
    return sums


def residuals(rows: np.ndarray, means: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each row's squared distance to the mean of its label."""
    out = np.empty(len(rows))

    def fill(part: slice) -> None:
        measure(frozen(rows[part]), means, labels[part], out[part])

    over(len(rows), _MEASURE_COST * rows.size, fill)
    return out
