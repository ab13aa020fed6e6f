"""How good a clustering is, worked out without trusting the tool that made it."""

import numpy as np
from sklearn.metrics import pairwise_distances_argmin

_BLOCK_ROWS = 4096
_CHECKED_ROWS = 2000


def errors(rows: np.ndarray, centers: np.ndarray, labels: np.ndarray) -> np.ndarray:
    blocks = (slice(start, start + _BLOCK_ROWS) for start in range(0, len(rows), _BLOCK_ROWS))
    return np.concatenate([np.square(rows[b] - centers[labels[b]]).sum(axis=1) for b in blocks])


def mean_squared_error(rows: np.ndarray, centers: np.ndarray, labels: np.ndarray) -> float:
    """The mean squared distance to the nearest centre, in float64.

    A full search can take longer than the fit, so it runs only if a sample shows that the labels
    are not the nearest. Trusting the labels can only overstate the error.
    """
    centers = centers.astype(np.float64)
    own = errors(rows, centers, labels)
    checked = slice(None, None, max(1, len(rows) // _CHECKED_ROWS))
    least = errors(rows[checked], centers, pairwise_distances_argmin(rows[checked], centers))
    if not np.allclose(own[checked], least, rtol=1e-4):
        own = errors(rows, centers, pairwise_distances_argmin(rows, centers))
    return float(own.mean())


def missed(true_centers: np.ndarray, centers: np.ndarray) -> int:
    """The number of true clusters to which no found centre is nearest."""
    return len(true_centers) - len(np.unique(pairwise_distances_argmin(centers, true_centers)))
