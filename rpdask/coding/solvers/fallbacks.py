"""The lasso's slower methods: working sets, which need no Gram matrix, and coordinate descent."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse

from rpdask.coding.codes import Codes
from rpdask.coding.solvers.base import CompiledMethod
from rpdask.coding.solvers.problems import blank_problem, with_room
from rpdask.kernels.coding.correlations import fill_products
from rpdask.kernels.coding.fallbacks import descend, judge_rows, restrict
from rpdask.kernels.coding.layout import Problem
from rpdask.kernels.memory import padded

# Only a guard: a row also ends when a round no longer helps it.
_ROUNDS = 200
# A working set is this many times as large as the support that it grows from.
_GROWTH = 3
# Judging a code costs about as much as one sweep of descent, so it follows several.
_SWEEPS_IN_A_ROUND = 5
# Descent gives up after so many rounds in which neither the objective nor the gap fell to this
# share. At that pace, the usual tolerance is out of reach.
_PATIENCE, _PROGRESS = 4, np.array([[0.99], [0.8]])


def working_sets(
    problem: Problem,
    signals: np.ndarray,
    tol: float,
    compile: Callable[[Problem], CompiledMethod],
    solve_surely: Callable[[np.ndarray, np.ndarray], Codes],
    step: int,
    most: int | None = None,
) -> Iterator[Codes]:
    """The codes at the start and after each round.

    A working set holds the atoms in use and the worst violators, a multiple of `step` in all. A
    row that needs more than `most` is left unfinished. Where float32 fails,
    `solve_surely(atoms, signal)` codes a signal against the atoms with the given numbers.
    """

    @lru_cache(4)
    def room_for(count: int) -> tuple[CompiledMethod, np.ndarray]:
        blank = blank_problem(count, problem.n_features, problem.mirror)
        solver = compile(with_room(blank, np.float32, gram=True))
        return solver, np.empty((blank.span, problem.n_features), np.float32)

    def solve_among(ranks: np.ndarray, least: float, count: int, signal: np.ndarray) -> Any:
        (solver, spare), atoms = room_for(count), np.zeros(count, np.intp)
        restrict(problem, ranks, least, solver.problem, spare, atoms)
        found = solver(signal[None])
        found = found if found.gaps[0] <= tol else solve_surely(atoms, signal)
        return found.values, atoms[found.indices]

    signals, n_atoms = signals.astype(np.float64), problem.n_atoms
    values, used = [np.empty(0)] * len(signals), [np.empty(0, np.intp)] * len(signals)
    objectives, gaps = np.full((2, len(signals)), np.inf)
    pending = np.arange(len(signals))
    for rounds_left in reversed(range(_ROUNDS)):
        starts = np.cumsum([0, *map(len, used)])
        codes = Codes(np.concatenate(values), np.concatenate(used), starts, objectives, gaps)
        verdict, violations, _ = _judge(problem, signals[pending], codes.matrix(n_atoms)[pending])
        unfinished = (verdict[1] > tol) & (verdict[0] < objectives[pending])
        objectives[pending], gaps[pending] = verdict
        yield codes
        counts = np.minimum(padded(_GROWTH * np.diff(starts)[pending] + 1, step), n_atoms)
        unfinished &= counts <= (most or n_atoms)
        if not (rounds_left and unfinished.any()):
            return
        for count in np.unique(counts[unfinished]).tolist():
            places = np.flatnonzero(unfinished & (counts == count))
            leasts = np.partition(violations[places, :n_atoms], -count)[:, -count]
            for place, least, row in zip(places, leasts, pending[places], strict=True):
                values[row], used[row] = solve_among(violations[place], least, count, signals[row])
        pending = pending[unfinished]


def descent(problem: Problem, signals: np.ndarray, start: np.ndarray, tol: float) -> Codes:
    """Improve the dense codes `start` until they reach the tolerance or stop improving."""
    signals, scales, n_atoms = signals.astype(np.float64), problem.scales, problem.n_atoms
    # A start that is worse than no code at all, or not even finite, is dropped.
    helps = _judge(problem, signals, start)[0][0] <= np.vecdot(signals, signals) / 2
    codes, pending = np.where(helps[:, None], start, 0), np.arange(len(signals))
    objectives, gaps = np.full((2, len(signals)), np.inf)
    marks, patience = np.full((2, len(signals)), np.inf), np.zeros(len(signals))
    for rounds_left in reversed(range(_ROUNDS)):
        verdict, _, residuals = _judge(problem, signals[pending], codes[pending])
        gains = (verdict < marks[:, pending] * _PROGRESS).any(axis=0)
        marks[:, pending[gains]], patience[pending[gains]] = verdict[:, gains], _PATIENCE
        patience -= 1
        unfinished = (verdict[1] > tol) & (patience[pending] >= 0) & bool(rounds_left)
        objectives[pending], gaps[pending] = verdict
        if not len(pending := pending[unfinished]):
            break
        for row, pulls in zip(pending, residuals[unfinished] @ problem.atoms.T, strict=True):
            weights = codes[row] / np.where(scales > 0, scales, 1)
            gradient = pulls[:n_atoms] - problem.ridges * weights
            descend(problem, weights, gradient, _SWEEPS_IN_A_ROUND * n_atoms)
            codes[row] = weights * scales
    found = sparse.csr_array(codes)
    return Codes(found.data, found.indices, found.indptr, objectives, gaps)


def _judge(problem: Problem, signals: np.ndarray, codes: Any) -> tuple[np.ndarray, ...]:
    """Objectives and gaps; a rank of the atoms that puts those in use first; and the residuals."""
    codes, d = sparse.csr_array(codes), problem.n_features
    weights = codes.data / problem.scales[codes.indices], codes.indices, codes.indptr
    residuals = -(sparse.csr_array(weights, (len(signals), problem.span)) @ problem.atoms)
    residuals[:, :d] += signals
    lengths = np.array([np.linalg.norm(rows, axis=1) for rows in (signals, residuals)])
    # At length 1 no residual is too large or too small for float32.
    lengths[1, lengths[1] == 0] = 1
    rough = np.ascontiguousarray(residuals[:, :d] / lengths[1, :, None], problem.panels.dtype)
    products = np.empty((len(rough), problem.span), rough.dtype)
    fill_products(rough, problem.panels, products)
    verdict = np.empty((2, len(signals)))
    arrays = weights[0], weights[1].astype(np.intp), weights[2].astype(np.intp)
    judge_rows(problem, arrays, residuals, lengths, products, verdict)
    return verdict, products, residuals
