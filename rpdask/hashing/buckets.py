"""Buckets: project a row at random, and decode it to the nearest lattice point."""

from dataclasses import dataclass, replace

import numpy as np

from rpdask.kernels.distances import pairwise
from rpdask.kernels.kmeans.buckets import fold_cells
from rpdask.kernels.lattices import DIMENSIONS, bucket_codes
from rpdask.kernels.memory import slices
from rpdask.nearest.tiles import Tile

# Projections are drawn inside this many principal directions, where the clusters differ.
DIRECTIONS = 32
# Projected values that stay in a core's cache, and the fewest rows that repay a call.
_CACHED_VALUES, _LEAST_ROWS = 2**17, 256
# Points that set the size of a cell: their pairs show a probability of 10^-4 well enough.
_TRIAL_POINTS = 2048
# The size is sought in this range of powers of two, by so many bisections.
_OCTAVES, _BISECTIONS = (-4.0, 12.0), 8
# Offsets are drawn over several cells of any of the lattices.
_OFFSET_RANGE = 8


@dataclass(frozen=True)
class Hasher:
    """Under projection p, a row's cell is the lattice point nearest matrices[p] @ x + offsets[p].

    x is basis @ row, or the row itself where the basis is empty. Cells fold into `slots` buckets
    a projection, so a table of counts has a bounded size and adds up exactly.
    """

    lattice: str
    basis: np.ndarray
    matrices: np.ndarray
    offsets: np.ndarray
    slots: int

    @property
    def buckets(self) -> int:
        return len(self.matrices) * self.slots

    def codes(self, tile: Tile) -> np.ndarray:
        """Each row's bucket under each projection. No two projections share a bucket."""
        count, dimension, width = self.matrices.shape
        # By lattice axis first, so that one call decodes all projections side by side.
        matrix = self.matrices.transpose(1, 0, 2).reshape(-1, width)
        points = tile.sketch(self.basis) if len(self.basis) else None
        codes = np.empty((len(tile.norms), count), np.int32)
        for part in slices(len(codes), max(_CACHED_VALUES // len(matrix), _LEAST_ROWS)):
            if points is None:
                projected = tile.project(matrix, part)
            else:
                projected = pairwise(points[part], matrix, False)
            shifted = (projected + self.offsets.T.reshape(-1, 1)).reshape(dimension, -1)
            cells = bucket_codes(shifted, self.lattice).reshape(count, -1)
            fold_cells(cells, self.slots, codes[part])
        return codes

    @classmethod
    def draw(
        cls,
        tile: Tile,
        directions: np.ndarray,
        lattice: str,
        count: int,
        slots: int,
        collisions: float,
        rng: np.random.Generator,
    ) -> Hasher:
        """Projections under which two rows of `tile` share a cell with probability `collisions`."""
        dimension, directions = DIMENSIONS[lattice], directions[:DIRECTIONS]
        matrices = _orthogonal_projections(count, dimension, len(directions), rng)
        offsets = rng.uniform(0, _OFFSET_RANGE, (count, dimension)).astype(np.float32)
        some = np.arange(len(tile.norms))[:: -(-len(tile.norms) // _TRIAL_POINTS)]
        projected = matrices[0] @ tile.sketch(directions, some).T
        matrices *= _zoom(projected, offsets[0], lattice, collisions)
        hasher = cls(lattice, directions, matrices, offsets, slots)
        if count * dimension > DIRECTIONS:
            return hasher
        return replace(hasher, basis=directions[:0], matrices=matrices @ directions)


def _orthogonal_projections(
    count: int, dimension: int, width: int, rng: np.random.Generator
) -> np.ndarray:
    """Rows of random rotations. Those of one rotation see different parts of a row."""
    size = max(width, dimension)
    each = size // dimension
    rotations = np.linalg.qr(rng.standard_normal((-(-count // each), size, size)))[0]
    matrices = rotations[:, : each * dimension, :width].reshape(-1, dimension, width)
    return matrices[:count].astype(np.float32)


def _zoom(projected: np.ndarray, offset: np.ndarray, lattice: str, wanted: float) -> float:
    """Bisect for the factor at which two points share a cell with the `wanted` probability."""
    count = projected.shape[1]
    unit = 1 / (float(np.median(np.abs(projected))) or 1)
    low, high = _OCTAVES
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        cells = bucket_codes(projected * (unit * 2**middle) + offset[:, None], lattice)
        sizes = np.unique(cells, return_counts=True)[1]
        too_coarse = sizes @ (sizes - 1) > wanted * count * (count - 1)
        low, high = (middle, high) if too_coarse else (low, middle)
    return unit * 2**low
