"""The loops of dictionary learning: sums over codes, and the update of the atoms."""

import math

import numpy as np

from rpdask.kernels.jit import kernel


@kernel
def add_moments(
    values: np.ndarray,
    indices: np.ndarray,
    starts: np.ndarray,
    signals: np.ndarray,
    moments: np.ndarray,
    targets: np.ndarray,
) -> None:
    """For CSR codes X: moments += X^T X, and targets += X^T signals."""
    for row in range(len(signals)):
        signal, used = signals[row], range(starts[row], starts[row + 1])
        for i in used:
            value, moment, target = values[i], moments[indices[i]], targets[indices[i]]
            for j in used:
                moment[indices[j]] += value * values[j]
            for j in range(len(signal)):
                target[j] += value * signal[j]


@kernel
def move_atoms(atoms: np.ndarray, moments: np.ndarray, pulls: np.ndarray) -> None:
    """Move each atom in turn to the best vector of length 1, given the others.

    `pulls` comes in as targets - moments @ atoms, and is overwritten.
    """
    for i in range(len(atoms)):
        atom, change = atoms[i], pulls[i]
        energy = 0.0
        for j in range(len(atom)):
            change[j] += moments[i, i] * atom[j]
            energy += change[j] ** 2
        if not energy > 0:
            continue
        scale = 1 / math.sqrt(energy)
        for j in range(len(atom)):
            moved = change[j] * scale
            atom[j], change[j] = moved, moved - atom[j]
        for later in range(i + 1, len(atoms)):
            pull, moment = pulls[later], moments[later, i]
            for j in range(len(atom)):
                pull[j] -= moment * change[j]
