"""Telling rows that belong to a cluster from rows that belong to none."""

from typing import Any

import numpy as np

from rpdask.clustering.search.groups import Groups, components, residuals
from rpdask.clustering.search.partition import Partition
from rpdask.clustering.search.swaps import Search
from rpdask.nearest.centres import Centres
from rpdask.nearest.ranking import members_of, two_nearest
from rpdask.nearest.scaling import squared_lengths

# Standard deviations past which a row is out of the ordinary.
_ROW_LIMIT = 3.5
# Radii within this factor of each other are alike.
_ALIKE = 1.08
# So are those that differ by less than this over the root of (points x columns), as by chance.
_CHANCE = 4
# A cluster needs this many rows before its own radius is trusted.
_FEW_ROWS = 4
# Points come in a scrambled order, so this many of the first are a fair sample.
_FAIR = 8192
# Two cells touch if this share of each lies within this part of the way from border to centre,
_TOUCHING, _BORDER = 0.02, 0.25
# and are pieces of one region if their radii are also within this factor.
_SIMILAR = 1.5
# Clusters seldom differ in radius by this factor.
_MUCH_WIDER = 4
# A region covers a centre that lies within this many of its squared radii.
_COVERS = 1.25
# Noise lies around the clusters. What is this many squared radii from their middle is no noise.
_OFF_CENTRE = 0.3
# Trimming ends when a step finds less than this share of noise, or after so many steps.
_CLEAN, _MOST_TRIMS = 0.005, 6
# Rounding moves a value by less than this share in float32, and a long sum's mean in float64.
_ROUNDING, SUM_ROUNDING = 2.0**-22, 2.0**-40
# A radius or a mass under this share of the usual one counts as next to none.
_SLIGHT = 0.1
# The share of a normal distribution that lies over one deviation below its mean.
_ONE_BELOW = 0.159
# Beyond half as many again, so that a small k has cells for the noise on all its sides.
_SPARE_CELLS = 4


