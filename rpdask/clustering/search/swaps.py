"""Local search for k clusters among weighted points that fit in memory.

Rounds move single points. Swaps add clusters where they help most and then merge as many away,
as in Fritzke's breathing k-means (2020), which escapes minima that rounds cannot. Where rounds
are cheap, centres are also thrown elsewhere at random, as in Fränti's random swap (2018).
"""

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np

from rpdask.clustering.search.groups import Groups
from rpdask.clustering.search.partition import Partition
from rpdask.clustering.search.splits import Splits
from rpdask.clustering.settings import Draw
from rpdask.nearest.centres import Centres

# A first stage sees this many points for each cluster, and at least this many in all.
_FEW_PER_CLUSTER, _FEW = 32, 4096
# After it, a seed this many times as far from its centre as is usual, squared, gets a cluster.
_UNSERVED = 2.0
# The share of points, those that fit worst, that look at every cluster when clusters change.
# Looking costs in proportion to the clusters, so past this many the share falls.
_FAR, _FAR_CLUSTERS = 0.1, 1024
# Rounds end when one saves less than this share of the error: last of all, and on the way there.
_CONVERGED, _ROUGHLY = 5e-5, 1e-3
# In up to this many columns, borders creep for many rounds, each of which costs little.
_NARROW, _CONVERGED_NARROW = 16, 1.5e-5
# Clusters are faint if the error is over this many times the variance that they explain.
_FAINT = 4
# Rounds after a resize, after a swap's splits, after its merges, and after a throw.
_RESIZE_ROUNDS, _SPLIT_ROUNDS, _MERGE_ROUNDS, _THROW_ROUNDS = 3, 2, 4, 16
# A split worth less than the first share of a merge is not tried; one past the second is kept.
_HOPELESS, _CLEAR = 0.15, 1.5
# A swap that saves less than the first share of the error has failed. One that saves the second
# is followed by another even where rounds have run out, or clusters are many.
_LEAST_SAVED, _MUCH_SAVED = 3e-4, 0.01
# Failures are put up with until their rounds would add up to this many multiply-adds.
_PATIENCE = 4e7
_MOST_FAILURES, _MOST_SWAPS = 12, 24
# Among thousands of clusters some split always stands out, so after this many only savings count.
_SWAPPED_CLUSTERS = 16_000
# No step takes more than one in so many of the rounds that are left.
_STEPS_AHEAD = 4
# Splits so many times weaker than the best part of them wait, as those may be split again.
_WEAKER, _STRONG_PART = 4, 4
# After failures, one swap in so many splits and merges. The others throw up to so many centres.
_SPLIT_EVERY, _MOST_THROWN = 3, 3
# A swap weighs splits for half of the clusters up to the first number, or for one in so many.
_USUAL_SPLITS, _WEIGHED_PART = 512, 8
# It takes those for one in so many, and at least so many: rounds can make a weak split pay.
_TAKEN_PART, _LEAST_SPLITS = 10, 4


