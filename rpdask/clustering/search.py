"""Local search for k clusters among weighted points that fit in memory.

Rounds move single points. Swaps add clusters where they help most and then merge as many away,
as in Fritzke's breathing k-means (2020), which escapes the minima that rounds cannot.
"""

from copy import copy

import numpy as np

from rpdask.clustering.groups import Groups
from rpdask.clustering.offers import Offers
from rpdask.clustering.partition import Partition
from rpdask.clustering.threads import Threads

# The first stage sees this many points for each cluster.
_FEW_PER_CLUSTER, _FEW = 32, 4096
# An offer worth less than this share of a merge's cost is not tried.
_HOPELESS = 0.2
_MOST_SWAPS = 20
# Multiply-adds of a full round. Failed swaps may use up about this much.
_PATIENT_WORK = 2e8
_FAR = 0.1


class Search:
    """Stops refining after `max_rounds`. `unexplained` is error that no centre here can remove."""

    def __init__(
        self, threads: Threads, seed: int, max_rounds: int, unexplained: float = 0.0
    ) -> None:
        self.threads, self.max_rounds, self.unexplained = threads, max_rounds, unexplained
        self.rng = np.random.default_rng([seed, 3])
        self.rounds = 0
        # The error for a unit of weight as the last stage's k clusters improve.
        self.errors: list[float] = []

    def anew(self) -> "Search":
        """The same search with no rounds spent."""
        fresh = copy(self)
        fresh.rounds, fresh.errors = 0, []
        return fresh

    def roughly(self, points: Groups, count: int) -> Partition:
        """About `count` tight groups, for when they need not be the best ones."""
        seeds = self.rng.choice(len(points), count - count // 4, replace=False)
        offers = Offers(Partition.around(points.means[seeds], points, self.threads), self.rng)
        partition = offers.taken(offers.best(count - len(offers.partition)))
        self._converge(partition, 0, 1, far=1)
        return partition

    def from_seeds(self, points: Groups, seeds: np.ndarray, k: int) -> Partition:
        """Any stretch of `points` must be a fair sample of them."""
        few = max(_FEW_PER_CLUSTER * k, _FEW)
        staged = len(points) >= 2 * few
        partition = Partition.around(seeds, points[:few] if staged else points, self.threads)
        self._converge(partition, 0, 1, far=1)
        if staged:
            partition = self._swap(self._resize(partition, k), patience=1)
            if len(partition) == k and self._spent:
                return partition
            partition = Partition.around(partition.means, points, self.threads)
        return self.settle(partition, k)

    def settle(self, partition: Partition, k: int) -> Partition:
        """The best k clusters that swaps and rounds reach from `partition`."""
        partition = self._resize(partition, k)
        patience = int(np.clip(_PATIENT_WORK / (partition.rows.size * k), 1, 4))
        return self.polish(self._swap(partition, patience))

    def polish(self, partition: Partition) -> Partition:
        """Rounds alone, so that every cluster keeps its number."""
        self._converge(partition, 5e-5, self.max_rounds, _FAR, record=True)
        return partition

    @property
    def _spent(self) -> bool:
        return self.rounds >= self.max_rounds

    def _share(self, saved: float, partition: Partition) -> float:
        total = partition.error + self.unexplained * partition.masses.sum()
        return saved / total if total > 0 else 0.0

    def _record(self, partition: Partition) -> None:
        self.errors.append(partition.error / partition.masses.sum() + self.unexplained)

    def _converge(self, partition: Partition, tolerance: float, most: int, far: float = 0, record: bool = False) -> None:
        # Looking at every cluster costs in proportion to their number.
        far = far if far == 1 else far * min(1, 1024 / len(partition))
        for _ in range(most):
            if self._spent:
                return
            saved, far = partition.improve(far), 0
            self.rounds += 1
            if record:
                self._record(partition)
            if self._share(saved, partition) <= tolerance:
                return

    def _resize(self, partition: Partition, k: int) -> Partition:
        while len(partition) < k:
            offers = Offers(partition, self.rng)
            chosen = offers.best(k - len(partition))
            if not len(chosen):
                return partition
            # Weak offers wait for the next step, when the strong ones may be split again.
            gains = offers.gains[chosen]
            grown = offers.taken(chosen[gains >= gains[len(gains) // 4] / 4])
            if len(grown) <= len(partition):
                grown = offers.taken(chosen[chosen < len(partition)][:1])
            if len(grown) <= len(partition):
                return partition
            partition = grown
            self._converge(partition, 0, 1)
        partition = partition.shrunk(k)
        self.errors = []
        self._record(partition)
        self._converge(partition, 1e-3, 3, record=True)
        return partition

    def _swap(self, partition: Partition, patience: int) -> Partition:
        k = len(partition)
        breath, failures = max(k // 10, 3), 0
        for _ in range(_MOST_SWAPS):
            if self._spent or failures >= patience:
                break
            offers = Offers(partition, self.rng)
            chosen = offers.best(k // 2)
            gains, costs = offers.gains[chosen], partition.merge_worths(len(chosen))
            if not (gains > _HOPELESS * costs).any():
                break
            sure = int((gains > costs).sum())
            if failures and not sure:
                chosen = chosen[np.argsort(-gains * self.rng.random(len(gains)))]
            trial = offers.taken(chosen[: max(2 * sure, breath)])
            self._converge(trial, 1e-3, 2, _FAR)
            trial = trial.shrunk(k)
            self._converge(trial, 3e-4, 4)
            saved = self._share(partition.error - trial.error, partition)
            # A rare cluster is kept even where halving a heavy one would save more error.
            rescued = gains[0] > 1.5 * costs[0]
            if len(trial) == k and (saved > 0 or rescued):
                partition = trial
            self._record(partition)
            if saved < 3e-4 and not rescued:
                breath, failures = max(breath * 2 // 3, 1), failures + 1
        return partition
