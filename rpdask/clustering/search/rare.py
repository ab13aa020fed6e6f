"""Groups that stand apart, and a cluster for each of them however small it is.

Points drawn by 1 / density hold all of a small group and little of a large one. Among them, a
group that stands apart is closed: its points' nearest neighbours are all its own. Noise is not,
since its neighbours include the groups. No scale has to be chosen for that test.
"""

from typing import NamedTuple

import numpy as np

from rpdask.clustering.search.clusters import Solution
from rpdask.clustering.search.groups import Groups, components, residuals
from rpdask.clustering.search.partition import Partition
from rpdask.clustering.search.swaps import Search
from rpdask.kernels.distances import pairwise
from rpdask.kernels.memory import slices
from rpdask.nearest.centres import Centres
from rpdask.nearest.neighbours import nearest_neighbours
from rpdask.nearest.ranking import members_of

# Ten neighbours hold a group together in few dimensions, and three let one of four rows close.
_NEIGHBOURS = (10, 3)
_LEAST_ROWS = _NEIGHBOURS[-1] + 1
# A group reaches this factor past nine tenths of its closed points, and a moat as much again.
_REACH, _MOST_POINTS = 1.3, 0.9
# A moat holds at most this share of the points that are inside it.
_STRAYS = 0.1
# A clump of near copies is not apart, so no group counts as tighter than this share of the
# usual distance to the tenth neighbour.
_LEAST_RADIUS = 0.7
# The moat of a few points is wide enough that chance leaves one empty in so many samples.
_ODDS_AGAINST = 100
# Groups whose distances to all points are held at a time.
_COMPARED = 64


class Apart(NamedTuple):
    """Groups that stand apart, heaviest first, and the squared distance that each reaches."""

    means: np.ndarray
    masses: np.ndarray
    reaches: np.ndarray


def groups_apart(points: Groups, repeats: np.ndarray) -> Apart:
    """`points` are drawn by 1 / density and weighted back. Each was drawn `repeats` times."""
    rows, count = points.means, len(points)
    if count <= 2 * _NEIGHBOURS[0]:
        return Apart(rows[:0], *np.empty((2, 0)))
    neighbours = nearest_neighbours(rows, _NEIGHBOURS[0] + 1)[:, 1:]
    wide = rows.astype(np.float64)
    squares = np.array([residuals(rows, wide, column.copy()) for column in neighbours.T]).T
    order = np.argsort(squares, axis=1)
    neighbours, squares = (np.take_along_axis(each, order, 1) for each in (neighbours, squares))
    usual = np.quantile(squares[:, -1], 0.5, weights=points.masses, method="inverted_cdf")
    # Levina and Bickel's (2004) estimate of the dimension in which the points lie.
    dimension = max(1, 2 / np.log(squares[:, -1:] / squares[:, :-1].clip(1e-300)).mean().clip(1e-3))

    cores = [core for size in _NEIGHBOURS for core in _closed_sets(neighbours[:, :size])]
    cores += list(np.flatnonzero(repeats >= _LEAST_ROWS)[:, None])
    means = np.array([rows[core].mean(axis=0) for core in cores])
    found, is_taken = [], np.zeros(count, bool)
    for some in slices(len(cores), _COMPARED):
        for core, to_all in zip(cores[some], pairwise(rows, means[some], True), strict=True):
            if is_taken[core].any():
                continue
            reach = _REACH**2 * max(
                np.quantile(to_all[core], _MOST_POINTS), _LEAST_RADIUS**2 * usual
            )
            inside = np.flatnonzero(to_all <= reach)
            members = repeats[inside].sum()
            chance = (_ODDS_AGAINST * count) ** (1 / (max(members - 1, 1) * dimension))
            moat = np.count_nonzero(to_all <= max(_REACH, chance) ** 2 * reach) - len(inside)
            is_alone = moat <= _STRAYS * len(inside) and len(inside) + moat < count
            if is_alone and not is_taken[inside].any():
                is_taken[inside] = True
                weights = points.masses[inside]
                found.append((np.average(rows[inside], 0, weights), weights.sum(), reach))
    found.sort(key=lambda group: -group[1])
    if not found:
        return Apart(rows[:0], *np.empty((2, 0)))
    centres, masses, reaches = map(np.array, zip(*found, strict=True))
    return Apart(centres.astype(np.float32), masses, reaches)


def _closed_sets(neighbours: np.ndarray) -> list[np.ndarray]:
    """The strongly connected parts of the neighbour graph from which no edge leads out."""
    count, each = neighbours.shape
    labels = components(np.repeat(np.arange(count), each), neighbours.ravel(), count, "strong")
    is_open = np.bincount(labels, (labels[neighbours] != labels[:, None]).any(axis=1)) > 0
    order, bounds = members_of(labels)
    return [order[bounds[part] : bounds[part + 1]] for part in np.flatnonzero(~is_open)]


def within(points: np.ndarray, groups: Apart) -> np.ndarray:
    """Which points lie in one of the groups."""
    if not len(groups.means):
        return np.zeros(len(points), bool)
    nearest, squares = Centres(groups.means).near(points)
    return squares <= groups.reaches[nearest]


def with_groups(
    solution: Solution, points: Groups, groups: Apart, k: int, search: Search
) -> Solution:
    """k clusters of which one lies on each group, or on the heaviest where k is too small."""
    total, partition = points.masses.sum(), solution.partition
    # What lies in no group needs a centre too, unless it is little.
    is_rest = points.masses[~within(points.means, groups)].sum() > total / k
    groups = Apart(*(field[: k - is_rest] for field in groups))
    if not len(groups.means):
        return solution
    is_served = Centres(partition.means).near(groups.means)[1] <= groups.reaches / _REACH**2
    if is_served.all():
        return solution
    # A point as heavy as all the others holds a centre in place, whatever else is split or merged.
    anchors = Groups.of_rows(groups.means, np.full(len(groups.means), total))
    start = np.concatenate([partition.means, groups.means[~is_served]])
    anchored = search.anew().settle(Partition.around(start, Groups.stack([points, anchors])), k)
    labels, held = np.split(anchored.labels, [len(points)])
    # Noise near a small group could outweigh it.
    limits = np.full(len(anchored), np.inf)
    limits[held] = np.where(groups.masses < total / k, groups.reaches, np.inf)
    kept = anchored.residuals[: len(points)] <= limits[labels]
    # No more rounds, in which a point that stands for many rows could take a small group over.
    partition = Partition(points[kept], labels[kept])
    limits = limits[np.unique(labels[kept])]
    return solution._replace(partition=partition, numbers=np.arange(len(partition)), limits=limits)
