"""Buckets: project a row, decode it to the nearest lattice point, and count."""

from dataclasses import dataclass

import numpy as np

from rpdask.kernels.lattices import DIMENSIONS, bucket_codes
from rpdask.nearest.tiles import Tile

# Projections are drawn inside this many principal directions, where the clusters differ.
_DIRECTIONS = 32
# Two rows should share a bucket with probability COLLISIONS / k.
_COLLISIONS = 0.1
_SLOTS_PER_CLUSTER = 256


@dataclass(frozen=True)
class Hasher:
    """Under projection p, a row's cell is the lattice point nearest matrices[p] @ row + offsets[p].

    Cells fold into `slots` buckets a projection, so a count is exact and its size is bounded.
    """

    lattice: str
    matrices: np.ndarray
    offsets: np.ndarray
    slots: int

    @property
    def buckets(self) -> int:
        return len(self.matrices) * self.slots

    def codes(self, tile: Tile) -> np.ndarray:
        """Each row's bucket under each projection. No two projections share a bucket."""
        count, dimension, width = self.matrices.shape
        projected = tile.project(self.matrices.reshape(-1, width)).reshape(count, dimension, -1)
        codes = np.empty((len(tile.norms), count), np.int64)
        for p in range(count):
            cells = bucket_codes(projected[p] + self.offsets[p, :, None], self.lattice)
            codes[:, p] = ((cells >> 32) * self.slots >> 32).view(np.int64) + p * self.slots
        return codes


def draw_hasher(
    points: np.ndarray,
    directions: np.ndarray,
    lattice: str,
    count: int,
    k: int,
    most: int | None,
    seed: int,
) -> Hasher:
    """Random projections, scaled on the distinct pilot `points` to suit k clusters."""
    rng = np.random.default_rng([seed, 1])
    directions = directions[:_DIRECTIONS]
    dimension = DIMENSIONS[lattice]
    matrices = (rng.standard_normal((count, dimension, len(directions))) @ directions).astype(
        np.float32
    )
    offsets = rng.uniform(0, 8, (count, dimension)).astype(np.float32)
    points = points[:: -(-len(points) // 2048)]
    for matrix, offset in zip(matrices, offsets, strict=True):
        matrix *= _zoom(matrix @ points.T, offset, lattice, _COLLISIONS / k)
    slots = _SLOTS_PER_CLUSTER * k
    return Hasher(lattice, matrices, offsets, min(slots, most or slots))


def _zoom(projected: np.ndarray, offset: np.ndarray, lattice: str, wanted: float) -> float:
    """Bisect for the factor at which two points share a cell with the `wanted` probability."""
    count = projected.shape[1]
    unit = 1 / (float(np.median(np.abs(projected))) or 1)
    low, high = -4.0, 12.0
    for _ in range(7):
        middle = (low + high) / 2
        cells = bucket_codes(projected * (unit * 2**middle) + offset[:, None], lattice)
        sizes = np.unique(cells, return_counts=True)[1]
        too_coarse = sizes @ (sizes - 1) > wanted * count * (count - 1)
        low, high = (middle, high) if too_coarse else (low, middle)
    return unit * 2**low


@dataclass(frozen=True)
class Counts:
    """The weight in each bucket that holds any."""

    buckets: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, table: np.ndarray) -> "Counts":
        used = np.flatnonzero(table)
        return cls(used, table[used])

    @classmethod
    def merge(cls, parts: list["Counts"]) -> "Counts":
        buckets, weights = zip(*((part.buckets, part.weights) for part in parts), strict=True)
        return cls.of(np.bincount(np.concatenate(buckets), np.concatenate(weights)))

    def heaviest(self, count: int) -> "Counts":
        top = np.argsort(-self.weights, kind="stable")[:count]
        return Counts(self.buckets[top], self.weights[top])
