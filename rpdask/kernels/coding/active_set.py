"""The fast solver: search for the support roughly, then refine and prove the code in float64."""

import math
from typing import Any

import numpy as np

from rpdask.kernels.coding import support
from rpdask.kernels.coding.layout import Problem, Workspace
from rpdask.kernels.coding.proof import dot, refine, size
from rpdask.kernels.coding.rows import Signals, correlations_of, put_code, take_signal
from rpdask.kernels.coding.search import grow, nominate, scan
from rpdask.kernels.jit import helper, kernel
from rpdask.kernels.lanes import pointers

# Two or three are usual. A row that needs this many is beyond the precision.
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


@kernel
def solve_rows(arrays: Problem, memory: Workspace, given: Signals, tol: float, out: Any) -> None:
    """As `rows` describes."""
    problem, work, codes, rows = pointers(arrays), pointers(memory), pointers(out), len(out[-1])
    signals = pointers(given)
    for row in range(rows):
        correlations = correlations_of(problem, work, signals, row, rows)
        take_signal(problem, work, signals, row)
        n, codes[3][row], gap = _solve(problem, work, correlations, tol)
        codes[4][row] = gap
        put_code(problem, work, n, codes, row)
        # A failure may have left NaN anywhere.
        support.clear(work, n if gap <= tol else work.capacity)
