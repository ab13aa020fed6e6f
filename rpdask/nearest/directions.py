"""The directions in which points differ most."""

import numpy as np

from rpdask.graphs.executor import each
from rpdask.kernels.memory import slices
from rpdask.nearest.scaling import squared_lengths
from rpdask.nearest.sparse import USUAL_ROWS

# Points are cut by size alone, so that the number of threads changes no sum.
_PIECE_VALUES = 2**19
# Up to so many columns for each direction, the scatter matrix costs less than the steps it serves.
_SCATTER_PAYS = 8
# This much of the last basis fills the directions in which the points do not vary.
_TRACE = 1e-6


def principal_directions(
    points: np.ndarray, count: int, rng: np.random.Generator, steps: int = 2
) -> np.ndarray:
    """Orthonormal rows, strongest first, by subspace iteration (Halko, Martinsson, Tropp, 2011)."""
    (n, width), norms = points.shape, squared_lengths(points)
    usual = np.quantile(norms, USUAL_ROWS) or 1
    factors = np.sqrt(usual / np.maximum(norms, usual))
    mean = factors @ points / n

    def centred(part: slice) -> np.ndarray:
        piece = points[part] * factors[part, None]
        piece -= mean
        return piece

    step = max(_PIECE_VALUES // width, 2 * count)
    pieces = each(centred, slices(n, step))
    is_narrow = width <= min(_SCATTER_PAYS * count, n)
    scatter = sum(each(lambda piece: piece.T @ piece, pieces)) if is_narrow else None

    def spread(basis: np.ndarray, inside: bool = False) -> np.ndarray:
        def of_piece(piece: np.ndarray) -> np.ndarray:
            sketches = piece @ basis
            return (sketches if inside else piece).T @ sketches

        if scatter is None:
            return np.sum(each(of_piece, pieces), axis=0)
        return basis.T @ scatter @ basis if inside else scatter @ basis

    basis = rng.standard_normal((width, count), np.float32)
    for _ in range(steps):
        wider = spread(basis)
        basis = np.linalg.qr(wider + basis * (_TRACE * np.abs(wider).max() or 1))[0]
    rotation = np.linalg.eigh(spread(basis, inside=True))[1][:, ::-1]
    return np.ascontiguousarray((basis @ rotation).T)
