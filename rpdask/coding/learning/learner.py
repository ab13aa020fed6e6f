"""Dictionary learning: code a batch, merge its statistics in a tree, move the atoms, repeat."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from rpdask.coding.learning.batches import batches
from rpdask.coding.settings import LearningSettings
from rpdask.coding.signals import dense
from rpdask.coding.solvers.lasso import Lasso
from rpdask.graphs.blocks import map_rows, shared, tree_reduce
from rpdask.graphs.run import compute
from rpdask.kernels.coding.atoms import add_moments, move_atoms
from rpdask.kernels.jit import frozen

# The noise of a batch is far above this, so proving its codes any closer would be wasted.
_TOL = 1e-3
# The most atoms that start again in one update.
_MISFITS = 32
# Atoms moved one by one between two matrix products.
_PANEL = 32


@dataclass(frozen=True)
class Dictionary:
    settings: LearningSettings
    atoms: np.ndarray = field(metadata={"dimensions": ("atom", "feature")})
    # The mean objective of each batch, before the update that it made.
    objectives: np.ndarray = field(metadata={"dimensions": ("update",)})


def learn(
    rows: da.Array, sample: da.Array, start: np.ndarray, settings: LearningSettings
) -> Dictionary:
    """`sample` is a persisted `draw_sample`. Random atoms make up for any that `start` lacks."""
    usable = unit_rows(start)
    shape = settings.n_components - len(usable), rows.shape[1]
    missing = unit_rows(np.random.default_rng(settings.seed).standard_normal(shape))
    atoms = np.concatenate([usable, missing], dtype=sample.dtype)
    penalty, objectives = replace(settings.penalty, tol=_TOL), []
    for source, which, size in batches(rows, sample, settings):
        lasso = shared(Lasso(atoms, penalty), "rpdask-lasso")
        statistics = map_rows("rpdask-learn", block_statistics, source, lasso, which)
        update = tree_reduce("rpdask-learn", statistics, merge, improved, atoms)
        atoms, objective = compute("learn", update, rows=size)[0].item()
        objectives.append(objective)
    return Dictionary(settings, atoms, np.array(objectives))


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
