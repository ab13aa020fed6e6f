"""From weighted points to clusters, as the settings ask."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rpdask.clustering.search.choose_k import choose_k
from rpdask.clustering.search.groups import Groups
from rpdask.clustering.search.noise import without_noise
from rpdask.clustering.search.partition import Partition
from rpdask.clustering.search.swaps import Search
from rpdask.clustering.settings import Settings
from rpdask.clustering.sizes import seed_count
from rpdask.nearest.centres import Centres

# With k unknown, noise is told apart as if there were at least this many clusters.
_LEAST_GUESS = 8


class Solution(NamedTuple):
    partition: Any
    # The cluster number of each part of the partition. A user's centre may attract no point.
    numbers: np.ndarray
    clear: bool = True
    curve: np.ndarray = np.empty(0)
    # For each part, the squared distance past which a point does not count towards its centre.
    limits: np.ndarray | None = None


def find_clusters(
    points: Groups, seeds: np.ndarray, settings: Settings, search: Search
) -> Solution:
    """With `settings.outliers`, the partition leaves the noise out."""
    k, count = settings.n_clusters, seed_count(settings)
    if k == "auto":
        choice = choose_k(points, seeds, search)
        if settings.outliers:
            guess = max(len(choice.partition), _LEAST_GUESS)
            clean = without_noise(points, seeds, count, guess, search, is_known=False).points
            choice = choose_k(clean, seeds, search)
        # A fresh search for that k may end lower than the one that the choice passed through.
        given = replace(settings, n_clusters=len(choice.partition))
        partition = find_clusters(points, seeds, given, search.anew()).partition
        if not settings.outliers and choice.partition.error <= partition.error:
            partition = choice.partition
        return Solution(partition, np.arange(len(partition)), choice.clear, choice.curve)
    if settings.outliers:
        partition = search.settle(without_noise(points, seeds, count, k, search), k)
    else:
        partition = search.from_seeds(points, seeds, count, k)
    return Solution(partition, np.arange(len(partition)))


def improve_clusters(points: Groups, centres: np.ndarray, k: int, search: Search) -> Solution:
    """Improve a user's centres, keeping their numbers, and add any that k asks for."""
    labels = Centres(centres).near(points.means)[0]
    partition, numbers = Partition(points, labels), np.unique(labels)
    if k > len(centres):
        partition = search.adjust(partition, len(numbers) + k - len(centres), swap=False)
        places = inherited_numbers(partition.means, centres[numbers])
        return Solution(partition, np.append(numbers, np.arange(len(centres), k))[places])
    return Solution(search.polish(partition), numbers)


def inherited_numbers(means: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """A number below len(means) for each mean: that of the earlier centre nearest it, if free."""
    numbers = np.full(len(means), -1)
    waiting = np.arange(min(len(earlier), len(means)))
    while len(waiting):
        free = np.flatnonzero(numbers < 0)
        wanted, squares = Centres(means[free]).near(earlier[waiting].astype(np.float32))
        closest_first = np.argsort(squares, kind="stable")
        winners = closest_first[np.unique(wanted[closest_first], return_index=True)[1]]
        numbers[free[wanted[winners]]] = waiting[winners]
        waiting = np.delete(waiting, winners)
    numbers[numbers < 0] = np.arange(len(earlier), len(means))
    return numbers
