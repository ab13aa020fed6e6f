"""Kernels that pass points through a decoder, a batch at a time."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from rpdask.kernels.jit import VECTOR, kernel
from rpdask.kernels.lattices.barnes_wall import nearest_bw16, nearest_bw32, nearest_e8
from rpdask.kernels.lattices.cosets import Point
from rpdask.kernels.lattices.lanes import BUILDER, FLOAT64, Table, loop
from rpdask.kernels.lattices.leech import nearest_leech


class Lattice(NamedTuple):
    dimension: int
    volume: float  # of a cell, at the scale on which `nearest` works
    nearest: Callable[[Point], Point]

    @property
    def scale(self) -> float:
        return self.volume ** (1 / self.dimension)


LATTICES = {
    "e8": Lattice(8, 1, nearest_e8),
    "bw16": Lattice(16, 2**-4, nearest_bw16),
    "leech": Lattice(24, 2**-12, nearest_leech),
    "bw32": Lattice(32, 1, nearest_bw32),
}

# Not far beyond this, float64 cannot hold the sum of a lattice point's coordinates.
LARGEST = 1e14

# A multiple of every vector width. Unsigned indices below spare numba its test for negative ones.
_BATCH = 32
# Adding this leaves a multiple of 1/4 as an integer in the last bits, and only one kind of zero.
_TO_INTEGER = 1.5 * 2.0**50
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_HALF_WORD = np.uint64(32)

# numba supplies an intrinsic's first argument, which its type hints do not say.
_intrinsic: Any = intrinsic(prefer_literal=True)


@_intrinsic
def _snap(_: Any, name: Any, batch: Any) -> Any:
    """Replace each column of a (dimension, _BATCH) float64 array by its nearest lattice point."""
    lattice = LATTICES[name.literal_value]

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        BUILDER.set(builder)
        address = context.make_array(batch)(context, builder, arguments[1]).data
        rows = Table.over(address, FLOAT64, lattice.dimension, _BATCH // VECTOR)
        for group in loop(_BATCH // VECTOR):
            for row, x in zip(rows, lattice.nearest([row[group] for row in rows]), strict=True):
                row[group] = x

    return types.none(name, batch), emit


@cache
def decoding_kernel(name: str) -> Any:
    """Each lattice has kernels of its own, so that only the one in use is compiled."""
    dimension, scale = LATTICES[name].dimension, LATTICES[name].scale

    def decode_rows(points: np.ndarray, nearest: np.ndarray, batch: np.ndarray) -> bool:
        """Fill float64 `nearest` from `points`, both (n, dimension). False if out of range."""
        in_range = True
        for start in range(0, len(points), _BATCH):
            count = min(_BATCH, len(points) - start)
            for point in range(count):
                for i in range(dimension):
                    value = points[np.uint64(start + point), i]
                    in_range &= abs(value) <= LARGEST
                    batch[i, point] = value * scale
            _snap(name, batch)
            for point in range(count):
                for i in range(dimension):
                    nearest[np.uint64(start + point), i] = batch[i, point] * (1 / scale)
        return in_range

    return kernel(decode_rows)


@cache
def hashing_kernel(name: str) -> Any:
    dimension, scale = LATTICES[name].dimension, LATTICES[name].scale

    def hash_columns(points: np.ndarray, codes: np.ndarray, batch: np.ndarray) -> None:
        """Fill `codes`, uint64 (n,), from float (dimension, n) `points`."""
        for start in range(0, len(codes), _BATCH):
            count = min(_BATCH, len(codes) - start)
            for i in range(dimension):
                for point in range(count):
                    batch[i, point] = points[i, np.uint64(start + point)] * scale
            _snap(name, batch)
            for point in range(count):
                code = _MULTIPLIER
                for i in range(dimension):
                    code += np.float64(batch[i, point] + _TO_INTEGER).view(np.uint64)
                    code = (code ^ code >> _HALF_WORD) * _MULTIPLIER
                code = (code ^ code >> _HALF_WORD) * _MULTIPLIER
                codes[np.uint64(start + point)] = code ^ code >> _HALF_WORD

    return kernel(hash_columns)


def empty_batch(name: str) -> np.ndarray:
    return np.zeros((LATTICES[name].dimension, _BATCH))
