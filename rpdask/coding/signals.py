"""Signals as users give them: dense, sparse, or as (index, value) pairs."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from rpdask.coding.codes import code_dtype
from rpdask.coding.settings import CodingSettings
from rpdask.nearest.sparse import dense

_STRICT = CodingSettings()
# Past this, float64 cannot hold a sum of squares. Rasters mark nodata with -1.8e308.
LARGEST = np.float64(1e150)
# Under this, squares lose their digits and then vanish.
SMALLEST = np.float64(1e-150)


def is_ordinary(values: np.ndarray) -> bool:
    """Whether all are finite and within LARGEST, at the cost of no copy."""
    return bool(values.min(initial=0) >= -LARGEST and values.max(initial=0) <= LARGEST)


def invalid_rows(block: Any, start: int = 0, settings: CodingSettings = _STRICT) -> np.ndarray:
    """Mark the rows to skip, or refuse the first. The block starts at row `start` of the input."""
    values = block.data if sparse.issparse(block) else block
    if is_ordinary(values):
        return np.zeros(block.shape[0], bool)
    bad = abs(values) > LARGEST if settings.nan_is_missing else ~(abs(values) <= LARGEST)
    if sparse.issparse(block):
        invalid = np.diff(np.searchsorted(np.flatnonzero(bad), block.indptr)) > 0
    else:
        invalid = bad.any(axis=1)
    if settings.on_invalid == "raise" and invalid.any():
        raise ValueError(f"row {start + invalid.argmax()} holds NaN or inf, or a value past 1e150")
    return invalid


def masked(block: Any, seen: Any, nan_is_missing: bool) -> np.ndarray:
    """NaN in place of the values that are not seen. A NaN that is seen stays invalid, as inf."""
    values, seen = dense(block).astype(code_dtype(block.dtype)), dense(seen)
    if not nan_is_missing:
        values[np.isnan(values)] = np.inf
    return np.where(seen, values, np.nan)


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
