"""Local search for k clusters among weighted points that fit in memory.

Rounds move single points. Swaps add clusters where they help most and then merge as many away,
as in Fritzke's breathing k-means (2020), which escapes minima that rounds cannot. Where rounds
are cheap, centres are also thrown elsewhere at random, as in Fränti's random swap (2018).
"""

from copy import copy

import numpy as np

from rpdask.clustering.search.groups import Groups
from rpdask.clustering.search.partition import Partition
from rpdask.clustering.search.splits import Splits

# The first stage sees this many points for each cluster, and at least this many in all.
_FEW_PER_CLUSTER, _FEW = 32, 4096
# The share of points, those that fit worst, that look at every cluster when clusters change.
_FAR = 0.1
# An offer worth less than the first share of a merge is not tried; one past the second is kept.
_HOPELESS, _CLEAR = 0.15, 1.5
# A swap that saves less than this share of the error has failed.
_LEAST_SAVED = 3e-4
# Failures are put up with until their rounds would add up to this many multiply-adds.
_PATIENCE = 4e7
_MOST_FAILURES, _MOST_SWAPS, _SWAPPED_CLUSTERS = 12, 24, 16_000


class Search:
    """Stops refining after `max_rounds`. `unexplained` is error that no centre here can remove."""

    def __init__(self, seed: int, max_rounds: int, unexplained: float = 0.0) -> None:
        self.max_rounds, self.unexplained = max_rounds, unexplained
        self.rng = np.random.default_rng([seed, 3])
        self.rounds = 0
        # The error for a unit of weight as the last stage's k clusters improve.
        self.errors: list[float] = []

    def anew(self, max_rounds: int | None = None) -> "Search":
        """The same search with no rounds spent, and perhaps fewer to spend."""
        fresh = copy(self)
        fresh.rounds, fresh.errors = 0, []
        fresh.max_rounds = min(self.max_rounds, max_rounds or self.max_rounds)
        return fresh

    def from_seeds(self, points: Groups, seeds: np.ndarray, k: int) -> Partition:
        """Any stretch of `points` must be a fair sample of them."""
        few = max(_FEW_PER_CLUSTER * k, _FEW)
        staged = len(points) >= 2 * few
        partition = Partition.around(seeds, points[:few] if staged else points)
        # Seeds that are too few will be split, which moves most points again.
        self._converge(partition, 0, 1, far=1 if 2 * len(seeds) >= k else 0)
        if staged:
            partition = self._swap(self._resize(partition, k))
            if len(partition) == k and self._spent:
                return partition
            partition = Partition.around(partition.means, points)
        return self.settle(partition, k)

    def settle(self, partition: Partition, k: int) -> Partition:
        """The best k clusters that swaps and rounds reach from `partition`."""
        return self.polish(self._swap(self._resize(partition, k)))

    def polish(self, partition: Partition) -> Partition:
        """Rounds alone, so that every cluster keeps its number."""
        self._converge(partition, 5e-5, self.max_rounds, _FAR, record=True)
        return partition

    def roughly(self, points: Groups, count: int) -> Partition:
        """At most `count` tight groups, for when they need not be the best ones."""
        seeds = points.means[self.rng.choice(len(points), count * 3 // 4, replace=False)]
        partition = Partition.around(seeds, points)
        for _ in range(_MOST_SWAPS):
            # An offer worth more than a whole group's error parts clusters that must not mix.
            splits = Splits(partition, self.rng)
            chosen = np.flatnonzero(splits.gains > partition.error / len(partition))
            if not len(chosen):
                break
            partition = splits.taken(chosen)
        partition.improve(far=1)
        return partition.shrunk(count)

    @property
    def _spent(self) -> bool:
        return self.rounds >= self.max_rounds

    def _spare(self, rounds: int) -> int:
        """Fewer, if these would leave too little for the swaps, which find the rare clusters."""
        return min(rounds, (self.max_rounds - self.rounds) // 4)

    def _share(self, saved: float, partition: Partition) -> float:
        total = partition.error + self.unexplained * partition.masses.sum()
        return saved / total if total > 0 else 0.0

    def _record(self, partition: Partition) -> None:
        self.errors.append(partition.error / partition.masses.sum() + self.unexplained)

    def _converge(
        self, partition: Partition, enough: float, most: int, far: float = 0, record: bool = False
    ) -> None:
        """Up to `most` rounds, until one saves no more than the share `enough` of the error."""
        # Looking at every cluster costs in proportion to their number.
        far = far if far == 1 else far * min(1, 1024 / len(partition))
        for _ in range(min(most, self.max_rounds - self.rounds)):
            saved, far = partition.improve(far), 0
            self.rounds += 1
            if record:
                self._record(partition)
            if self._share(saved, partition) <= enough:
                return

    def _resize(self, partition: Partition, k: int) -> Partition:
        while len(partition) < k:
            splits = Splits(partition, self.rng)
            chosen = splits.best(k - len(partition))
            if not len(chosen):
                return partition
            # Weak splits wait for the next step, when the strong ones may be split again.
            gains = splits.gains[chosen]
            weak = gains[min(len(partition) // 4, len(gains) - 1)] / 4
            grown = splits.taken(chosen[gains >= weak])
            if len(grown) <= len(partition):  # Misfits can empty a cluster; a split cannot.
                grown = splits.taken(np.argsort(splits.gains[: len(partition)])[-1:])
            if len(grown) <= len(partition):
                return partition
            partition = grown
            self._converge(partition, 0, 1)
        partition = partition.shrunk(k)
        self.errors = []
        self._record(partition)
        self._converge(partition, 1e-3, self._spare(3), record=True)
        return partition

    def _swap(self, partition: Partition) -> Partition:
        k, failures = len(partition), 0
        patience = np.clip(_PATIENCE / (partition.rows.size * k), 1, _MOST_FAILURES)
        for swap in range(1, _MOST_SWAPS + 1):
            if self._spent or failures >= patience or k == 1:
                break
            is_clear = False
            if failures % 3:
                trial = self._thrown(partition)
            else:
                splits = Splits(partition, self.rng)
                chosen = splits.best(max(min(k // 2, 512), k // 8, min(k - 1, 4)))
                gains, costs = splits.gains[chosen], partition.merge_worths(len(chosen))
                if not (gains > _HOPELESS * costs).any():
                    break
                # A rare cluster is kept even where halving a heavy one would save more error.
                is_clear = gains[0] > _CLEAR * costs[0]
                trial = splits.taken(chosen[: max(2 * (gains > costs).sum(), k // 10, 4)])
                self._converge(trial, 1e-3, max(self._spare(2), 1), _FAR)
                trial = trial.shrunk(k)
                self._converge(trial, _LEAST_SAVED, max(self._spare(4), 1))
            saved = self._share(partition.error - trial.error, partition)
            if len(trial) == k and (saved > 0 or is_clear):
                partition = trial
            self._record(partition)
            failures += saved < _LEAST_SAVED and not is_clear
            # Among thousands of clusters some offer always stands out, so only savings count.
            if swap * k > _SWAPPED_CLUSTERS and saved < 0.01:
                break
        return partition

    def _thrown(self, partition: Partition) -> Partition:
        """A few centres restart at random points, the likelier the worse those fit."""
        centres, odds = partition.means.copy(), partition.weights * partition.residuals
        count = self.rng.integers(1, min(len(centres), 3) + 1)
        points = np.searchsorted(np.cumsum(odds), self.rng.random(count) * odds.sum() * 0.999999)
        centres[self.rng.choice(len(centres), count, replace=False)] = partition.rows[points]
        trial = Partition.around(centres, partition.points)
        self._converge(trial, _LEAST_SAVED, 16)
        return trial
