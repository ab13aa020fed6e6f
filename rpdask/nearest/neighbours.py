"""For each of some points, the others that lie nearest."""

from functools import partial

import numpy as np

from rpdask.graphs.executor import over
from rpdask.kernels.distances import CANCELLATION, NARROW, pairwise
from rpdask.kernels.memory import slices
from rpdask.kernels.nearest.probing import Effort
from rpdask.nearest.index import Index, grouping_pays
from rpdask.nearest.scaling import Scaler, squared_lengths

# Points whose distances to all others are held at a time.
_COMPARED = 256
# Points that search the groups at a time.
_SEARCHING = 4096
# Enough for nearly all neighbours where points form clumps, and bounded where they do not.
_EFFORT = Effort(caution=0.8, most_visits=16)


def nearest_neighbours(means: np.ndarray, count: int) -> np.ndarray:
    """For each mean, itself and then `count - 1` near others, in no order: int32 (means, count).

    They are the nearest below 4096 means. From there on, each looks in nearby groups only.
    """
    total, everyone = len(means), np.arange(len(means))
    if count >= total:
        return (np.add.outer(everyone, everyone) % total).astype(np.int32)
    neighbours = np.empty((total, count), np.int32)
    neighbours[:, 0] = everyone
    if grouping_pays(*means.shape):
        index = Index(Scaler.around(means).float32(means)[0])
        pieces = [index.order[part] for part in slices(total, _SEARCHING)]
        find = partial(_among_groups, index, count)
    else:
        points = means.astype(np.float32)
        pieces = [everyone[part] for part in slices(total, _COMPARED)]
        find = partial(_among_all, points, squared_lengths(points), count)

    def fill(part: slice) -> None:
        for own in pieces[part]:
            neighbours[own, 1:] = find(own)

    over(len(pieces), total * means.size, fill)
    return neighbours


def _among_groups(index: Index, count: int, own: np.ndarray) -> np.ndarray:
    ids = index.nearest(index.centres[own], count, _EFFORT).ids
    # Equal points can push a point out of its own list, and then the last one makes way.
    return np.where(np.cumsum(ids == own[:, None], axis=1)[:, :-1], ids[:, 1:], ids[:, :-1])


def _among_all(points: np.ndarray, norms: np.ndarray, count: int, own: np.ndarray) -> np.ndarray:
    for direct in (points.shape[1] <= NARROW, True):
        distances = pairwise(points, points, direct, own)
        if not direct:
            distances *= -2
            distances += norms
            distances += norms[own, None]
        distances[np.arange(len(own)), own] = np.inf
        # With its place in its last bits, a distance needs no argpartition, which is far slower.
        keys, mask = distances.view(np.int32), 2 ** len(points).bit_length() - 1
        keys &= ~mask
        keys |= np.arange(len(points), dtype=np.int32)
        keys.partition(count - 2)
        if direct or (distances[:, count - 2] >= CANCELLATION * norms[own]).all():
            break
    return keys[:, : count - 1] & mask
