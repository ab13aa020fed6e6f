"""The directions in which points differ most."""

import numpy as np

from rpdask.clustering.frame import squared_lengths


def principal_directions(
    points: np.ndarray, count: int, rng: np.random.Generator, steps: int = 2
) -> np.ndarray:
    """Orthonormal rows, strongest first, by subspace iteration (Halko, Martinsson, Tropp, 2011)."""
    norms = squared_lengths(points)
    usual = np.quantile(norms, 0.99) or 1
    # Huge rows are pulled in, or they would own every direction.
    points = points * np.sqrt(usual / np.maximum(norms, usual))[:, None]
    points -= points.mean(axis=0)
    width = points.shape[1]
    scatter = points.T @ points if width <= min(8 * count, len(points)) else None

    def spread(basis: np.ndarray) -> np.ndarray:
        return points.T @ (points @ basis) if scatter is None else scatter @ basis

    basis = rng.standard_normal((width, count), np.float32)
    for _ in range(steps):
        wider = spread(basis)
        # A trace of the last basis fills the directions in which the points do not vary.
        basis = np.linalg.qr(wider + basis * (1e-6 * np.abs(wider).max() or 1))[0]
    rotation = np.linalg.eigh(basis.T @ spread(basis))[1][:, ::-1]
    return np.ascontiguousarray((basis @ rotation).T)
