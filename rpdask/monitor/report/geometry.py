"""Where the centres lie: on a flat map, and next to one another."""

from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import svds

from rpdask.graphs.executor import threads
from rpdask.kernels.memory import slices
from rpdask.nearest.neighbours import nearest_neighbours

NEAREST = 3
# A wide cluster may overlap one that is not among its nearest. Fewer are tried past a large k.
_CANDIDATES, _ALL_CANDIDATES = (8, 64), 2**22
_TILE_VALUES = 2**20
# Below this many rows or columns, a full decomposition is the quicker.
_FEW = 50


class Neighbours(NamedTuple):
    # (k, NEAREST), nearest first.
    nearest: np.ndarray
    distances: np.ndarray
    # The least distance to another centre over the sum of the two spreads, and that other centre.
    gaps: np.ndarray
    closest: np.ndarray


def principal_plane(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Places on the points' two principal axes, and each axis's share of their variance."""
    centred = points - points.mean(axis=0, dtype=np.float64)
    scale = np.abs(centred).max()
    if not scale:
        return np.zeros((len(points), 2)), np.zeros(2)
    centred /= scale
    if min(centred.shape) > _FEW:
        axes = svds(centred, 2, v0=np.random.default_rng(0).normal(size=min(centred.shape)))[2]
    else:
        axes = np.linalg.svd(centred, full_matrices=False)[2][:2]
    places = np.pad(centred @ axes.T, ((0, 0), (0, 2 - len(axes))))
    shares = np.square(places).sum(axis=0) / np.square(centred).sum()
    order = np.argsort(-shares, kind="stable")
    return scale * places[:, order], shares[order]


def neighbours(centers: np.ndarray, spreads: np.ndarray) -> Neighbours:
    """A gap is infinite where neither cluster has a spread, or where one has no rows (NaN)."""
    k, width = centers.shape
    count = min(k - 1, np.clip(_ALL_CANDIDATES // k, *_CANDIDATES))
    if not count:
        return Neighbours(np.empty((1, 0), int), np.empty((1, 0)), np.full(1, np.inf), np.zeros(1))
    # About the median, since one far centre would drag the mean away and cost the rest precision.
    centred = centers - np.median(centers[:: 1 + k // 1024], axis=0)
    centred /= (scale := float(np.abs(centred).max()) or 1.0)
    with threads():
        others = nearest_neighbours(centred, count + 1)[:, 1:]
    distances = np.empty(others.shape)
    for part in slices(k, max(1, _TILE_VALUES // (count * width))):
        apart = centred[others[part]] - centred[part, None]
        distances[part] = np.sqrt(np.einsum("ijk,ijk->ij", apart, apart, dtype=np.float64))
    distances *= scale
    order = np.argsort(distances, kind="stable")[:, :NEAREST]
    nearest, least = (np.take_along_axis(values, order, 1) for values in (others, distances))
    return Neighbours(nearest, least, *_least_gaps(others, distances, spreads))


def _least_gaps(
    others: np.ndarray, distances: np.ndarray, spreads: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A pair counts for both its members, whichever of them found it."""
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = distances / (spreads[:, None] + spreads[others])
    ratios[np.isnan(ratios)] = np.inf
    own, best = np.arange(len(others)), ratios.argmin(axis=1)
    gaps, closest = ratios[own, best], others[own, best]
    finders, ranks = np.nonzero(ratios < gaps[others])
    found, less = others[finders, ranks], ratios[finders, ranks]
    np.minimum.at(gaps, found, less)
    closest[found[less == gaps[found]]] = finders[less == gaps[found]]
    return gaps, closest
