"""The two nearest centres of float32 points, among all centres or among a few."""

from typing import NamedTuple

import numpy as np

from rpdask.clustering.frame import squared_lengths
from rpdask.clustering.threads import ONE_THREAD, Threads
from rpdask.kernels.distances import nearest_two, pairwise
from rpdask.kernels.jit import frozen

# A centre looks for its neighbours among this many others.
_SHORTLIST = 1024
_CELL = 64


class Nearest(NamedTuple):
    """A row a point: nearest first, then second nearest. Distances are squared."""

    ids: np.ndarray
    distances: np.ndarray

    @classmethod
    def empty(cls, count: int) -> "Nearest":
        return cls(np.empty((count, 2), np.int32), np.empty((count, 2), np.float32))


def two_nearest(
    points: np.ndarray,
    centres: np.ndarray,
    threads: Threads = ONE_THREAD,
    norms: np.ndarray | None = None,
) -> Nearest:
    found, order = Nearest.empty(len(points)), np.arange(len(points))
    centres = np.ascontiguousarray(centres, np.float32)
    norms = squared_lengths(centres) if norms is None else norms
    everyone = np.arange(len(centres), dtype=np.int32)[None]

    def search(part: slice) -> None:
        bounds = np.array([part.start, part.stop])
        nearest_two(frozen(points), order, bounds, centres, norms, everyone, *found)

    threads.over(len(points), len(points) * centres.size, search)
    return found


def two_nearest_nearby(
    points: np.ndarray,
    members: tuple[np.ndarray, np.ndarray],
    centres: np.ndarray,
    neighbours: np.ndarray,
    threads: Threads,
) -> Nearest:
    """The members of centre g choose among neighbours[g]."""
    found, (order, bounds) = Nearest.empty(len(points)), members
    centres = centres.astype(np.float32)
    norms = squared_lengths(centres)

    def search(part: slice) -> None:
        edges = bounds[part.start : part.stop + 1]
        nearest_two(frozen(points), order, edges, centres, norms, neighbours[part], *found)

    threads.over(len(centres), points.size * neighbours.shape[1], search)
    return found


def members_of(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`order` and `bounds`, such that order[bounds[g]:bounds[g + 1]] are the points labelled g."""
    sizes = np.bincount(labels)
    # NumPy sorts 16-bit keys in linear time.
    order = np.argsort(labels.astype(np.min_scalar_type(len(sizes))), kind="stable")
    return order, np.concatenate([[0], np.cumsum(sizes)])


def nearest_neighbours(means: np.ndarray, count: int, threads: Threads) -> np.ndarray:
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
        order, edges = members_of(two_nearest(points, points[::_CELL], threads).ids[:, 0])
        bounds = np.union1d(edges, bounds)
        cells = np.array([points[own].mean(axis=0) for own in np.split(order, bounds[1:-1])])
        reaches = pairwise(points, cells, True)
    neighbours = np.empty((total, count), np.int32)

    def fill(part: slice) -> None:
        for cell in range(part.start, part.stop):
            own, shortlist = order[bounds[cell] : bounds[cell + 1]], everyone
            if not is_exact:
                shortlist = np.union1d(own, np.argpartition(reaches[cell], _SHORTLIST)[:_SHORTLIST])
            distances = pairwise(points[shortlist], points[own], True)
            distances[np.arange(len(own)), np.searchsorted(shortlist, own)] = np.inf
            neighbours[own, 0] = own
            neighbours[own, 1:] = shortlist[np.argpartition(distances, count - 2)[:, : count - 1]]

    threads.over(len(bounds) - 1, min(total, _SHORTLIST) * points.size, fill)
    return neighbours
