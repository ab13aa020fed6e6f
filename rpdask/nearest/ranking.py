"""The two nearest centres of float32 points, among all centres or among a few."""

from typing import Any, NamedTuple

import numpy as np

from rpdask.graphs.executor import over
from rpdask.kernels.distances import nearest_two
from rpdask.kernels.jit import frozen
from rpdask.nearest.scaling import squared_lengths


class Nearest(NamedTuple):
    """A row a point: nearest first, then second nearest. Distances are squared."""

    ids: np.ndarray
    distances: np.ndarray

    @classmethod
    def empty(cls, count: int) -> Nearest:
        return cls(np.empty((count, 2), np.int32), np.empty((count, 2), np.float32))


def two_nearest(points: np.ndarray, centres: np.ndarray, norms: Any = None) -> Nearest:
    found, order = Nearest.empty(len(points)), np.arange(len(points))
    centres = np.ascontiguousarray(centres, np.float32)
    norms = squared_lengths(centres) if norms is None else norms
    everyone = np.arange(len(centres), dtype=np.int32)[None]

    def search(part: slice) -> None:
        bounds = np.array([part.start, part.stop])
        nearest_two(frozen(points), order, bounds, centres, norms, everyone, *found)

    over(len(points), len(points) * centres.size, search)
    return found


def two_nearest_nearby(
    points: np.ndarray,
    members: tuple[np.ndarray, np.ndarray],
    centres: np.ndarray,
    neighbours: np.ndarray,
) -> Nearest:
    """The members of centre g choose among neighbours[g]."""
    found, (order, bounds) = Nearest.empty(len(points)), members
    centres = centres.astype(np.float32)
    norms = squared_lengths(centres)

    def search(part: slice) -> None:
        edges = bounds[part.start : part.stop + 1]
        nearest_two(frozen(points), order, edges, centres, norms, neighbours[part], *found)

    over(len(centres), points.size * neighbours.shape[1], search)
    return found


def members_of(labels: np.ndarray, count: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """`order` and `bounds`, such that order[bounds[g]:bounds[g + 1]] are the points labelled g."""
    sizes = np.bincount(labels, minlength=count)
    # NumPy sorts 16-bit keys in linear time.
    order = np.argsort(labels.astype(np.min_scalar_type(len(sizes))), kind="stable")
    return order, np.concatenate([[0], np.cumsum(sizes)])
