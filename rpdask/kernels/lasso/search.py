"""The greedy search for the support, in the precision of the Gram matrix.

A scan of all atoms is the costly part, so each one nominates a few dozen candidates, and a
round of steps looks only at those.
"""

import os
from typing import Any

import numpy as np

from rpdask.kernels.jit import helper
from rpdask.kernels.lasso import support
from rpdask.kernels.lasso.lanes import (
    advance,
    filled,
    first_reaching,
    gather,
    largest,
    load,
    maximum,
    store,
    where_greater,
)
from rpdask.kernels.lasso.layout import CANDIDATES, GROUP, LONG, Problem, Workspace

# A round ends when violations fall to this share of its first: better atoms are then elsewhere.
_STALE = float(os.environ.get("STALE", 0.1))


@helper
def subtract_rows(
    out: Any, start: Any, width: int, matrix: Any, stride: int, work: Workspace, n: int
) -> None:
    """out = start - weights @ matrix[members], over `width` columns."""
    members, weights = work.members, work.weights
    if n == 0:
        for j in range(0, width, LONG):
            store(out, j, load(start, j, LONG))
    for i in range(0, n, GROUP):
        a, wa = advance(matrix, members[i] * stride), weights[i]
        b, wb = advance(matrix, members[i + 1] * stride), weights[i + 1]
        c, wc = advance(matrix, members[i + 2] * stride), weights[i + 2]
        d, wd = advance(matrix, members[i + 3] * stride), weights[i + 3]
        for j in range(0, width, LONG):
            values = load(start, j, LONG) - load(a, j, LONG) * wa - load(b, j, LONG) * wb
            store(out, j, values - load(c, j, LONG) * wc - load(d, j, LONG) * wd)
        start = out


@helper
def scan(problem: Problem, work: Workspace, correlations: Any, n: int) -> float:
    """Compute every atom's gradient and nominate candidates. Returns the worst violation."""
    gradient = work.gradient
    subtract_rows(gradient, correlations, problem.span, problem.gram, problem.stride, work, n)
    for i in range(n):
        gradient[work.members[i]] = np.nan  # fails every comparison
    best, starts = filled(gradient, -np.inf, CANDIDATES), filled(gradient, 0.0, CANDIDATES)
    for j in range(0, problem.span, CANDIDATES):
        values = load(gradient, j, CANDIDATES)
        pulls = maximum(values, values * problem.mirror)
        scores = pulls - load(problem.rough_thresholds, j, CANDIDATES)
        starts = where_greater(scores, best, j, starts)
        best = maximum(scores, best)
    store(work.candidate_scores, 0, best)
    store(work.candidate_gradient, 0, starts)
    return largest(best)


@helper
def run_round(
    problem: Problem, work: Workspace, correlations: Any, n: int, worst: float, noise: float
) -> int:
    """Add candidates, worst violator first. Returns the new size of the support."""
    candidates, small_gram = work.candidates, work.candidate_gram
    for lane in range(CANDIDATES):
        candidates[lane] = np.int32(work.candidate_gradient[lane]) + lane
    store(work.candidate_correlations, 0, gather(correlations, candidates, CANDIDATES))
    store(work.candidate_thresholds, 0, gather(problem.rough_thresholds, candidates, CANDIDATES))
    enough = max(noise, problem.stale * worst)
    gathered = 0
    while n < work.capacity:
        for i in range(gathered, n):
            row = advance(problem.gram, work.members[i] * problem.stride)
            store(small_gram, i * CANDIDATES, gather(row, candidates, CANDIDATES))
        values = load(work.candidate_correlations, 0, CANDIDATES)
        for i in range(n):
            values = values - load(small_gram, i * CANDIDATES, CANDIDATES) * work.weights[i]
        store(work.candidate_gradient, 0, values)
        pulls = maximum(values, values * problem.mirror)
        scores = pulls - load(work.candidate_thresholds, 0, CANDIDATES)
        violation = largest(scores)
        if not violation > enough:
            break
        lane = first_reaching(scores, violation)
        work.candidate_thresholds[lane] = np.inf
        sign = np.copysign(1.0, work.candidate_gradient[lane])
        n = support.enter(problem, work, n, candidates[lane], sign, violation)
        gathered = n - 1
    return n
