"""What a block of rows says about the atoms, how blocks merge, and the atoms that follow."""

from typing import Any, NamedTuple

import numpy as np

from rpdask.coding.lasso import Lasso
from rpdask.coding.signals import dense
from rpdask.kernels.jit import frozen
from rpdask.kernels.lasso.atoms import add_moments, move_atoms

_MISFITS = 32
# Atoms moved one by one between two matrix products.
_PANEL = 32


class Statistics(NamedTuple):
    """For codes X of signals B: X^T X, X^T B, and the residuals of the worst-fitting rows."""

    moments: np.ndarray
    targets: np.ndarray
    misfits: np.ndarray
    objective: float
    rows: int


def block_statistics(start: int, block: Any, lasso: Lasso, which: Any) -> Statistics:
    """The statistics of the rows `which(start, length)` of a block."""
    block = block[which(start, block.shape[0])]
    dtype = lasso.atoms.dtype
    moments, targets = np.zeros((lasso.n_atoms,) * 2, dtype), np.zeros_like(lasso.atoms)
    misfits, objective = targets[:0], 0.0
    for first in range(0, block.shape[0], lasso.tile):
        signals = frozen(dense(block[first : first + lasso.tile]).astype(dtype, copy=False))
        codes = lasso.solve(signals)
        add_moments(*codes[:3], signals, moments, targets)
        objective += codes.objectives.sum()
        if not first:  # One tile holds enough of them.
            worst = np.argsort(codes.objectives)[-_MISFITS:]
            misfits = signals[worst] - codes.matrix(lasso.n_atoms)[worst] @ lasso.atoms
    return Statistics(moments, targets, misfits, objective, block.shape[0])


def merge(parts: list[Statistics]) -> Statistics:
    moments, targets = parts[0].moments.copy(), parts[0].targets.copy()
    for part in parts[1:]:
        moments += part.moments
        targets += part.targets
    misfits = np.concatenate([part.misfits for part in parts])
    longest = np.argsort(-np.linalg.norm(misfits, axis=1), kind="stable")[:_MISFITS]
    objective, rows = sum(part.objective for part in parts), sum(part.rows for part in parts)
    return Statistics(moments, targets, misfits[longest], objective, rows)


def improved(statistics: Statistics, atoms: np.ndarray) -> tuple[np.ndarray, float]:
    """One sweep of block coordinate descent over the atoms, and the mean objective before it."""
    moments, targets, misfits, objective, rows = statistics
    atoms = atoms.copy()
    for first in range(0, len(atoms), _PANEL):
        panel = slice(first, first + _PANEL)
        pulls = targets[panel] - moments[panel] @ atoms
        move_atoms(atoms[panel], moments[panel, panel].copy(), pulls)
    # An atom that no row used starts again from what a row left unexplained.
    fresh = unit_rows(misfits)
    unused = np.flatnonzero(moments.diagonal() == 0)[: len(fresh)]
    atoms[unused] = fresh[: len(unused)]
    return atoms, objective / rows


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """The rows that are not zero, scaled to length 1."""
    lengths = np.linalg.norm(rows.astype(np.float64), axis=1)
    return rows[lengths > 0] / lengths[lengths > 0, None]
