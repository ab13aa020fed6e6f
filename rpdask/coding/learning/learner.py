"""Dictionary learning: code a batch on the workers, move the atoms, and repeat.

A task returns codes and residuals, so nothing here grows with the square of the number of atoms.
"""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from rpdask.coding.codes import Codes
from rpdask.coding.learning.batches import LEAST_BATCH, Batch
from rpdask.coding.settings import LearningSettings
from rpdask.coding.solvers import Solver, make_solver
from rpdask.graphs.blocks import map_rows, shared, tree_reduce
from rpdask.graphs.executor import each, host_threads, threads
from rpdask.graphs.run import compute
from rpdask.kernels.coding.atoms import move_atoms

# The noise of a batch is far above this, so proving its codes any closer would be wasted.
_TOL = 1e-3
# A small batch counts for this many times the mean of those before it. With fewer rows
# than this for each atom it is much chance, and counts for less.
_FORGETTING, _ROWS_PER_ATOM = 6, 12
# Halves of an atom need some updates to settle, and the last updates are kept for that.
_SPLIT_EVERY, _SPLIT_UNTIL = 3, 0.5
# As a share of the rows' length, an alpha that gives some, but not many, non-zeros.
_USUAL_ALPHA = 0.1
# The codes will follow the atoms, so it pays to go past the best atoms for today's codes.
_OVERSHOOT = 1.5
# An atom holds back as if this many rows for each feature had agreed with it. The noise in its
# gradient grows with the number of features.
_CAUTION = 0.25
# At most one atom in so many starts again in an update, though always up to so many.
_RESTARTS = 32
# An atom with under this share of the median atom's use is worth more elsewhere.
_WEAK = 0.5
# The halves of an atom that is split lie this far to either side, along a direction that is
# found by so many steps of the power method.
_SPLIT, _POWER_STEPS = 0.3, 4
# With fewer of the rows coded than this, alpha is too large for them.
_LEAST_CODED = 0.01


@dataclass(frozen=True)
class Dictionary:
    settings: LearningSettings
    atoms: np.ndarray = field(metadata={"dimensions": ("atom", "feature")})
    # The mean objective of each batch, before the update that it made.
    objectives: np.ndarray = field(metadata={"dimensions": ("update",)})
    # The sum of each atom's squared codes in recent batches, for learning to go on from.
    usage: np.ndarray | None = field(default=None, metadata={"dimensions": ("atom",)})
    # The names of the features, where the rows had any.
    columns: list[str] | None = None


def first_dictionary(start: np.ndarray, dtype: np.dtype, settings: LearningSettings) -> Dictionary:
    """Random atoms make up for any that `start` lacks."""
    atoms = allowed(start, settings)
    atoms = atoms if settings.sum_to_one else atoms[atoms.any(axis=1)]
    shape = settings.n_components - len(atoms), start.shape[1]
    drawn = np.random.default_rng(settings.seed).standard_normal(shape)
    missing = allowed(abs(drawn) if settings.positive_atoms else drawn, settings)
    return Dictionary(settings, np.concatenate([atoms, missing], dtype=dtype), np.empty(0))


