"""Exact nearest points of the E8, Barnes-Wall and Leech lattices, scaled to cell volume 1."""

import numpy as np
from numpy.typing import ArrayLike

from rpdask.kernels.jit import frozen
from rpdask.kernels.lattices.batches import (
    LARGEST,
    LATTICES,
    decoding_kernel,
    empty_batch,
    hashing_kernel,
)

DIMENSIONS = {name: lattice.dimension for name, lattice in LATTICES.items()}


def decode(points: ArrayLike, lattice: str) -> np.ndarray:
    """The nearest points of a lattice whose cells have volume 1.

    Parameters
    ----------
    points : array-like of shape (n, dimension) or (dimension,)
        Real numbers, at most 1e14 in size.
    lattice : {"e8", "bw16", "leech", "bw32"}
        Their dimensions are 8, 16, 24 and 32.

    Returns
    -------
    ndarray of float64, of the shape of `points`
    """
    if not isinstance(lattice, str) or lattice not in DIMENSIONS:
        raise ValueError(f"lattice must be one of {', '.join(DIMENSIONS)}, not {lattice!r}")
    dimension = DIMENSIONS[lattice]
    if np.ma.is_masked(points):
        raise ValueError("points must have no masked values")
    points = np.asarray(points)
    if points.dtype.kind not in "biuf":
        raise ValueError(f"points must be real numbers, not {points.dtype}")
    if points.ndim not in (1, 2) or points.shape[-1] != dimension:
        shapes = f"(n, {dimension}) or ({dimension},)"
        raise ValueError(f"points must have shape {shapes} for {lattice}, not {points.shape}")
    dtype = np.float32 if points.dtype == np.float32 else np.float64
    rows = frozen(np.asarray(points, dtype, order="C").reshape(-1, dimension))
    nearest = np.empty(rows.shape)
    if not decoding_kernel(lattice)(rows, nearest, empty_batch(lattice)):
        raise ValueError(f"points must be finite and at most {LARGEST:g} in size")
    return nearest.reshape(points.shape)


def bucket_codes(points: np.ndarray, lattice: str) -> np.ndarray:
    """A 64-bit hash of the lattice point nearest to each column of a (dimension, n) array."""
    dimension = DIMENSIONS[lattice]
    if points.ndim != 2 or len(points) != dimension:
        raise ValueError(f"points must have shape ({dimension}, n), not {points.shape}")
    codes = np.empty(points.shape[1], np.uint64)
    hashing_kernel(lattice)(frozen(points), codes, empty_batch(lattice))
    return codes
