"""Telling from parsed text whether its numbers were float32 before they were printed.

0.33333334 is not the float32 that it was printed from. Restoring that float32 lets a text file give
the same clusters as the array behind it.
"""

from collections.abc import Iterable

import numpy as np

# float32 restores any 6 digits, and any float32 is restored by 9.
_DIGITS = range(6, 10)
_STRIDE = 2**15


def evidence(values: np.ndarray) -> bool | None:
    """False if a value has digits that float32 would lose, True if float32 explains some long
    values and loses nothing, None if all are too short to tell.
    """
    flat, verdict = values.ravel("K"), None
    for start in range(0, len(flat), _STRIDE):
        digits = _digits_kept(flat[start : start + _STRIDE])
        if not digits.all():
            return False
        verdict = verdict or bool((digits > 7).any()) or None
    return verdict


def float_type(verdicts: Iterable[bool | None]) -> type:
    """The dtype for a file, from the evidence of its pieces."""
    return np.float32 if set(verdicts) - {None} == {True} else np.float64


@np.errstate(all="ignore")
def _digits_kept(values: np.ndarray) -> np.ndarray:
    """The fewest digits at which each value's float32 prints as that value; 0 if there are none."""
    values = values[np.isfinite(values) & (values != 0)]
    narrow = values.astype(np.float32)
    unit = 10.0 ** -np.floor(np.log10(np.abs(values)))
    leading, error = values * unit, np.abs(values - narrow) * unit
    kept = np.where(error == 0, _DIGITS.stop, 0)
    for digits in reversed(_DIGITS):
        shifted = leading * (scale := 10.0 ** (digits - 1))
        kept[(np.abs(shifted - np.rint(shifted)) < 1e-5) & (error * scale < 0.50001)] = digits
    return kept
