"""The two solvers that work from the Gram matrix of the atoms."""

import threading

import numpy as np

from rpdask.coding.codes import Codes, code_dtype
from rpdask.coding.judging import judge
from rpdask.kernels.jit import frozen
from rpdask.kernels.lasso.active_set import solve_rows
from rpdask.kernels.lasso.descent import descend
from rpdask.kernels.lasso.layout import Problem, make_workspace

# The factor of a larger support would outgrow every cache. Coordinate descent finishes those.
LARGEST_SUPPORT = 2048
_DESCENT_ROUNDS = 200
_SWEEPS_IN_A_ROUND = 5
_NO_FLOAT32, _NO_FLOAT64 = frozen(np.empty(0, np.float32)), frozen(np.empty(0))


class _Memory(threading.local):
    """Each thread's own, kept from tile to tile."""

    def __init__(self, problem: Problem, capacity: int) -> None:
        self.work = make_workspace(problem, capacity)
        self.rows, self._values, self._indices = 0, np.empty(0), np.empty(0, np.int32)

    def resize(self, rows: int) -> None:
        if (most := rows * self.work.capacity) > len(self._values):
            self._values, self._indices = np.empty(most), np.empty(most, np.int32)
        self.rows, starts = rows, np.zeros(rows + 1, np.int64)
        self.codes = self._values, self._indices, starts, np.empty(rows), np.empty(rows)


class GramSolver:
    def __init__(self, problem: Problem, tol: float, has_ridges: bool) -> None:
        self.problem, self._tol = problem, tol
        rank = problem.n_atoms if has_ridges else problem.n_features
        self._memory = _Memory(problem, min(problem.n_atoms, rank, LARGEST_SUPPORT) + 1)

    def active_set(self, signals: np.ndarray) -> Codes:
        values, indices, starts, objectives, gaps = self._run(signals)
        in_use = values[: starts[-1]], indices[: starts[-1]], starts, objectives, gaps
        return Codes(*map(np.copy, in_use))

    def fill_if_proved(self, signal: np.ndarray, code: np.ndarray) -> bool:
        """`active_set` for one signal and its dense code, where every NumPy call counts."""
        values, indices, starts, _, gaps = self._run(signal[None])
        if proved := gaps[0] <= self._tol:
            used = starts[1]
            code.put(indices[:used], values[:used])
        return proved

    def _run(self, signals: np.ndarray) -> tuple[np.ndarray, ...]:
        memory = self._memory
        if memory.rows != len(signals):
            memory.resize(len(signals))
        flat = frozen(signals.astype(code_dtype(signals.dtype), copy=False).ravel())
        pair = (flat, _NO_FLOAT64) if flat.itemsize == 4 else (_NO_FLOAT32, flat)
        solve_rows(self.problem, memory.work, pair, self._tol, memory.codes)
        return memory.codes

    def descent(self, signals: np.ndarray, start: np.ndarray) -> Codes:
        """Improve the dense codes `start` until they reach the tolerance or stop improving."""
        problem, scales = self.problem, self.problem.scales
        weights = np.divide(start, scales, out=np.zeros_like(start), where=scales > 0)
        # A start that is worse than no code at all, or not even finite, is dropped.
        helps = judge(problem, signals, weights).objectives <= np.vecdot(signals, signals) / 2
        weights[~helps] = 0
        objectives, gaps, gradients = judge(problem, signals, weights)
        pending, updates = np.flatnonzero(gaps > self._tol), _SWEEPS_IN_A_ROUND * len(scales)
        for _ in range(_DESCENT_ROUNDS):
            if not len(pending):
                break
            for row in pending:
                descend(self.problem, weights[row], gradients[row], updates)
            verdict = judge(problem, signals[pending], weights[pending])
            moved = verdict.gaps != gaps[pending]
            objectives[pending], gaps[pending], gradients[pending] = verdict
            pending = pending[moved & (verdict.gaps > self._tol)]
        return Codes.from_dense(weights * scales, objectives, gaps)
