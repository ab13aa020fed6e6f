"""Greedy coordinate descent: slow, but it needs no factor and no independent atoms."""

import numpy as np

from rpdask.kernels.jit import kernel
from rpdask.kernels.lasso.layout import Problem


@kernel
def descend(problem: Problem, weights: np.ndarray, gradient: np.ndarray, updates: int) -> None:
    """Move the coordinate that moves furthest, `updates` times. Changes both arrays in place."""
    for _ in range(updates):
        chosen, change = 0, 0.0
        for j in range(problem.n_atoms):
            target, threshold = weights[j] + gradient[j], problem.thresholds[j]
            shrunk = max(target - threshold, 0.0)
            if problem.mirror < 0:
                shrunk += min(target + threshold, 0.0)
            if abs(shrunk - weights[j]) > abs(change):
                chosen, change = j, shrunk - weights[j]
        if change == 0:
            return
        weights[chosen] += change
        row = problem.gram[chosen]
        for j in range(problem.n_atoms):
            gradient[j] -= change * row[j]
