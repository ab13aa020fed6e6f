"""The two solvers that work from the Gram matrix of the atoms."""

import threading
from typing import Any

import numpy as np

from rpdask.coding.codes import Codes
from rpdask.coding.judging import judge
from rpdask.kernels.lasso.active_set import solve_rows
from rpdask.kernels.lasso.descent import descend
from rpdask.kernels.lasso.layout import Problem, make_workspace, with_gram

# The factor of a larger support would outgrow every cache. Coordinate descent finishes those.
LARGEST_SUPPORT = 2048
_DESCENT_ROUNDS = 200
_SWEEPS_IN_A_ROUND = 5


class GramSolver:
    def __init__(self, problem: Problem, precision: Any, tol: float) -> None:
        self._plain = problem
        self._problem = with_gram(problem, precision)
        self._tol = tol
        rank = problem.n_atoms if problem.ridges.any() else problem.n_features
        self._capacity = min(problem.n_atoms, rank, LARGEST_SUPPORT) + 1
        self._thread = threading.local()

    def active_set(self, signals: np.ndarray) -> Codes:
        problem, (n, d) = self._problem, signals.shape
        if not hasattr(self._thread, "work"):
            self._thread.work = make_workspace(problem, self._capacity)
        exact = np.zeros((n, problem.width))
        exact[:, :d] = signals
        correlations = signals.astype(problem.gram.dtype, copy=False) @ problem.rough_atoms[:, :d].T
        values, indices = np.empty(n * self._capacity), np.empty(n * self._capacity, np.int32)
        starts, objectives, gaps = np.zeros(n + 1, np.int64), np.empty(n), np.empty(n)
        out = values, indices, starts
        solve_rows(
            problem, self._thread.work, exact, correlations, self._tol, out, objectives, gaps
        )
        used = starts[-1]
        return Codes(values[:used].copy(), indices[:used].copy(), starts, objectives, gaps)

    def descent(self, signals: np.ndarray, start: np.ndarray) -> Codes:
        """Improve the dense codes `start` until they reach the tolerance or stop improving."""
        problem, scales = self._plain, self._plain.scales
        weights = np.divide(start, scales, out=np.zeros_like(start), where=scales > 0)
        # A start that is worse than no code at all, or not even finite, is dropped.
        weights[
            ~(judge(problem, signals, weights).objectives <= np.vecdot(signals, signals) / 2)
        ] = 0
        objectives, gaps, gradients = judge(problem, signals, weights)
        pending = np.flatnonzero(gaps > self._tol)
        for _ in range(_DESCENT_ROUNDS):
            if not len(pending):
                break
            for row in pending:
                descend(
                    self._problem, weights[row], gradients[row], _SWEEPS_IN_A_ROUND * len(scales)
                )
            verdict = judge(problem, signals[pending], weights[pending])
            moved = verdict.gaps != gaps[pending]
            objectives[pending], gaps[pending], gradients[pending] = verdict
            pending = pending[moved & (verdict.gaps > self._tol)]
        return Codes.from_dense(weights * scales, objectives, gaps)
