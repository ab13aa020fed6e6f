"""Where the centres lie: on a flat map, and next to one another."""

import numpy as np
from scipy.sparse.linalg import svds

from rpdask.nearest.neighbours import nearest_neighbours


def principal_plane(centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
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
    # About the median, since one far centre would drag the mean away and cost the rest precision.
    centred = centers.astype(np.float64) - np.median(centers, axis=0)
    found = nearest_neighbours(centred, min(count + 1, len(centers)))[:, 1:]
    distances = np.linalg.norm(centred[:, None] - centred[found], axis=2)
    order = np.argsort(distances, kind="stable")
    return np.take_along_axis(found, order, 1), np.take_along_axis(distances, order, 1)
