"""A partition of weighted points, kept together with its means and its error."""

from copy import copy

import numpy as np

from rpdask.clustering.search.groups import Groups, means_by_label, residuals, spread
from rpdask.clustering.search.ward import overlap_among, ward
from rpdask.graphs.executor import over
from rpdask.kernels.jit import frozen
from rpdask.kernels.kmeans.moves import move_rows
from rpdask.nearest.centres import Centres
from rpdask.nearest.neighbours import nearest_neighbours
from rpdask.nearest.ranking import (
    Nearest,
    members_of,
    two_nearest,
    two_nearest_nearby,
)

# The clusters that a point may move to. In few columns a cell has few neighbours.
_NEIGHBOURS_PER_COLUMN, _MOST_NEIGHBOURS = 6, 36


class Partition:
    """No cluster is ever empty: labels are renumbered to close any gap."""

    def __init__(self, points: Groups, labels: np.ndarray) -> None:
        self.points = points
        self.rows, self.weights = frozen(points.means), points.masses
        masses = np.bincount(labels, self.weights)
        self.labels = (np.cumsum(masses > 0, dtype=np.int32) - np.int32(1))[labels]
        self.masses = masses[masses > 0]
        self.means = means_by_label(self.rows, self.labels, self.weights, self.masses)
        self._neighbours: np.ndarray | None = None
        self._residuals: np.ndarray | None = None
        self.error = float(self.errors.sum())
        # The error of one cluster.
        self.variance = self.error + spread(self.means, self.masses)

    @classmethod
    def around(cls, centres: np.ndarray, points: Groups) -> Partition:
        prepared, labels = Centres(centres), np.empty(len(points), np.int32)

        def fill(part: slice) -> None:
            labels[part] = prepared.near(points.means[part])[0]

        over(len(points), len(points) * centres.size, fill)
        return cls(points, labels)

    def __len__(self) -> int:
        return len(self.means)

    @property
    def residuals(self) -> np.ndarray:
        """Each point's squared distance to its mean."""
        if self._residuals is None:
            self._residuals = residuals(self.rows, self.means, self.labels)
        return self._residuals

    @property
    def errors(self) -> np.ndarray:
        return np.bincount(self.labels, self.residuals * self.weights + self.points.errors)

    @property
    def groups(self) -> Groups:
        return Groups(self.means, self.masses, self.errors)

    @property
    def overlap(self) -> float:
        return overlap_among(self.variance - self.error, self.error)

    @property
    def neighbours(self) -> np.ndarray:
        if self._neighbours is None:
            self._neighbours = nearest_neighbours(self.means, self._reach)
        return self._neighbours

    @property
    def _reach(self) -> int:
        return min(_NEIGHBOURS_PER_COLUMN * self.rows.shape[1], _MOST_NEIGHBOURS)

    def improve(self, far: float = 0.0) -> float:
        """One round of moves to nearby clusters. Returns the error saved.

        The share `far` of the points, those that fit worst, look at every cluster.
        """
        found = self._rivals(far)
        saved = move_rows(self.rows, self.weights, *found, self.labels, self.means, self.masses)
        self.error -= saved
        self._residuals = None
        return saved

    def _rivals(self, far: float) -> Nearest:
        if far == 1 or len(self) <= 2 * self._reach:
            return two_nearest(self.rows, self.means)
        members = members_of(self.labels)
        found = two_nearest_nearby(self.rows, members, self.means, self.neighbours)
        if count := int(far * len(self.rows)):
            worst = np.argpartition(found.distances[:, 0], -count)[-count:]
            anywhere = two_nearest(self.rows[worst], self.means)
            found.ids[worst], found.distances[worst] = anywhere
        return found

    def shrunk(self, target: int) -> Partition:
        merges = ward(self.groups, target, self._neighbours)
        shrunk = copy(self)
        shrunk.labels = merges.mapping.astype(np.int32)[self.labels]
        shrunk.means, shrunk.masses = merges.groups.means, merges.groups.masses
        shrunk.error = float(merges.groups.errors.sum())
        shrunk._neighbours = shrunk._residuals = None
        return shrunk

    def merge_worths(self, count: int) -> np.ndarray:
        """What each of the `count` cheapest merges would cost, in rising order."""
        return np.sort(ward(self.groups, len(self) - count, self.neighbours).worths)
