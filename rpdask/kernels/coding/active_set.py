"""The fast solver: search for the support roughly, then refine and prove the code in float64."""

import math
from typing import Any

import numpy as np

from rpdask.kernels.coding import support
from rpdask.kernels.coding.correlations import correlate, correlate_one
from rpdask.kernels.coding.layout import Problem, Workspace
from rpdask.kernels.coding.proof import dot, refine, size
from rpdask.kernels.coding.search import grow, nominate, scan
from rpdask.kernels.jit import helper, kernel
from rpdask.kernels.lanes import advance, pointers

_REFINEMENTS = 24


@helper
def _drop_wrong_signs(work: Workspace, n: int) -> int:
    for i in range(n - 1, -1, -1):
        if not work.weights[i] * work.signs[i] > 0:
            support.leave(work, n, i)
            n -= 1
    return n


@helper
def _solve(
    problem: Problem, work: Workspace, correlations: Any, tol: float
) -> tuple[int, float, float]:
    """The size of the support, the objective and the relative gap.

    Scans and rounds alternate until no violation stands out from rounding. From then on, each
    refinement that fails its proof is followed by one round on the exact gradients that it left.
    """
    energy = dot(work.signal, work.signal, problem.width)
    if not energy < problem.largest:
        return 0, energy / 2, np.inf
    norm, n, rounds_left = math.sqrt(energy), 0, 4 * work.capacity + 16
    refinements, refined = 0, False
    while True:
        if not refined:
            scan(problem, work, correlations, n)
        worst = nominate(problem, work)
        noise = 0.0 if refined else 2 * problem.epsilon * (norm + size(work.weights, n))
        searching = worst > 2 * noise and n < work.capacity and rounds_left > 0 and not refinements
        if searching or refined:
            n = grow(problem, work, correlations, n, worst, noise)
            rounds_left, refined = rounds_left - 1, False
            continue
        objective, gap = refine(problem, work, norm, n, worst)
        before, n = n, _drop_wrong_signs(work, n)
        refinements, refined = refinements + 1, n == before
        if (refined and gap <= tol) or refinements == _REFINEMENTS:
            return n, objective, gap if refined else np.inf


@helper
def _fetch(out: Any, signals: tuple[np.ndarray, np.ndarray], start: int, count: int) -> None:
    narrow, wide = pointers(signals)
    is_narrow = signals[0].size > 0
    for i in range(count):
        out[i] = narrow[start + i] if is_narrow else wide[start + i]


@kernel
def solve_rows(
    problem_arrays: Problem,
    work_arrays: Workspace,
    signals: tuple[np.ndarray, np.ndarray],
    tol: float,
    codes: tuple[np.ndarray, ...],
) -> None:
    """Fill `codes` with CSR arrays, objectives and gaps.

    `signals` is a flat float32 array and a flat float64 one, of which one is empty. That way a
    single build, which takes seconds, serves both types with no copy.
    """
    problem, work = pointers(problem_arrays), pointers(work_arrays)
    values, indices, starts, objectives, gaps = pointers(codes)
    d, rows = problem.n_features, len(codes[-1])
    for row in range(rows):
        in_batch = row % work.batch
        if in_batch == 0:
            count, span = min(work.batch, rows - row), problem.span
            _fetch(work.rough_signals, signals, row * d, count * d)
            batch, panels, out = work.rough_signals, problem.panels, work.correlations
            if count == 1:
                correlate_one(batch, d, panels, span, out)
            else:
                correlate(batch, count, d, panels, span, out, span)
        _fetch(work.signal, signals, row * d, d)
        correlations = advance(work.correlations, in_batch * problem.span)
        n, objectives[row], gaps[row] = _solve(problem, work, correlations, tol)
        for i in range(n):
            place = starts[row]
            for j in range(n):
                place += work.members[j] < work.members[i]
            indices[place] = work.members[i]
            values[place] = work.weights[i] * problem.scales[work.members[i]]
        starts[row + 1] = starts[row] + n
        # A failure may have left NaN anywhere.
        support.clear(work, n if gaps[row] <= tol else work.capacity)
