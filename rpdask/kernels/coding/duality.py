"""The duality gap: a proof of how far a code can be from the optimum."""

from typing import Any

import numpy as np

from rpdask.kernels.coding.layout import Problem
from rpdask.kernels.jit import helper

# Rounding in a float64 gradient, for each unit of the terms that it sums.
_ROUNDING = 4 * np.finfo(np.float64).eps
# Terms beyond this many times the signal earn no more allowance, which would pass any code.
_MOST_CANCELLED = 100


@helper
def judge(
    problem: Problem,
    atoms: Any,
    weights: Any,
    gradient: Any,
    count: int,
    energy: float,
    norm: float,
    doubt: float,
) -> tuple[float, float]:
    """The objective and the relative duality gap.

    The `count` listed atoms include all that are in use or pass their thresholds. Their gradient
    may be off by `doubt`. `energy` is twice the smooth part of the objective, and `norm` is the
    length of the signal. The dual point is the residual, shrunk until no atom passes. What
    float64 cannot resolve counts as zero, which gives alpha = 0 a gap too.
    """
    size = penalty = alignment = 0.0
    for i in range(count):
        if weights[i] != 0:
            size += abs(weights[i])
            penalty += abs(weights[i]) * problem.thresholds[atoms[i]]
            alignment += weights[i] * gradient[i]
    rounding = _ROUNDING * min(norm + size, _MOST_CANCELLED * norm) - doubt
    allowed = pulled = 1.0
    for i in range(count):
        pull = max(gradient[i], problem.mirror * gradient[i]) - rounding
        threshold = problem.thresholds[atoms[i]]
        if threshold * pulled < allowed * pull:
            allowed, pulled = threshold, pull
    shrink = allowed / pulled
    objective = energy / 2 + penalty
    gap = energy / 2 * (1 - shrink) ** 2 + penalty - shrink * alignment - rounding * size
    return objective, 0.0 if gap <= 0 else gap / objective
