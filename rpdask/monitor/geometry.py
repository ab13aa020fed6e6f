"""Where the centres lie: on a flat map, and next to one another."""

import numpy as np
from scipy.sparse.linalg import svds

_TILE_VALUES = 2**22


def flat_map(centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Places on the centres' two principal axes, and each axis's share of their variance."""
    centred = centers - centers.mean(axis=0, dtype=np.float64)
    if min(centred.shape) > 50:
        axes = svds(centred, 2, v0=np.random.default_rng(0).normal(size=min(centred.shape)))[2]
    else:
        axes = np.linalg.svd(centred, full_matrices=False)[2][:2]
    places = np.pad(centred @ axes.T, ((0, 0), (0, 2 - len(axes))))
    shares = np.square(places).sum(axis=0) / (np.square(centred).sum() or 1)
    order = np.argsort(-shares, kind="stable")
    return places[:, order], shares[order]


def neighbours(centers: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to `count` other centres for each, nearest first, and the distances to them."""
    k = len(centers)
    count = min(count, k - 1)
    # About the median, since one far centre would drag the mean away and cost the rest precision.
    centred = centers.astype(np.float64) - np.median(centers, axis=0)
    half_norms = np.square(centred).sum(axis=1) / 2
    found, distances = np.empty((k, count), int), np.empty((k, count))
    for tile in np.array_split(np.arange(k), min(k, 1 + k * k // _TILE_VALUES)):
        scores = half_norms - centred[tile] @ centred.T
        nearest = tile
        for rank in range(count):
            scores[np.arange(len(tile)), nearest] = np.inf
            nearest = found[tile, rank] = scores.argmin(axis=1)
            distances[tile, rank] = np.linalg.norm(centred[tile] - centred[nearest], axis=1)
    return found, distances
