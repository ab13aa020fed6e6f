"""The number of clusters, read off the cost of merging too many."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from rpdask.clustering.search.groups import Groups
from rpdask.clustering.search.partition import Partition
from rpdask.clustering.search.swaps import Search
from rpdask.clustering.search.ward import ward
from rpdask.nearest.scaling import squared_lengths

# The sizes that are merged down: a true k has one with spare clusters, and not very many.
_LADDER = (8, 32, 128, 512, 2048)
# Clusters of fewer points show no density.
_POINTS_PER_GROUP = 4
# Rounds for each size, and for a k on trial, which starts near its result.
_RUNG_ROUNDS, _TRIAL_ROUNDS = 60, 4
# At a true k, the next merge costs this many times the one before,
_JUMP = 1.5
# and the density midway between neighbours is below this share of that at their centres.
_VALLEY = 0.7
# The first merges of all are erratic, so a true k is at most this share of the size.
_MOST_SHARE = 0.85
# Valleys are sought among so many of the cheapest merges, and those leave this share of clusters.
_PAIRS, _UNMERGED = 32, Fraction(2, 3)
# A density counts the points within this share of the way between two centres: three equal bins.
_HALF_BIN = 1 / 6
# Data that keeps this share of a Gaussian's error, give or take chance, is one cluster.
# Chance is the second over the root of the points.
_GAUSSIAN, _CHANCE = 0.97, 2.5
# That comparison takes at most so many points for each cluster, and needs at least so many.
_TWIN_POINTS = 256, 16
# A column with fewer evenly spaced values holds categories, not a rounded measure. So many
# points are looked at to count them.
_LEAST_LEVELS, _FAIR = 5, 4096
# float32 makes equal steps differ by up to this factor.
_SAME_STEP = 1.01


class Choice(NamedTuple):
    partition: Partition
    clear: bool
    # The error for a unit of weight at k = 1, 2, ...
    curve: np.ndarray


def choose_k(points: Groups, seeds: np.ndarray, search: Search) -> Choice:
    """The greatest k that shows both a jump and a valley. Failing that, 1 or the curve's bend."""
    given, points = points, _dithered(points, search.rng)
    top = max(len(points) // _POINTS_PER_GROUP, min(len(points), _LADDER[0]))
    curve, best, rungs = np.empty(0), None, []
    for size in np.unique(np.minimum(_LADDER, top)).tolist():
        rung = search.anew(_RUNG_ROUNDS).from_seeds(points, seeds, 2 * size, size)
        rungs.append(rung)
        merges = ward(rung.groups, 1)
        errors = (rung.error + np.cumsum([0, *merges.added_errors]))[::-1] / rung.masses.sum()
        curve = np.concatenate([curve, errors[len(curve) :]])
        for k in _jumps(merges.worths, len(best) if best else 1):
            trial = search.anew(_TRIAL_ROUNDS).settle(rung, k)
            if _has_valleys(trial):
                best = trial
                break
    curve = np.minimum.accumulate(curve) + search.unexplained
    if best:
        return Choice(search.settle(Partition(given, best.labels), len(best)), True, curve)
    one_blob = _like_a_gaussian(rungs[min(1, len(rungs) - 1)], search.anew())
    k = 1 if one_blob else _bend(curve)
    return Choice(search.from_seeds(given, seeds, 2 * k, k), one_blob, curve)


def _dithered(points: Groups, rng: np.random.Generator) -> Groups:
    """Values that were recorded in round steps are spread over them, or each would be a cluster."""
    steps, some = np.zeros(points.means.shape[1], np.float32), np.sort(points.means[:_FAIR], axis=0)
    rises = np.diff(some, axis=0)
    levels = np.count_nonzero(rises, axis=0) + 1
    for column in np.flatnonzero((levels >= _LEAST_LEVELS) & (2 * levels <= len(some))):
        gaps = rises[:, column][rises[:, column] > 0]
        is_even = np.mean(gaps < _SAME_STEP * gaps.min()) >= 0.5
        steps[column] = gaps.min() * is_even
    if not steps.any():
        return points
    noise = (rng.random(points.means.shape, np.float32) - 0.5) * steps
    return Groups(points.means + noise, points.masses, points.errors)


def _jumps(worths: np.ndarray, above: int) -> list[int]:
    """Each k over `above` after which merging gets much dearer, greatest first."""
    count = len(worths) + 1
    jumps = np.flatnonzero(worths[1:] > _JUMP * np.maximum.accumulate(worths)[:-1])
    return [k for k in (count - 1 - jumps).tolist() if above < k <= _MOST_SHARE * count]


def _has_valleys(partition: Partition) -> bool:
    """Whether the data thins out between the clusters that are cheapest to merge.

    One pair's counts are noisy, so several are pooled, and the cheapest need only show no hill.
    """
    pairs = ward(partition.groups, int(_UNMERGED * len(partition))).pairs[:_PAIRS]
    # Only a cluster's first merge joins it to another cluster of the partition.
    fresh = [pair for i, pair in enumerate(pairs) if not np.isin(pair, pairs[:i]).any()]
    densities = np.array([_densities(partition, a, b) for a, b in fresh])
    middle, peak = densities.sum(axis=0)
    is_deep = middle < _VALLEY * peak and peak - middle > 2 * np.sqrt(peak + middle)
    return bool(is_deep and densities[0, 0] < densities[0, 1])


def _densities(partition: Partition, a: int, b: int) -> tuple[float, float]:
    """The points midway between two centres, and those around the centre that has fewer."""
    members = np.flatnonzero((partition.labels == a) | (partition.labels == b))
    axis = partition.means[b] - partition.means[a]
    offsets = partition.rows[members] - partition.means[a]
    along = offsets @ axis / (axis @ axis)
    across = squared_lengths(offsets - along[:, None] * axis)
    # Only a tube around the axis counts: a cell narrows towards its border even in even data.
    radius = max(np.median(across[partition.labels[members] == end]) for end in (a, b))
    in_tube = across <= radius + 1e-9 * (axis @ axis)
    weights = partition.weights[members] * in_tube / partition.weights[members].mean()
    start, middle, end = (weights[np.abs(along - at) < _HALF_BIN].sum() for at in (0, 0.5, 1))
    return middle, min(start, end)


def _like_a_gaussian(partition: Partition, search: Search) -> bool:
    rows = partition.rows[: _TWIN_POINTS[0] * len(partition)]
    weights = partition.weights[: len(rows)]
    centred = (rows - np.average(rows, 0, weights)) * np.sqrt(weights / weights.sum())[:, None]
    spreads = np.linalg.svd(centred, compute_uv=False)
    twin = (search.rng.standard_normal((len(rows), len(spreads))) * spreads).astype(np.float32)
    k = min(len(partition), max(len(rows) // _TWIN_POINTS[1], 1))
    errors = [
        search.anew().from_seeds(Groups.of_rows(data, weights), data[:k], k, k).error
        for data in (rows, twin)
    ]
    return errors[0] >= (_GAUSSIAN - _CHANCE / np.sqrt(len(rows))) * errors[1]


def _bend(curve: np.ndarray) -> int:
    """The k at which the curve, drawn over the square root of k, lies farthest below its chord."""
    x = np.sqrt(np.arange(1, len(curve) + 1))
    return int(np.argmax(np.interp(x, x[[0, -1]], curve[[0, -1]]) - curve)) + 1
