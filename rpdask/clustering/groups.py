"""Groups of rows known only by mean, mass and error, and Ward's way of merging them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rpdask.clustering.frame import Frame
from rpdask.clustering.nearest import nearest_neighbours
from rpdask.clustering.threads import ONE_THREAD, Threads
from rpdask.kernels.jit import frozen
from rpdask.kernels.kmeans.moves import merge_cheapest
from rpdask.kernels.kmeans.rows import add_rows, measure

WARD_NEIGHBOURS = 12


@dataclass(frozen=True)
class Groups:
    """A single row is a group too, with no error."""

    means: np.ndarray
    masses: np.ndarray
    # Weighted sums of squared distances to the mean.
    errors: np.ndarray

    @classmethod
    def of_rows(cls, rows: np.ndarray, weights: np.ndarray) -> "Groups":
        return cls(rows, weights, np.zeros(len(rows)))

    @classmethod
    def stack(cls, parts: Sequence[Any]) -> "Groups":
        fields = zip(*((part.means, part.masses, part.errors) for part in parts), strict=True)
        return cls(*map(np.concatenate, fields))

    def __len__(self) -> int:
        return len(self.means)

    def __getitem__(self, which: Any) -> "Groups":
        return Groups(self.means[which], self.masses[which], self.errors[which])

    def standard(self, frame: Frame) -> "Groups":
        return Groups(frame.standard(self.means), self.masses, self.errors * frame.scale**2)

    def as_points(self, frame: Frame) -> "Groups":
        """In the float32 standard coordinates that a search takes."""
        return Groups(frame.narrowed(self.means)[0], self.masses, self.errors * frame.scale**2)

    def placed(self, numbers: np.ndarray, means: np.ndarray) -> "Groups":
        """These groups at the given `numbers`, among empty groups that have the given `means`."""
        placed = Groups(means.astype(np.float64), *np.zeros((2, len(means))))
        placed.means[numbers], placed.masses[numbers] = self.means, self.masses
        placed.errors[numbers] = self.errors
        return placed

    def pooled(self, labels: np.ndarray) -> "Groups":
        """One group for each label. Every label up to the greatest must have mass."""
        labels, masses = labels.astype(np.int32), np.bincount(labels, self.masses)
        means = means_by_label(self.means, labels, self.masses, masses)
        errors = self.errors + self.masses * residuals(self.means, means, labels, ONE_THREAD)
        return Groups(means, masses, np.bincount(labels, errors))


def means_by_label(
    rows: np.ndarray, labels: np.ndarray, weights: np.ndarray, masses: np.ndarray
) -> np.ndarray:
    sums = np.zeros((len(masses), rows.shape[1]))
    add_rows(frozen(rows), labels, np.ascontiguousarray(weights), sums)
    sums /= masses[:, None]
    return sums


def residuals(
    rows: np.ndarray, means: np.ndarray, labels: np.ndarray, threads: Threads
) -> np.ndarray:
    """Each row's squared distance to the mean of its label."""
    out, unsure = np.empty(len(rows)), np.zeros(len(rows), bool)

    def fill(part: slice) -> None:
        measure(frozen(rows[part]), means, labels[part], unsure[part], out[part])

    threads.over(len(rows), 8 * rows.size, fill)
    return out


class Merges(NamedTuple):
    groups: Groups
    # For each group before, its number after.
    mapping: np.ndarray
    # A row a merge, in order: the group kept and the group absorbed, by their numbers before.
    pairs: np.ndarray
    added_errors: np.ndarray
    # The added errors as they were ranked: less where the two groups overlap.
    worths: np.ndarray


def ward(
    groups: Groups, target: int, threads: Threads, neighbours: np.ndarray | None = None
) -> Merges:
    """Merge the cheapest pair until `target` groups are left (Ward, 1963), along neighbours."""
    alive = mapping = np.arange(len(groups))
    pairs = np.empty((max(len(groups) - max(target, 1), 0), 2), np.intp)
    costs = np.empty(pairs.shape)
    groups = groups[alive]
    done = 0
    while done < len(pairs):
        if neighbours is None:
            neighbours = nearest_neighbours(groups.means, WARD_NEIGHBOURS, threads)
        # Neighbours go stale as groups merge, unless every group is every other's neighbour.
        stale_after = len(groups) if len(groups) <= neighbours.shape[1] else len(groups) // 2
        todo = slice(done, done + stale_after)
        roots = np.arange(len(groups))
        fields = groups.means, groups.masses, groups.errors
        made = merge_cheapest(*fields, neighbours, roots, pairs[todo], costs[todo])
        if not made:
            raise ValueError("the values or weights are too large: their squares overflow float64")
        pairs[done : done + made] = alive[pairs[done : done + made]]
        kept, numbers = np.unique(roots, return_inverse=True)
        groups, alive, mapping = groups[kept], alive[kept], numbers[mapping]
        done, neighbours = done + made, None
    return Merges(groups, mapping, pairs, *costs.T)
