"""Rows rounded to bytes, as finely as 16-bit sums of their products allow."""

from typing import Any, NamedTuple

import numpy as np

from rpdask.kernels.jit import frozen, helper, kernel
from rpdask.kernels.lanes import (
    filled,
    largest,
    like,
    load,
    maximum,
    nearest_whole,
    pointers,
    store,
    total,
)
from rpdask.kernels.memory import padded
from rpdask.kernels.nearest.byte_lanes import SUMS_IN_HALVES

# The products of two rows this wide still fit 32 bits.
WIDEST = 2**16
# The products of this many columns go into two 16-bit sums, which take two columns each in turn.
RUN = 128
# The words whose products one sum can take on this processor.
RUN_WORDS = (RUN if SUMS_IN_HALVES else WIDEST) // 4
# Bytes lie within this of zero. With one side shifted by as much, two products fit 16 bits.
SHIFT = 90
SHIFTS = SHIFT * 0x01010101
# The columns of one sum are no longer than this, and so under the root of 2^15 once rounded.
_LONGEST = 176
# The length of a row's rounding error over its own, as it comes out for Gaussian values.
_USUAL_ERROR = 0.014
# A sum of squares below this may have underflowed.
_FLOOR = np.float32(1e-30)
# Columns that are rounded at a time.
_STEP = 16
_FIRST_SUM = np.tile(np.array([1, 1, 0, 0], np.float32), _STEP // 4)


class Rounded(NamedTuple):
    """Row i is about steps[i] times its bytes, of which `words` hold four each.

    The product of two rows is within the product of their `doubts` of what the bytes give.
    """

    # int32 (rows, padded width / 4). The others are float32 (rows,).
    words: np.ndarray
    steps: np.ndarray
    doubts: np.ndarray
    # Of the bytes, before any shift.
    sums: np.ndarray


def rounded(rows: np.ndarray, unsigned: bool, wholes: Any = 0, multiple: int = _STEP) -> Rounded:
    """Of float32 rows. Unsigned bytes have SHIFT added.

    Where the rows leave out columns, `wholes` bound their squared lengths with those.
    """
    values = np.empty((len(rows), padded(rows.shape[1], multiple)), np.int8)
    measures = np.full((3, len(rows)), wholes, np.float32)
    _round(frozen(rows), SHIFT * unsigned, _FIRST_SUM, values, measures)
    return Rounded(values.view(np.int32), *measures)


@kernel
def _round(
    rows: np.ndarray, shift: int, mask: np.ndarray, out: np.ndarray, measures: np.ndarray
) -> None:
    """Fill in int8 (rows, padded width) `out`. Float32 (3, rows) `measures` start as `wholes`."""
    (count, width), length = rows.shape, out.shape[1]
    spare = np.zeros(length, np.float32)
    source, first_sum, target = pointers((rows, mask, out))
    for i in range(count):
        (values,) = pointers((spare,))
        for column in range(width):
            values[column] = source[i * width + column]
        step, norm = _step_and_norm(values, length, load(first_sum, 0, _STEP))
        factor = np.float32(1) / step
        errors = sums = filled(values, 0.0, _STEP)
        for column in range(0, length, _STEP):
            scaled = load(values, column, _STEP) * factor
            whole = nearest_whole(scaled)
            errors, sums = errors + (scaled - whole) * (scaled - whole), sums + whole
            store(target, i * length + column, like(target, whole))
        for column in range(length):
            target[i * length + column] += shift
        # Cauchy and Schwarz on error * length + length * error + left out * left out. Any weight
        # gives a bound, and the usual ratio of error to length gives the closest.
        error, left_out = step * np.sqrt(total(errors)), max(measures[0, i] - norm * norm, 0)
        square = error * error / _USUAL_ERROR + (norm + error) ** 2 * _USUAL_ERROR + left_out
        measures[0, i], measures[1, i], measures[2, i] = step, np.sqrt(square + _FLOOR), total(sums)


@helper
def _step_and_norm(values: Any, length: int, first_sum: Any) -> tuple[np.float32, np.float32]:
    peaks = filled(values, 0.0, _STEP)
    longest = whole = np.float32(0)
    for run in range(0, length, RUN):
        sums = filled(values, 0.0, _STEP)
        for column in range(run, min(run + RUN, length), _STEP):
            squares = load(values, column, _STEP) * load(values, column, _STEP)
            peaks, sums = maximum(squares, peaks), sums + squares
        first, both = total(sums * first_sum), total(sums)
        longest, whole = max(longest, first, both - first), whole + both
    least = max(largest(peaks) / np.float32(SHIFT**2), longest / np.float32(_LONGEST**2))
    return np.sqrt(max(least, _FLOOR)), np.sqrt(whole)
