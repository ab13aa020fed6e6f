"""From weighted points to centres, as the settings ask."""

from typing import NamedTuple

import numpy as np

from rpdask.clustering.search.choose_k import choose_k
from rpdask.clustering.search.groups import Groups
from rpdask.clustering.search.noise import without_noise
from rpdask.clustering.search.partition import Partition
from rpdask.clustering.search.swaps import Search
from rpdask.clustering.settings import Settings
from rpdask.nearest.ranking import two_nearest

# With k unknown, noise is told apart as if there were this many clusters.
_NOISE_K = 1024


class Solution(NamedTuple):
    partition: Partition
    # The cluster number of each part of the partition. A user's centre may attract no point.
    numbers: np.ndarray
    clear: bool = True
    curve: np.ndarray = np.empty(0)


def find_clusters(
    points: Groups, seeds: np.ndarray, settings: Settings, search: Search
) -> Solution:
    """With `settings.outliers`, the partition leaves the noise out."""
    k = settings.n_clusters
    if k == "auto":
        if settings.outliers:
            points = without_noise(
                points, seeds, min(_NOISE_K, len(points) // 64 + 1), search
            ).points
        partition, clear, curve = choose_k(points, seeds, search)
        return Solution(partition, np.arange(len(partition)), clear, curve)
    if settings.outliers:
        partition = search.settle(without_noise(points, seeds, k, search), k)
    else:
        partition = search.from_seeds(points, seeds, k)
    return Solution(partition, np.arange(len(partition)))


def improve_clusters(points: Groups, centres: np.ndarray, search: Search) -> Solution:
    """Improve a user's centres, keeping their numbers."""
    labels = two_nearest(points.means, centres).ids[:, 0]
    return Solution(search.polish(Partition(points, labels)), np.unique(labels))
