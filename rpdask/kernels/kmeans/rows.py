"""Loops over rows that must not lose precision.

`rows` (n, d) and `centres` (k, d) are float32 or float64, and `labels` int32 (n,). Weights, sums
and distances are float64.
"""

import numpy as np

from rpdask.kernels.jit import helper, kernel

# Squares of standardised values must stay finite in float32, summed over any width.
LIMIT = 1e15
_TINY = 2.0**-600
# Float32 rounding and underflow cannot swap two squared distances that are this far apart.
_CLEAR_FACTOR, _CLEAR_GAP = 1.0001, 1e-30
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@helper
def squared_distance(rows: np.ndarray, i: int, others: np.ndarray, j: int) -> float:
    total = 0.0
    for column in range(rows.shape[1]):
        gap = np.float64(rows[i, column]) - others[j, column]
        total += gap * gap
    return total


@kernel
def standardize(
    rows: np.ndarray, origin: np.ndarray, scale: float, out: np.ndarray, norms: np.ndarray
) -> None:
    """Write (rows - origin) * scale as float32, and each row's squared length.

    `origin`, (d,), and `scale` have the rows' dtype. `out` and `norms` are float32 (n, d) and (n,).
    A row with NaN or inf becomes zeros of length NaN.
    """
    for i in range(len(rows)):
        norm = np.float32(0)
        for column in range(rows.shape[1]):
            value = np.float32((rows[i, column] - origin[column]) * scale)
            out[i, column] = value
            norm += value * value
        if not norm < LIMIT**2:
            norm = _tame(rows, i, out)
        norms[i] = norm


@helper
def _tame(rows: np.ndarray, i: int, out: np.ndarray) -> np.float32:
    valid = True
    for column in range(rows.shape[1]):
        valid &= np.isfinite(rows[i, column])
    limit = LIMIT / np.sqrt(rows.shape[1])
    norm = np.float32(0 if valid else np.nan)
    for column in range(rows.shape[1]):
        out[i, column] = min(max(out[i, column], -limit), limit) if valid else 0
        norm += out[i, column] ** 2
    return norm


@kernel
def normalize(rows: np.ndarray, out: np.ndarray) -> None:
    """Write the rows at length 1 to `out`, of their shape and type. A row of zeros becomes NaN."""
    for i in range(len(rows)):
        total = 0.0
        for column in range(rows.shape[1]):
            total += np.float64(rows[i, column]) ** 2
        unit = 1.0
        if not _TINY < total < 1 / _TINY:  # The squares may have left float64's range.
            unit, total = _TINY if total > 1 else 1 / _TINY, 0.0
            for column in range(rows.shape[1]):
                out[i, column] = rows[i, column] * unit
            for column in range(rows.shape[1]):
                total += np.float64(out[i, column]) ** 2
        factor = unit / np.sqrt(total)
        for column in range(rows.shape[1]):
            out[i, column] = rows[i, column] * factor


@kernel
def add_rows(rows: np.ndarray, labels: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> None:
    """Add each row of non-zero weight to the row of `sums`, (k, d), that its label names."""
    for i in range(len(rows)):
        label, weight = np.uintp(labels[i]), weights[i]
        if weight:
            for column in range(rows.shape[1]):
                sums[label, column] += weight * rows[i, column]


@kernel
def measure(rows: np.ndarray, centres: np.ndarray, labels: np.ndarray, out: np.ndarray) -> None:
    """Write each row's squared distance to the centre of its label."""
    for i in range(len(rows)):
        out[i] = squared_distance(rows, i, centres, np.uintp(labels[i]))


@kernel
def hash_rows(rows: np.ndarray, out: np.ndarray) -> None:
    """A uint64 digest of each row's values, the same whether float32 or float64 holds them."""
    for i in range(len(rows)):
        digest = np.uint64(0)
        for column in range(rows.shape[1]):
            bits = np.float64(rows[i, column] + 0.0).view(np.uint64)
            bits = (bits ^ bits >> np.uint64(32)) + np.uint64(column) * _GOLDEN
            digest += bits * (bits >> np.uint64(29) | np.uint64(1))
        out[i] = (digest ^ digest >> np.uint64(32)) * _GOLDEN


@kernel
def label_few(rows: np.ndarray, centres: np.ndarray, labels: np.ndarray) -> bool:
    """Nearest centres with no preparation. False if a row is invalid or a choice is close."""
    for i in range(len(rows)):
        best = second = np.inf
        for j in range(len(centres)):
            total = rows.dtype.type(0)
            for column in range(rows.shape[1]):
                gap = rows[i, column] - centres[j, column]
                total += gap * gap
            if total < best:
                best, second, labels[i] = total, best, j
            elif total < second:
                second = total
        if not best * _CLEAR_FACTOR + _CLEAR_GAP < second < np.inf:
            return False
    return True
