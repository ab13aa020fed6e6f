"""The greedy search for the support, in the precision of the Gram matrix.

A scan of all atoms is the costly part, so each one nominates some candidates, and a
round of steps looks only at those.
"""

from typing import Any

import numpy as np

from rpdask.kernels.coding import factor, support
from rpdask.kernels.coding.correlations import correlate_one
from rpdask.kernels.coding.layout import CANDIDATES, SCANNED, SHORT, Problem, Workspace
from rpdask.kernels.coding.proof import set_residual
from rpdask.kernels.jit import helper
from rpdask.kernels.lanes import (
    filled,
    first_reaching,
    gather,
    largest,
    like,
    load,
    maximum,
    store,
    where_greater,
    without_sign,
)

# A round ends when violations fall to this share of its first: better atoms are then elsewhere.
_STALE = 0.1
# Rows of the Gram matrix that a scan reads side by side: few enough for the prefetcher.
_STREAMS = 16
# From this many atoms on, a second round among the runners-up costs less than the scans it saves.
_COSTLY_SCAN = 768


@helper
def _scan_gram(problem: Problem, work: Workspace, correlations: Any, n: int) -> None:
    start, weights = correlations, work.direction
    for i in range(0, n, SHORT):
        store(weights, i, like(weights, load(work.weights, i, SHORT)))
    for first in range(0, max(n, 1), _STREAMS):
        for j in range(0, problem.span, SCANNED):
            values = load(start, j, SCANNED)
            for i in range(first, min(first + _STREAMS, n)):
                row = load(problem.gram, work.members[i] * problem.stride + j, SCANNED)
                values = values - row * weights[i]
            store(work.gradient, j, values)
        start = work.gradient


@helper
def scan(problem: Problem, work: Workspace, correlations: Any, n: int) -> None:
    """Set every atom's gradient. Members get NaN, which fails every comparison."""
    if problem.has_gram or n == 0:
        _scan_gram(problem, work, correlations, n)
    else:
        set_residual(problem, work, n)
        rough, d = work.rough_signals, problem.n_features
        for j in range(d):
            rough[j] = work.residual[j]
        correlate_one(rough, d, problem.panels, problem.span, work.gradient)
    for i in range(n):
        work.gradient[work.members[i]] = np.nan


@helper
def _violations(problem: Problem, gradient: Any, thresholds: Any) -> Any:
    return without_sign(gradient, problem.mirror) - thresholds


@helper
def nominate(problem: Problem, work: Workspace) -> float:
    """Find the worst violator in each lane, and return the worst violation."""
    best = filled(work.gradient, -np.inf, CANDIDATES)
    atoms = chosen = load(work.places, 0, CANDIDATES)
    for j in range(0, problem.span, CANDIDATES):
        thresholds = load(problem.rough_thresholds, j, CANDIDATES)
        scores = _violations(problem, load(work.gradient, j, CANDIDATES), thresholds)
        chosen = where_greater(scores, best, atoms, chosen)
        best, atoms = maximum(scores, best), atoms + CANDIDATES
    store(work.scores, 0, best)
    store(work.candidates, 0, like(work.candidates, chosen))
    return largest(best)


@helper
def _run_round(problem: Problem, work: Workspace, n: int, gradient: Any, enough: float) -> int:
    """Add candidates, worst violator first, until none violates by more than `enough`."""
    store(work.scores, 0, gather(problem.rough_thresholds, work.candidates, CANDIDATES))
    factor.project(work, n)
    while n < work.capacity:
        violations = _violations(problem, gradient, load(work.scores, 0, CANDIDATES))
        violation = largest(maximum(violations, 0.0))
        if not violation > enough:
            break
        lane = first_reaching(violations, violation)
        work.scores[lane] = np.inf  # Or rounding could let it into the support twice.
        n, gradient = support.enter(problem, work, n, lane, gradient, violation)
    return n


@helper
def grow(
    problem: Problem, work: Workspace, correlations: Any, n: int, worst: float, noise: float
) -> int:
    """Make what can be made of one scan and its nominations. Returns the support's new size."""
    gradient, runners_up = gather(work.gradient, work.candidates, CANDIDATES), False
    while True:
        factor.gather_overlaps(problem, work, n)
        if runners_up:
            # The scan is out of date, but its NaN still marks the atoms that must stay out.
            gradient = gradient * 0.0 + gather(correlations, work.candidates, CANDIDATES)
            for i in range(n):
                products = load(work.table, i * work.table_stride, CANDIDATES)
                gradient = gradient - products * work.weights[i]
        before, n = n, _run_round(problem, work, n, gradient, max(noise, _STALE * worst))
        # Without a noise floor, the gradient is an exact one that rough sums would spoil.
        if runners_up or n <= before or problem.span < _COSTLY_SCAN or noise == 0:
            return n
        for lane in range(CANDIDATES):
            work.gradient[work.candidates[lane]] = np.nan
        if not nominate(problem, work) > 0:
            return n
        gradient, runners_up = gather(work.gradient, work.candidates, CANDIDATES), True