def learn(start: Dictionary, batches: Iterable[Batch], are_small: bool) -> Dictionary:
    """One update for each batch. If they are small, as in a stream, earlier ones go on counting."""
    settings, atoms, objectives = start.settings, start.atoms, list(start.objectives)
    usage, length = np.zeros(len(atoms)) if start.usage is None else start.usage, None
    cores = host_threads()
    for source, which, size in batches:
        done = len(objectives)
        forgetting = _FORGETTING * min(1, size / min(LEAST_BATCH, _ROWS_PER_ATOM * len(atoms)))
        kept = (done / (done + 1)) ** forgetting if are_small else 0
        may_split = (done + 1) % _SPLIT_EVERY == 0 and done < _SPLIT_UNTIL * settings.max_iter
        plan = shared(Plan(settings, atoms, kept * usage, may_split), "rpdask-plan")
        solver = shared(make_solver(atoms, replace(settings, tol=_TOL)), "rpdask-solver")
        share = max(1, cores // source.numblocks[0])
        fits = map_rows("rpdask-learn", fit_rows, source, solver, which, share)
        lazy = tree_reduce("rpdask-learn", fits, partial(sum, start=[]), update, plan)
        atoms, usage, objective, length = compute("learn", lazy, rows=size)[0].item()
        objectives += [] if np.isnan(objective) else [objective]
    if length and (settings.uses_alpha or settings.max_error):
        name, power = ("alpha", 1) if settings.uses_alpha else ("max_error", 2)
        warnings.warn(
            f"{name}={getattr(settings, name):g} makes nearly every code zero, so the atoms were "
            f"not learnt: the rows have a length of about {length:.2g}; "
            f"try {name}={(_USUAL_ALPHA * length) ** power:.1g}",
            stacklevel=2,
        )
    return replace(start, atoms=atoms, objectives=np.array(objectives), usage=usage)


class Fit(NamedTuple):
    """The codes of some rows, and their residuals: zero where a value is missing or invalid."""

    codes: Codes
    residuals: np.ndarray


class Plan(NamedTuple):
    settings: LearningSettings
    atoms: np.ndarray
    # For each atom, the sum of its squared codes in the earlier batches that still count.
    usage: np.ndarray
    may_split: bool


class Update(NamedTuple):
    atoms: np.ndarray
    usage: np.ndarray
    # The batch's mean, before the update. NaN if it had no valid row.
    objective: float
    # If next to no row had a code, the median length of the rows.
    uncoded_length: float | None


def fit_rows(start: int, block: np.ndarray, solver: Solver, which: Any, cores: int) -> list[Fit]:
    """Code the rows `which(start, length)` of a block."""

    def fit(rows: np.ndarray) -> Fit:
        signals = block[rows].astype(solver.atoms.dtype, copy=False)
        codes = solver.solve(signals)
        residuals = np.subtract(signals, codes.matrix(solver.n_atoms) @ solver.atoms, out=signals)
        residuals[np.isnan(residuals)] = residuals[np.isnan(codes.objectives)] = 0
        return Fit(codes, residuals)

    chosen = which(start, len(block))
    with threads(cores):
        solver.prepare(solver.atoms.dtype)
        return each(fit, [chosen[tile] for tile in solver.tiles(len(chosen), cores)])


def update(fits: list[Fit], plan: Plan) -> Update:
    settings, atoms = plan.settings, plan.atoms.copy()
    codes = Codes.stack([fit.codes for fit in fits])
    residuals = np.concatenate([fit.residuals for fit in fits])
    uncoded, valid = _uncoded_length(codes, residuals), ~np.isnan(codes.objectives)
    squares = codes.values.astype(np.float64) ** 2
    usage = plan.usage + np.bincount(codes.indices, squares, len(atoms))
    caution = _CAUTION * atoms.shape[1] * squares.mean() if len(squares) else 1.0
    matrix = sparse.csc_array(codes.matrix(len(atoms)))
    columns = matrix.data, matrix.indices.astype(np.intp), matrix.indptr.astype(np.intp)
    lowest, unit = 0.0 if settings.positive_atoms else -np.inf, not settings.sum_to_one
    # A hull that has grown too large leaves no residual that would draw it in again.
    rates = (_OVERSHOOT if unit else 1) / (usage + caution)
    move_atoms(atoms, columns, residuals, rates, lowest, unit)
    # In a small batch, a good atom may go unused by chance.
    if valid.sum() >= 2 * len(atoms) and (plan.may_split or not usage.all()):
        _renew(atoms, usage, matrix, residuals, plan)
    return Update(atoms, usage, codes.objectives[valid].mean() if valid.any() else np.nan, uncoded)


def allowed(rows: np.ndarray, settings: LearningSettings) -> np.ndarray:
    """The nearest atoms that the settings allow, in float64. A row that has none becomes zero."""
    rows = np.maximum(rows, 0 if settings.positive_atoms else -np.inf, dtype=np.float64)
    lengths = 1 if settings.sum_to_one else np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)


def _uncoded_length(codes: Codes, residuals: np.ndarray) -> float | None:
    counts, not_zero = np.diff(codes.starts), codes.objectives > 0
    if np.count_nonzero(counts) >= _LEAST_CODED * not_zero.sum():
        return None
    return float(np.median(np.linalg.norm(residuals[not_zero].astype(np.float64), axis=1)))


def _renew(
    atoms: np.ndarray, usage: np.ndarray, codes: Any, residuals: np.ndarray, plan: Plan
) -> None:
    """Move atoms that do little to where the errors are. This is the way out of a local minimum."""
    settings, order = plan.settings, np.argsort(usage, kind="stable")
    errors = np.einsum("ij,ij->i", residuals, residuals, dtype=np.float64)
    # An atom that no row used starts again from what a row left unexplained.
    unused = order[usage[order] == 0][: max(_RESTARTS, len(atoms) // _RESTARTS)]
    worst = np.argsort(-errors, kind="stable")[: len(unused)]
    explained = codes[worst] @ atoms if settings.sum_to_one else 0
    fresh = allowed(residuals[worst] + explained, settings)
    atoms[unused[fresh.any(axis=1)]] = fresh[fresh.any(axis=1)]
    if not plan.may_split or settings.sum_to_one:
        return
    # A weak atom takes over half of one that stands in for two.
    is_weak = (usage > 0) & (usage <= _WEAK * np.median(usage))
    burdens = np.where(is_weak, 0, codes.astype(np.float64).power(2).T @ errors)
    burdened = np.argsort(-burdens, kind="stable")[: np.count_nonzero(burdens)]
    weak = order[is_weak[order]][: max(1, len(atoms) // _RESTARTS)]
    for spare, atom in zip(weak, burdened, strict=False):
        users = slice(*codes.indptr[atom : atom + 2])
        pulls = residuals[codes.indices[users]] * codes.data[users, None].astype(np.float64)
        side = _main_direction(pulls - np.outer(pulls @ atoms[atom], atoms[atom]))
        atoms[[spare, atom]] = allowed(atoms[atom] + np.outer([_SPLIT, -_SPLIT], side), settings)
        usage[[spare, atom]] = usage[atom] / 2


def _main_direction(rows: np.ndarray) -> np.ndarray:
    rows = rows / (abs(rows).max() or 1)
    direction = rows[np.vecdot(rows, rows).argmax()]
    for _ in range(_POWER_STEPS):
        direction = rows @ direction @ rows
        direction /= np.linalg.norm(direction) or 1
    return direction