class Search:
    """Stops refining after `max_rounds`. `unexplained` is error that no centre here can remove.

    `watch` is called with `errors` after each round.
    """

    def __init__(
        self,
        seed: Any,
        max_rounds: int,
        unexplained: float = 0.0,
        watch: Callable[[list[float]], None] | None = None,
    ) -> None:
        self.max_rounds, self.unexplained, self.watch = max_rounds, unexplained, watch
        self.rng = np.random.default_rng([*np.ravel(seed), Draw.SEARCH])
        self.rounds = 0
        # The error for a unit of weight as the last stage's k clusters improve.
        self.errors: list[float] = []

    def anew(self, max_rounds: int | None = None) -> Search:
        """The same search with no rounds spent, and perhaps fewer to spend."""
        fresh = copy(self)
        fresh.rounds, fresh.errors = 0, []
        fresh.max_rounds = min(self.max_rounds, max_rounds or self.max_rounds)
        return fresh

    def from_seeds(self, points: Groups, seeds: np.ndarray, count: int, k: int) -> Partition:
        """Start from the first `count` seeds. The others stand by for places that those miss.

        Any stretch of `points` must be a fair sample of them.
        """
        few = max(_FEW_PER_CLUSTER * k, _FEW)
        is_staged = len(points) >= 2 * few and self.max_rounds > 0
        partition = Partition.around(seeds[:count], _coreset(points, few) if is_staged else points)
        # Seeds that are too few will be split, which moves most points again.
        self._converge(partition, 0, 1, far=1 if 2 * count >= k else 0)
        if is_staged:
            partition = self._swap(self._resize(partition, k))
            centres = np.concatenate([partition.means, _unserved(seeds[count:], partition)])
            partition = Partition.around(centres, points)
        return self.settle(partition, k)

    def settle(self, partition: Partition, k: int) -> Partition:
        """The best k clusters that swaps and rounds reach from `partition`."""
        return self.polish(self._swap(self._resize(partition, k)))

    def adjust(self, partition: Partition, k: int, swap: bool) -> Partition:
        """k clusters near those of `partition`: only changes that save much are made."""
        partition = self._resize(partition, k)
        swapped = self._swap(partition, cautious=True) if swap else partition
        saved = self._share(partition.error - swapped.error, partition)
        return swapped if saved > _MUCH_SAVED else partition

    def polish(self, partition: Any) -> Any:
        """Rounds alone, so that every cluster keeps its number."""
        is_narrow = partition.points.means.shape[1] <= _NARROW
        enough = _CONVERGED_NARROW if is_narrow else _CONVERGED
        self._converge(partition, enough, self.max_rounds, _FAR, record=True)
        return partition

    def briefly(self, partition: Partition, rounds: int) -> Partition:
        """Up to this many rounds from seeds, with no swaps."""
        self._converge(partition, _ROUGHLY, rounds, far=_FAR)
        return partition

    @property
    def _spent(self) -> bool:
        return self.rounds >= self.max_rounds

    def _spare(self, rounds: int) -> int:
        """Fewer, if these would leave too little for the swaps, which find the rare clusters."""
        return min(rounds, (self.max_rounds - self.rounds) // _STEPS_AHEAD)

    def _share(self, saved: float, partition: Partition) -> float:
        """Of the error, or where clusters are faint, of a multiple of the variance explained."""
        total: float = partition.error + self.unexplained * partition.masses.sum()
        total = min(total, _FAINT * (partition.variance - partition.error))
        return saved / total if total > 0 else 0.0

    def _record(self, partition: Partition) -> None:
        self.errors.append(partition.error / partition.masses.sum() + self.unexplained)

    def _converge(
        self, partition: Any, enough: float, most: int, far: float = 0, record: bool = False
    ) -> None:
        """Up to `most` rounds, until one saves no more than the share `enough` of the error."""
        far = far if far == 1 else far * min(1, _FAR_CLUSTERS / len(partition))
        for _ in range(min(most, self.max_rounds - self.rounds)):
            saved, far = partition.improve(far), 0
            self.rounds += 1
            if record:
                self._record(partition)
            if self.watch:
                self.watch(self.errors)
            if self._share(saved, partition) <= enough:
                return

    def _resize(self, partition: Partition, k: int) -> Partition:
        while len(partition) < k:
            splits = Splits(partition, self.rng)
            chosen = splits.best(k - len(partition))
            if not len(chosen):
                return partition
            gains = splits.gains[chosen]
            weak = gains[min(len(partition) // _STRONG_PART, len(gains) - 1)] / _WEAKER
            grown = splits.taken(chosen[gains >= weak])
            if len(grown) <= len(partition):  # Misfits can empty a cluster; halving cannot.
                grown = splits.taken(np.argsort(splits.gains[: len(partition)])[-1:])
            if len(grown) <= len(partition):
                return partition
            partition = grown
            self._converge(partition, 0, 1)
        partition = partition.shrunk(k)
        self.errors = []
        self._record(partition)
        self._converge(partition, _ROUGHLY, self._spare(_RESIZE_ROUNDS), record=True)
        return partition

    def _swap(self, partition: Partition, cautious: bool = False) -> Partition:
        k, failures = len(partition), 0
        patience = np.clip(_PATIENCE / (partition.rows.size * k), 1, _MOST_FAILURES)
        for swap in range(1, _MOST_SWAPS + 1):
            if failures >= patience or k == 1:
                break
            is_wary = cautious or self._spent
            if failures % _SPLIT_EVERY and not is_wary:
                trial, is_clear = self._thrown(partition), False
            elif swapped := self._split_and_merged(partition, is_wary):
                trial, is_clear = swapped
            else:
                break
            saved = self._share(partition.error - trial.error, partition)
            if len(trial) == k and (saved > 0 or is_clear):
                partition = trial
            self._record(partition)
            failures += saved < _LEAST_SAVED and not is_clear
            is_last = swap * k > _SWAPPED_CLUSTERS or (is_wary and not is_clear)
            if is_last and saved < _MUCH_SAVED:
                break
        return partition

    def _split_and_merged(
        self, partition: Partition, is_wary: bool
    ) -> tuple[Partition, bool] | None:
        """If wary, only splits that plainly beat a merge. Also says whether the best one does."""
        k, splits = len(partition), Splits(partition, self.rng)
        weighed = max(min(k // 2, _USUAL_SPLITS), k // _WEIGHED_PART, min(k - 1, _LEAST_SPLITS))
        chosen = splits.best(weighed)
        gains, costs = splits.gains[chosen], partition.merge_worths(len(chosen))
        if not (gains > (_CLEAR if is_wary else _HOPELESS) * costs).any():
            return None
        winners = (gains > costs).sum()
        taken = winners if is_wary else max(2 * winners, k // _TAKEN_PART, _LEAST_SPLITS)
        trial = splits.taken(chosen[:taken])
        self._converge(trial, _ROUGHLY, max(self._spare(_SPLIT_ROUNDS), 1), _FAR)
        trial = trial.shrunk(k)
        self._converge(trial, _LEAST_SAVED, max(self._spare(_MERGE_ROUNDS), 1))
        # A rare cluster is kept even where halving a heavy one would save more error.
        return trial, gains[0] > _CLEAR * costs[0]

    def _thrown(self, partition: Partition) -> Partition:
        """A few centres restart at random points, the likelier the worse those fit."""
        centres, odds = partition.means.copy(), np.cumsum(partition.weights * partition.residuals)
        count = self.rng.integers(1, min(len(centres), _MOST_THROWN) + 1)
        points = np.searchsorted(odds, self.rng.random(count) * odds[-1])
        centres[self.rng.choice(len(centres), count, replace=False)] = partition.rows[points]
        trial = Partition.around(centres, partition.points)
        self._converge(trial, _LEAST_SAVED, _THROW_ROUNDS)
        return trial


def _coreset(points: Groups, size: int) -> Groups:
    """About `size` points that stand for all: the first ones, and any with much of the error."""
    errors = points.masses * np.einsum("ij,ij->i", points.means, points.means)
    chances = np.clip(size / 2 * errors / (errors.sum() or 1), size / len(points), 1)
    kept = np.flatnonzero(np.arange(len(points)) < chances * len(points))
    return Groups(
        points.means[kept], *(v[kept] / chances[kept] for v in (points.masses, points.errors))
    )


def _unserved(seeds: np.ndarray, partition: Partition) -> np.ndarray:
    """The first seeds, up to two for each cluster, that lie far from every centre."""
    if not len(seeds):
        return seeds
    squares = Centres(partition.means).near(seeds)[1]
    usual = np.quantile(partition.residuals, 0.5, weights=partition.weights, method="inverted_cdf")
    return seeds[squares > _UNSERVED * usual][: 2 * len(partition)]