def score_radii(radii: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """The radii that outlier scores divide by: a cluster of equal rows gets a small one."""
    usual = _quantile(radii, masses, 0.5) or radii.max()
    return np.maximum(radii, _SLIGHT * usual or np.finfo(np.float32).tiny)


def model_radii(
    centres: np.ndarray, radii: np.ndarray, masses: np.ndarray, cosine: bool
) -> np.ndarray:
    """`score_radii`, but equal rows are never outliers because their centre was rounded."""
    with np.errstate(over="ignore"):
        lengths = np.sqrt(np.einsum("ij,ij->i", centres, centres, dtype=np.float64))
        middle = centres[np.argsort(lengths)[(len(centres) - 1) // 2]].astype(np.float64)
        gaps = np.sqrt(residuals(centres, middle[None], np.zeros(len(centres), np.int32)))
    # The search works in float32, around an origin among the centres.
    blur = _ROUNDING * (gaps + np.median(gaps) + cosine)
    least = blur + lengths * (_ROUNDING if centres.dtype == np.float32 else SUM_ROUNDING)
    return np.maximum(score_radii(radii, masses), np.where(radii <= blur, least, 0))


def radii_of(partition: Any) -> np.ndarray:
    return score_radii(np.sqrt(partition.errors / partition.masses), partition.masses)


def outlier_limit(partition: Any, of_groups: bool = False) -> float:
    """The score, distance over radius, that ordinary rows stay under.

    The power 2/3 makes a Gaussian cluster's scores normal in any dimension (Wilson and Hilferty,
    1931). Their spread is read from the lower half, which outliers cannot touch. With
    `of_groups` the points stand for many rows each, whose scores spread more than theirs.
    """
    some = slice(_FAIR)
    squares = partition.residuals[some] + partition.points.errors[some] / partition.weights[some]
    roots = np.cbrt(squares / radii_of(partition)[partition.labels[some]] ** 2)
    low, middle = (_quantile(roots, partition.weights[some], share) for share in (_ONE_BELOW, 0.5))
    deviation = middle - low
    if of_groups:
        # Of a row's squared distance about its group's mean one, relatively, were groups Gaussian.
        variances = 2 * (1 - (partition.residuals[some] / squares.clip(1e-300)) ** 2)
        variances *= (squares > 0) / _dimensions(partition, some)
        within = np.average(variances, weights=partition.weights[some])
        deviation = np.hypot(deviation, middle * np.sqrt(within) / 3)
    return float(max(middle + _ROW_LIMIT * deviation, _ALIKE) ** 1.5)


def _dimensions(partition: Any, some: slice) -> float:
    """How many the clusters spread in. In d, the cosine of two directions has variance 1 / d."""
    order, _ = members_of(partition.labels[some])
    order = order[partition.residuals[order] > 0]
    labels = partition.labels[order]
    offsets = partition.points.means[order] - partition.means[labels]
    offsets = offsets / np.sqrt(partition.residuals[order])[:, None]
    cosines = np.einsum("ij,ij->i", offsets[1:], offsets[:-1])[labels[1:] == labels[:-1]]
    return 1 / max(cosines.var() if len(cosines) else 0, 1 / offsets.shape[1])


def without_noise(
    points: Groups, seeds: np.ndarray, count: int, k: int, search: Search, is_known: bool = True
) -> Partition:
    """A partition, with cells to spare, of the points that are not noise.

    The spare cells soak the noise up, and give themselves away: they are tiny, far wider than
    the others, or spread over tighter ones.
    """
    size = min(k + k // 2 + _SPARE_CELLS, max(k, len(points) // (2 * _FEW_ROWS)))
    partition = search.anew().from_seeds(points, seeds, count, size)
    for _ in range(_MOST_TRIMS):
        is_noise = _noise_cells(partition, k if is_known else 0)
        reaches = np.where(is_noise, -1, (outlier_limit(partition) * radii_of(partition)) ** 2)
        kept = partition.residuals <= reaches[partition.labels]
        if kept.sum() < k or partition.weights[kept].sum() < points.masses.sum() / 2:
            break
        is_clean = partition.masses[is_noise].sum() <= _CLEAN * partition.masses.sum()
        partition = Partition(partition.points[kept], partition.labels[kept])
        if is_clean:
            break
        partition = search.anew().settle(partition, size)
    return partition


def inliers(points: Groups, partition: Any, of_groups: bool = False) -> tuple[Any, np.ndarray]:
    """Each point's nearest cluster, and whether it lies within that cluster's reach."""
    labels, squares = Centres(partition.means).near(points.means)
    reaches = outlier_limit(partition, of_groups) * radii_of(partition)
    return labels, squares <= (reaches**2)[labels]


def _noise_cells(partition: Partition, k: int) -> np.ndarray:
    """Where k clusters are asked for, the likeliest k regions are never called noise."""
    counts, masses = np.bincount(partition.labels), partition.masses
    is_lone = (counts < _FEW_ROWS) & (masses < _SLIGHT * _quantile(masses, masses, 0.5))
    radii = _median_radii(partition, counts)
    labels = _regions(partition, radii)
    regions = partition.groups.pooled(labels)
    # Stray rows widen a region's own error, so it is rebuilt from its cells' median radii.
    cells = Groups(partition.means, masses, masses * radii**2).pooled(labels)
    squares, cell_radii = (
        cells.errors / cells.masses,
        np.bincount(labels, masses * radii) / regions.masses,
    )
    # In few columns, noise falls into cells that lie between the clusters.
    is_noise = cell_radii > _MUCH_WIDER * _quantile(radii, masses, 0.5)
    is_noise &= regions.masses < masses.sum() / 2
    for region in np.flatnonzero(regions.masses < masses.sum() / 2):
        values = np.minimum(counts, counts[labels == region].sum()) * partition.means.shape[1]
        alike = np.maximum(_ALIKE, 1 + _CHANCE / np.sqrt(values))
        tighter = (radii * alike < cell_radii[region]) & ~is_lone & (labels != region)
        covered = (
            squared_lengths(partition.means - regions.means[region]) < _COVERS * squares[region]
        )
        if (tighter & covered).any():
            is_noise[region] = True
            # A few rows of noise can lie near enough to each other to win a cell.
            is_lone |= covered & (counts < _FEW_ROWS**2) & (radii * _SIMILAR > cell_radii[region])
    is_cluster = ~is_noise & (np.bincount(labels, ~is_lone) > 0)
    if 0 < is_cluster.sum() < k:
        middle = regions.means[is_cluster].mean(axis=0)
        offsets = np.where(is_noise, squared_lengths(regions.means - middle), 0) / (
            squares + 1e-300
        )
        likeliest = np.argsort(-offsets)[: k - is_cluster.sum()]
        is_noise[likeliest[offsets[likeliest] > _OFF_CENTRE]] = False
    return is_noise[labels] | is_lone


def _median_radii(partition: Partition, counts: np.ndarray) -> np.ndarray:
    squares = partition.residuals + partition.points.errors / partition.weights
    order = np.lexsort([squares, partition.labels])
    medians = squares[order[members_of(partition.labels)[1][:-1] + counts // 2]]
    # A mean sits closer to its own few rows than it would to new ones.
    return np.sqrt(medians * (counts + 1) / np.maximum(counts - 1, 1))


def _regions(partition: Partition, radii: np.ndarray) -> np.ndarray:
    """A label for each cell, shared by cells of similar radius with no gap between them."""
    k, means = len(partition), partition.means
    ids, squares = two_nearest(partition.rows, means)
    pairs, places = np.unique(ids.astype(np.int64) @ [k, 1], return_inverse=True)
    own, other = np.divmod(pairs, k)
    gaps = squared_lengths(means[own] - means[other])
    at_border = squares[:, 1] - squares[:, 0] < _BORDER * gaps[places]
    shares = np.bincount(places, at_border * partition.weights) / partition.masses[own]
    touches = (shares > _TOUCHING) & np.isin(other * k + own, pairs[shares > _TOUCHING])
    narrow, wide = np.sort([radii[own], radii[other]], axis=0)
    # In many dimensions, few rows lie at a border even between the halves of one blob.
    overlaps = gaps < narrow**2 / 2
    linked = (touches | overlaps) & (wide < _SIMILAR * narrow)
    return components(own[linked], other[linked], k)


def _quantile(values: np.ndarray, weights: np.ndarray, share: float) -> float:
    return float(np.quantile(values, share, weights=weights, method="inverted_cdf"))
