"""Signals as users give them: dense, sparse, or as (index, value) pairs."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy import sparse


def dense(block: Any) -> np.ndarray:
    return block.toarray() if sparse.issparse(block) else block


def require_finite(block: Any, start: int) -> None:
    """`start` is the number of the block's first row."""
    if not np.isfinite(block.data if sparse.issparse(block) else block).all():
        with np.errstate(invalid="ignore"):
            invalid = np.isnan((block * 0).sum(axis=1))
        raise ValueError(f"row {start + invalid.argmax()} holds NaN or inf")


def dense_signal(signal: Any, n_features: int) -> np.ndarray:
    """Values that share an index add up, as they do in SciPy."""
    if hasattr(signal, "toarray"):
        signal = signal.toarray().ravel()
    elif isinstance(signal, Mapping):
        signal = list(signal.items())
    elif isinstance(signal, Iterator):
        signal = list(signal)
    values = np.asarray(signal)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"signal must hold real numbers, not {values.dtype}")
    if values.shape == (n_features,):
        return values
    if values.size and values.shape[1:] != (2,):
        raise ValueError(
            f"signal has shape {values.shape}: give {n_features} values, or (index, value) pairs"
        )
    indices, values = values.reshape(-1, 2).T
    valid = (indices >= 0) & (indices < n_features) & (indices == np.floor(indices))
    if not valid.all():
        raise ValueError(
            f"signal has the index {indices[valid.argmin()]:g}, which is not a whole number "
            f"from 0 to {n_features - 1}"
        )
    return np.bincount(indices.astype(np.intp), values, n_features).astype(np.float64)
