"""The loop of dictionary learning: the update of the atoms."""

import math

import numpy as np

from rpdask.kernels.jit import kernel
from rpdask.kernels.lanes import advance, pointers, prefetch
from rpdask.kernels.memory import CACHE_LINE

# An atom's users lie far apart, so the first values of each are asked for some users ahead.
_AHEAD, _FETCHED = 6, 128


@kernel
def move_atoms(
    atoms: np.ndarray,
    codes: tuple[np.ndarray, np.ndarray, np.ndarray],
    residuals: np.ndarray,
    rates: np.ndarray,
    lowest: float,
    unit: bool,
) -> None:
    """One sweep of block coordinate descent, which keeps the residuals up to date.

    `atoms` (n_atoms, d), `residuals` (rows, d) and the values of the CSC arrays `codes` share one
    float type. An atom moves by its float64 rate times its gradient, then has its values raised
    to `lowest`, and its length set to 1 if `unit`.
    """
    values, rows, starts = codes
    (source,), d, last = pointers((residuals,)), atoms.shape[1], len(rows) - 1
    change, number = np.empty(d, atoms.dtype), atoms.dtype.type
    for index, atom in enumerate(atoms):
        users = range(starts[index], starts[index + 1])
        change[:] = 0
        for i in users:
            for j in range(0, min(d, _FETCHED), CACHE_LINE // 4):
                prefetch(source, rows[min(i + _AHEAD, last)] * d + j)
            # The rate comes first, since a code times a residual could leave float32's range.
            weight, residual = number(values[i] * rates[index]), advance(source, rows[i] * d)
            for j in range(d):
                change[j] += weight * residual[j]
        energy = 0.0
        for j in range(d):
            energy += max(atom[j] + change[j], lowest) ** 2
        if not (len(users) and 0 < energy < np.inf):
            continue
        scale = 1 / math.sqrt(energy) if unit else 1.0
        for j in range(d):
            moved = number(max(atom[j] + change[j], lowest) * scale)
            atom[j], change[j] = moved, moved - atom[j]
        for i in users:
            weight, residual = values[i], advance(source, rows[i] * d)
            for j in range(d):
                residual[j] -= weight * change[j]
