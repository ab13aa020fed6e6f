"""The solver that needs no Gram matrix: exact codes against a few atoms at a time."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse

from rpdask.coding.codes import Codes
from rpdask.coding.gram import GramSolver
from rpdask.coding.problems import blank_problem, rough_products, with_room
from rpdask.kernels.lasso.layout import Problem
from rpdask.kernels.lasso.subsets import judge_roughly, restrict
from rpdask.kernels.memory import padded

_ROUNDS = 200
# A working set is this many times as large as the support that it grows from.
_GROWTH = 3


def rounds(
    problem: Problem,
    signals: np.ndarray,
    tol: float,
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
    def room_for(count: int) -> tuple[GramSolver, np.ndarray]:
        blank = blank_problem(count, problem.n_features, problem.mirror)
        solver = GramSolver(with_room(blank, np.float32, gram=True), tol, problem.ridges.any())
        return solver, np.empty((blank.span, problem.n_features), np.float32)

    def solve_among(ranks: np.ndarray, least: float, count: int, signal: np.ndarray) -> Any:
        (solver, spare), atoms = room_for(count), np.zeros(count, np.intp)
        restrict(problem, ranks, least, solver.problem, spare, atoms)
        found = solver.active_set(signal[None])
        found = found if found.gaps[0] <= tol else solve_surely(atoms, signal)
        return found.values, atoms[found.indices]

    signals = signals.astype(np.float64)
    values, used = [np.empty(0)] * len(signals), [np.empty(0, np.intp)] * len(signals)
    objectives, gaps = np.full((2, len(signals)), np.inf)
    pending = np.arange(len(signals))
    for rounds_left in reversed(range(_ROUNDS)):
        starts = np.cumsum([0, *map(len, used)])
        codes = Codes(np.concatenate(values), np.concatenate(used), starts, objectives, gaps)
        verdict, violations = _judge(
            problem, signals[pending], codes.matrix(problem.n_atoms)[pending]
        )
        unfinished = (verdict[1] > tol) & (verdict[0] < objectives[pending])
        objectives[pending], gaps[pending] = verdict
        yield codes
        counts = np.minimum(padded(_GROWTH * np.diff(starts)[pending] + 1, step), problem.n_atoms)
        unfinished &= counts <= (most or problem.n_atoms)
        if not (rounds_left and unfinished.any()):
            return
        for count in np.unique(counts[unfinished]).tolist():
            places = np.flatnonzero(unfinished & (counts == count))
            leasts = np.partition(violations[places, : problem.n_atoms], -count)[:, -count]
            for place, least, row in zip(places, leasts, pending[places], strict=True):
                values[row], used[row] = solve_among(violations[place], least, count, signals[row])
        pending = pending[unfinished]


def _judge(
    problem: Problem, signals: np.ndarray, codes: sparse.csr_matrix
) -> tuple[np.ndarray, ...]:
    """Objectives and gaps; and for each row, a rank of the atoms that puts those in use first."""
    weights = codes.data / problem.scales[codes.indices], codes.indices, codes.indptr
    residuals = sparse.csr_array(weights, (len(signals), problem.span)) @ problem.atoms
    residuals[:, : problem.n_features] -= signals
    residuals *= -1
    lengths = np.array([np.linalg.norm(rows, axis=1) for rows in (signals, residuals)])
    # At length 1 no residual is too large or too small for float32.
    lengths[1, lengths[1] == 0] = 1
    products = rough_products(problem, residuals[:, : problem.n_features] / lengths[1, :, None])
    verdict = np.empty((2, len(signals)))
    arrays = weights[0], weights[1].astype(np.intp), weights[2].astype(np.intp)
    judge_roughly(problem, arrays, residuals, lengths, products, verdict)
    return verdict, products
