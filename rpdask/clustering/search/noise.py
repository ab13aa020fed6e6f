"""Telling rows that belong to a cluster from rows that belong to none."""

import numpy as np

from rpdask.clustering.search.groups import Groups
from rpdask.clustering.search.partition import Partition
from rpdask.clustering.search.swaps import Search

# Standard deviations past which a row, or a whole cluster's radius, is out of the ordinary.
_ROW_LIMIT, _CLUSTER_LIMIT = 3.5, 5.0
# Radii within this factor of the usual one are never out of the ordinary.
_ALIKE = 1.08
# A cluster needs this many rows before its own radius is trusted.
_FEW_ROWS = 4


def score_radii(radii: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """The radii that outlier scores divide by: a cluster of equal rows gets a small one."""
    usual = _quantile(radii, masses, 0.5) or radii.max()
    return np.maximum(radii, 0.1 * usual or np.finfo(np.float32).tiny)


def radii_of(groups: Groups) -> np.ndarray:
    return score_radii(np.sqrt(groups.errors / groups.masses), groups.masses)


def outlier_limit(partition: Partition) -> float:
    """The score, distance over radius, that ordinary rows stay under.

    The power 2/3 makes a Gaussian cluster's scores normal in any dimension (Wilson and Hilferty,
    1931). Their spread is read from the lower half, which outliers cannot touch.
    """
    # Points come in a scrambled order, so the first few thousand are a fair sample.
    some = slice(8192)
    squares = partition.residuals[some] + partition.points.errors[some] / partition.weights[some]
    roots = np.cbrt(squares / radii_of(partition.groups)[partition.labels[some]] ** 2)
    low, middle = (_quantile(roots, partition.weights[some], share) for share in (0.159, 0.5))
    return max(middle + _ROW_LIMIT * (middle - low), _ALIKE) ** 1.5


def without_noise(points: Groups, seeds: np.ndarray, k: int, search: Search) -> Partition:
    """A partition, with clusters to spare, of the points that are not noise.

    The spare clusters soak the noise up, and give themselves away by being wide or tiny.
    """
    size = min(k + k // 2 + 4, max(k, len(points) // (2 * _FEW_ROWS)))
    partition = search.anew().from_seeds(points, seeds, size)
    for _ in range(6):
        radii = radii_of(partition.groups)
        is_noise = _noise_clusters(partition, radii)
        reaches = np.where(is_noise, -1, (outlier_limit(partition) * radii) ** 2)
        kept = partition.residuals <= reaches[partition.labels]
        if kept.sum() < k or partition.weights[kept].sum() < points.masses.sum() / 2:
            break
        is_clean = partition.masses[is_noise].sum() <= 0.005 * partition.masses.sum()
        partition = Partition(partition.points[kept], partition.labels[kept])
        if is_clean:
            break
        partition = search.anew().settle(partition, size)
    return partition


def _noise_clusters(partition: Partition, radii: np.ndarray) -> np.ndarray:
    # A mean sits closer to its own few rows than it would to new ones.
    counts = np.bincount(partition.labels)
    logs = np.log(radii * np.sqrt((counts + 1) / np.maximum(counts - 1, 1)))
    usual = _quantile(logs, partition.masses, 0.5)
    spread = 1.48 * _quantile(np.abs(logs - usual), partition.masses, 0.5)
    wide = logs - usual > max(_CLUSTER_LIMIT * spread, np.log(_ALIKE))
    lone = counts < _FEW_ROWS
    return wide | (
        lone & (partition.masses < 0.1 * _quantile(partition.masses, partition.masses, 0.5))
    )


def _quantile(values: np.ndarray, weights: np.ndarray, share: float) -> float:
    return float(np.quantile(values, share, weights=weights, method="inverted_cdf"))
