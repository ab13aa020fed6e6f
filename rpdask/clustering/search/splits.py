"""Where one more cluster would help: halves of clusters, and groups of points that fit badly."""

import numpy as np

from rpdask.clustering.search.partition import Partition
from rpdask.graphs.executor import over
from rpdask.kernels.kmeans.moves import try_splits
from rpdask.kernels.kmeans.ward import worth
from rpdask.nearest.ranking import members_of

# The share of points that count as fitting badly, and the most groups that are made of them.
_MISFIT_SHARE = 0.1
_MOST_MISFIT_GROUPS = 512
# A corner begins this share of the way from the mean to a far point.
_CORNER = 0.25
# Trying both splits costs as much for each value as this many multiply-adds of a GEMM.
_SPLIT_COST = 64


class Splits:
    """Split j is worth gains[j]. Halves come first, one for each cluster, and then misfits."""

    def __init__(self, partition: Partition, rng: np.random.Generator) -> None:
        self.partition = partition
        (leavers, split_gains), (misfits, misfit_gains) = (
            _splits(partition, rng),
            _misfits(partition, rng),
        )
        # For each point, the splits that would take it, or -1.
        self._takers = leavers, np.where(misfits < 0, -1, misfits + len(partition))
        self.gains = np.concatenate([split_gains, misfit_gains])

    def best(self, count: int) -> np.ndarray:
        chosen = np.argsort(-self.gains, kind="stable")[:count]
        return chosen[self.gains[chosen] > 0]

    def taken(self, chosen: np.ndarray) -> Partition:
        """A new partition with a cluster for each chosen split."""
        old = self.partition
        numbers = np.full(len(self.gains) + 1, -1, np.int32)
        numbers[chosen] = len(old) + np.arange(len(chosen))
        labels = old.labels
        for takers in self._takers:
            new = numbers[takers]
            labels = np.where(new < 0, labels, new)
        return Partition(old.points, labels)


def subdivided(partition: Partition, count: int, rng: np.random.Generator) -> Partition:
    """Up to `count` cells, each inside one cluster."""
    while len(partition) < count:
        leavers, gains = _splits(partition, rng)
        # The best half at most, so that the best of their halves can be split before the rest.
        chosen = np.argsort(-gains, kind="stable")[: min(count - len(gains), len(gains) // 2 + 1)]
        if not len(chosen := chosen[gains[chosen] > 0]):
            break
        labels = partition.labels + len(gains) * np.isin(leavers, chosen)
        partition = Partition(partition.points, labels)
    return partition


def _splits(partition: Partition, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The better of two tries for each cluster: the cluster that a point would leave, and gains."""
    rows, groups, labels = partition.rows, partition.groups, partition.labels
    # One try cuts off a far corner. The other cuts through the mean, across much of the error.
    far = partition.residuals * rng.uniform(0.5, 1, len(rows))
    typical = partition.residuals * partition.weights / rng.exponential(size=len(rows))
    order, bounds = members_of(labels)
    leaves, gains = np.zeros((2, len(rows)), bool), np.empty((2, len(groups)))

    def split(part: slice) -> None:
        some, edges = groups[part], bounds[part.start : part.stop + 1]
        fields = rows, partition.weights, order, edges, some.means, some.masses, some.errors
        try_splits(*fields, far, _CORNER, partition.overlap, leaves[0], gains[0, part])
        try_splits(*fields, typical, 0.0, partition.overlap, leaves[1], gains[1, part])

    over(len(groups), _SPLIT_COST * rows.size, split)
    is_halved = (gains[1] > gains[0])[labels]
    return np.where(np.where(is_halved, leaves[1], leaves[0]), labels, -1), gains.max(axis=0)


def _misfits(partition: Partition, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Counts find heavy clusters. Rare ones show when the worst points are clustered apart."""
    takers = np.full(len(partition.rows), -1, np.int32)
    count = int(len(takers) * _MISFIT_SHARE)
    if count < 2:
        return takers, np.empty(0)
    worst = np.sort(np.argpartition(partition.residuals, -count)[-count:])
    points = partition.points[worst]
    seeds = rng.choice(count, min(count // 2, len(partition) // 2 + 1, _MOST_MISFIT_GROUPS), False)
    apart = Partition.around(points.means[seeds], points)
    apart.improve(far=1)
    falls = (partition.residuals[worst] - apart.residuals) * points.masses
    takers[worst] = np.where(falls > 0, apart.labels, -1)
    gains = np.bincount(apart.labels, np.maximum(falls, 0))
    return takers, gains * worth(gains, 2 * apart.groups.errors, partition.overlap)
