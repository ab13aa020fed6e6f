"""For each of some points, the others that lie nearest."""

import numpy as np

from rpdask.graphs.executor import over
from rpdask.kernels.distances import CANCELLATION, NARROW, pairwise
from rpdask.nearest.ranking import members_of, two_nearest
from rpdask.nearest.scaling import squared_lengths

# A centre looks for its neighbours among this many others.
_SHORTLIST = 1024
_CELL = 64


def nearest_neighbours(means: np.ndarray, count: int) -> np.ndarray:
    """For each mean, itself and then `count - 1` near others, in no order.

    They are the nearest up to 2048 means. Past that, a cell of means shares one shortlist.
    """
    total, everyone = len(means), np.arange(len(means))
    if count >= total:
        return (np.add.outer(everyone, everyone) % total).astype(np.int32)
    points = means.astype(np.float32)
    is_exact = total <= 2 * _SHORTLIST
    order, bounds = everyone, np.append(everyone[:: 4 * _CELL], total)
    if not is_exact:
        order, edges = members_of(two_nearest(points, points[::_CELL]).ids[:, 0])
        bounds = np.union1d(edges, bounds)
        cells = np.array([points[own].mean(axis=0) for own in np.split(order, bounds[1:-1])])
        reaches = np.empty((len(cells), total), np.float32)

        def reach(part: slice) -> None:
            reaches[:, part] = pairwise(points[part], cells, True)

        over(total, len(cells) * points.size, reach)
    norms, neighbours = squared_lengths(points), np.empty((total, count), np.int32)

    def fill(part: slice) -> None:
        for cell in range(part.start, part.stop):
            own, shortlist = order[bounds[cell] : bounds[cell + 1]], everyone
            if not is_exact:
                is_near = reaches[cell] <= np.partition(reaches[cell], _SHORTLIST)[_SHORTLIST]
                is_near[own] = True
                shortlist = np.flatnonzero(is_near)
            neighbours[own, 0] = own
            neighbours[own, 1:] = _nearest_others(points, norms, own, shortlist, count - 1)

    over(len(bounds) - 1, min(total, _SHORTLIST) * points.size, fill)
    return neighbours


def _nearest_others(
    points: np.ndarray, norms: np.ndarray, own: np.ndarray, shortlist: np.ndarray, count: int
) -> np.ndarray:
    """For each of `own`, the `count` others on the sorted shortlist that are nearest."""
    listed, places = points[shortlist], np.arange(len(shortlist), dtype=np.int32)
    for direct in (points.shape[1] <= NARROW, True):
        distances = pairwise(listed, points[own], direct)
        if not direct:
            distances *= -2
            distances += norms[shortlist]
            distances += norms[own, None]
        distances[np.arange(len(own)), np.searchsorted(shortlist, own)] = np.inf
        # With its place in its last bits, a distance needs no argpartition, which is far slower.
        keys, mask = distances.view(np.int32), 2 ** len(places).bit_length() - 1
        keys &= ~mask
        keys |= places
        keys.partition(count - 1)
        if direct or (distances[:, count - 1] >= CANCELLATION * norms[own]).all():
            break
    return shortlist[keys[:, :count] & mask]
