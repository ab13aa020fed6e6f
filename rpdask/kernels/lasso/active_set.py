"""The fast solver: search for the support roughly, then refine and prove the code in float64."""

import math
from typing import Any

import numpy as np

from rpdask.kernels.jit import helper, kernel
from rpdask.kernels.lasso import factor, support
from rpdask.kernels.lasso.duality import judge
from rpdask.kernels.lasso.lanes import advance, filled, load, pointers, store, total
from rpdask.kernels.lasso.layout import CANDIDATES, LONG, SHORT, Problem, Workspace
from rpdask.kernels.lasso.search import run_round, scan, subtract_rows

# Below this, float32 rounding is no longer relative.
_TINY = 1e-30
_REPAIRS = 24


@helper
def _dot(a: Any, b: Any, width: int) -> float:
    sums = filled(a, 0.0, LONG)
    for j in range(0, width, LONG):
        sums = sums + load(a, j, LONG) * load(b, j, LONG)
    return total(sums)


@helper
def _size(values: Any, n: int) -> float:
    size = 0.0
    for i in range(n):
        size += abs(values[i])
    return size


@helper
def _measure(problem: Problem, work: Workspace, signal: Any, n: int, listed: int) -> float:
    """Set the float64 gradient of the first `listed` members. Returns the squared error."""
    width = problem.width
    subtract_rows(work.residual, signal, width, problem.atoms, width, work, n)
    for i in range(listed):
        atom = work.members[i]
        correlation = _dot(advance(problem.atoms, atom * width), work.residual, width)
        work.exact_gradient[i] = correlation - problem.ridges[atom] * work.weights[i]
    return _dot(work.residual, work.residual, width)


@helper
def _newton_direction(problem: Problem, work: Workspace, n: int) -> float:
    """Set the step that would make the measured support optimal, and return its size."""
    for i in range(n):
        target = work.signs[i] * problem.thresholds[work.members[i]]
        work.overlaps[i] = work.exact_gradient[i] - target
    factor.solve(work, n)
    return _size(work.direction, n)


@helper
def _take_step(work: Workspace, n: int) -> int:
    for j in range(0, n, SHORT):
        store(work.weights, j, load(work.weights, j, SHORT) + load(work.direction, j, SHORT))
    for i in range(n - 1, -1, -1):
        if work.weights[i] * work.signs[i] <= 0:
            support.leave(work, n, i)
            n -= 1
    return n


@helper
def _list_suspects(problem: Problem, work: Workspace, n: int, margin: float) -> int:
    """List after the support the atoms that the last scan put within `margin` of passing."""
    listed = n
    for lane in range(CANDIDATES):
        if work.candidate_scores[lane] > -margin:
            for atom in range(lane, problem.n_atoms, CANDIDATES):
                pull = max(work.gradient[atom], problem.mirror * work.gradient[atom])
                if pull - problem.thresholds[atom] > -margin:
                    work.members[listed] = atom
                    listed += 1
    return listed


@helper
def _worst_suspect(problem: Problem, work: Workspace, n: int, listed: int) -> tuple[int, float]:
    place, worst = -1, 0.0
    for i in range(n, listed):
        pull = max(work.exact_gradient[i], problem.mirror * work.exact_gradient[i])
        if pull - problem.thresholds[work.members[i]] > worst:
            place, worst = i, pull - problem.thresholds[work.members[i]]
    return place, worst


@helper
def _solve(
    problem: Problem, work: Workspace, signal: Any, correlations: Any, tol: float
) -> tuple[int, float, float]:
    """The size of the support, the objective and the relative gap."""
    energy = _dot(signal, signal, problem.width)
    if not energy < problem.largest:
        return 0, energy / 2, np.inf
    norm, n, rounds_left, repairs = math.sqrt(energy), 0, 4 * work.capacity + 16, 0
    while True:
        worst = scan(problem, work, correlations, n)
        noise = 2 * problem.epsilon * (norm + _size(work.weights, n))
        if worst > 2 * noise and n < work.capacity and rounds_left and not repairs:
            n = run_round(problem, work, correlations, n, worst, noise)
            rounds_left -= 1
            continue

        # Twice the worst case of rounding in the scan. The other half allows for drift since.
        margin = (problem.n_features + n + 4) * noise / 2 + _TINY
        drift = 0.0
        while drift <= margin / 2:
            listed = _list_suspects(problem, work, n, margin) if worst > -margin else n
            error = _measure(problem, work, signal, n, listed)
            objective, gap = judge(
                problem, work.members, work.weights, work.exact_gradient, listed, error, norm
            )
            step = _newton_direction(problem, work, n)
            # A step this short cannot spoil the proof, and it makes the code exact.
            harmless = step * step < (tol - gap) * objective
            if (gap <= tol and not harmless) or repairs == _REPAIRS:
                return n, objective, gap
            place, violation = _worst_suspect(problem, work, n, listed)
            before, n = n, _take_step(work, n)
            if harmless:
                return n, objective, gap + step * step / objective
            repairs += 1
            drift += step if n == before else np.inf
            if violation > step and n == before < work.capacity:
                sign = np.copysign(1.0, work.exact_gradient[place])
                n = support.enter(problem, work, n, work.members[place], sign, violation)
                drift = np.inf


@kernel
def solve_rows(
    problem_arrays: Problem,
    work_arrays: Workspace,
    signals: np.ndarray,
    correlations: np.ndarray,
    tol: float,
    codes: tuple[np.ndarray, ...],
) -> None:
    """Fill `codes` with CSR arrays, objectives and gaps. Signals and correlations are padded."""
    problem, work = pointers(problem_arrays), pointers(work_arrays)
    values, indices, starts, objectives, gaps = pointers(codes)
    signal_data, correlation_data = pointers((signals, correlations))
    for row in range(len(signals)):
        signal = advance(signal_data, row * problem.width)
        pulls = advance(correlation_data, row * problem.span)
        n, objectives[row], gaps[row] = _solve(problem, work, signal, pulls, tol)
        for i in range(n):
            place = starts[row]
            for j in range(n):
                place += work.members[j] < work.members[i]
            indices[place] = work.members[i]
            values[place] = work.weights[i] * problem.scales[work.members[i]]
        starts[row + 1] = starts[row] + n
        support.clear(work, n)
