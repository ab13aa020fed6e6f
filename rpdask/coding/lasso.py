"""A dictionary and a penalty, ready to code any block of signals."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from functools import cached_property
from typing import Any

import numpy as np

from rpdask.coding import working_set
from rpdask.coding.codes import Codes, code_dtype
from rpdask.coding.gram import GramSolver
from rpdask.coding.settings import Penalty
from rpdask.coding.signals import dense, require_finite
from rpdask.coding.tally import Tally
from rpdask.graphs.blas import one_blas_thread
from rpdask.kernels.lasso.layout import Problem, make_problem

GRAM_BYTES = 2**28
# Fixed, so that no result depends on the number of threads.
_PIECES = 16


class Lasso:
    """Each row goes to the fastest solver first, and on to the next until its gap is within tol.

    Gram matrices are made on first use in each process. They never travel with the object.
    """

    def __init__(self, atoms: np.ndarray, penalty: Penalty) -> None:
        self.atoms, self.penalty = atoms, penalty
        self.n_atoms, self.n_features = atoms.shape
        # The most rows that are coded at a time, and the fewest that are worth a thread.
        self.tile = max(1, min(max(256, 2**19 // self.n_atoms), 2**22 // max(atoms.shape)))
        self.least_tile = min(self.tile, max(8, 2**15 // self.n_atoms))
        self._solvers: dict[type, GramSolver] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Lasso, (self.atoms, self.penalty)

    def solve(self, signals: Any, start: int = 0, pool: Executor | None = None) -> Codes:
        """Code dense or CSR rows, of which the first is row `start` of the whole input."""
        n, dtype = signals.shape[0], code_dtype(signals.dtype)
        step = min(self.tile, self.share_of(n)) if pool else self.tile

        def solve_from(first: int) -> Codes:
            codes = self._solve_tile(dense(signals[first : first + step]), start + first)
            return codes._replace(values=codes.values.astype(dtype, copy=False))

        if pool and self._gram_fits(np.float32):
            self._solver(np.float32, pool.map)  # Or one thread would make it while the rest wait.
        each = pool.map if pool and n > step else map
        return Codes.stack(list(each(solve_from, range(0, n, step))))

    def share_of(self, n_rows: int) -> int:
        """Rows in a piece of work, so that even a small input keeps several threads busy."""
        return max(self.least_tile, -(-n_rows // _PIECES))

    def solve_one(
        self, signal: np.ndarray, watch: Callable[[float, float], Any] | None = None
    ) -> np.ndarray:
        """The dense code. `watch(objective, gap)` is called after each of a few small rounds."""
        code = np.zeros(self.n_atoms, code_dtype(signal.dtype))
        if watch:
            require_finite(signal[None], 0)
            for state in self._rounds(signal[None], newcomers=2):
                codes = Codes.from_dense(*state)
                watch(codes.objectives.item(), codes.gaps.item())
        elif self._gram_fits(np.float32) and self._solver(np.float32).fill_if_proved(signal, code):
            return code
        else:
            codes = self.solve(signal[None])
        Tally.of(codes, self.penalty.tol).report()
        code[codes.indices] = codes.values
        return code

    def _gram_fits(self, precision: type) -> bool:
        return np.dtype(precision).itemsize * self.n_atoms**2 <= GRAM_BYTES

    @cached_property
    def _problem(self) -> Problem:
        return make_problem(self.atoms, self.penalty.alpha, self.penalty.l2, self.penalty.positive)

    def _solver(self, precision: type, each: Callable[..., Any] = map) -> GramSolver:
        with self._lock:
            if precision not in self._solvers:
                with one_blas_thread:
                    solver = GramSolver(self._problem, precision, self.penalty.tol, each)
                self._solvers[precision] = solver
            return self._solvers[precision]

    def _solve_tile(self, signals: np.ndarray, start: int) -> Codes:
        if not self._gram_fits(np.float32):
            require_finite(signals, start)
            return self._without_gram(signals)
        codes = self._solver(np.float32).active_set(signals)
        if len(missed := self._missed(codes)):
            require_finite(signals, start)
            fits = self._gram_fits(np.float64)
            better = (self._in_float64 if fits else self._without_gram)(signals[missed])
            codes = codes.replacing(missed, better, self.n_atoms)
        return codes

    def _missed(self, codes: Codes) -> np.ndarray:
        return (~(codes.gaps <= self.penalty.tol)).nonzero()[0]

    def _in_float64(self, signals: np.ndarray) -> Codes:
        solver, signals = self._solver(np.float64), signals.astype(np.float64)
        codes = solver.active_set(signals)
        if len(missed := self._missed(codes)):
            better = solver.descent(signals[missed], codes.matrix(self.n_atoms)[missed].toarray())
            codes = codes.replacing(missed, better, self.n_atoms)
        return codes

    def _without_gram(self, signals: np.ndarray) -> Codes:
        return Codes.from_dense(*deque(self._rounds(signals, newcomers=128), maxlen=1)[0])

    def _rounds(self, signals: np.ndarray, newcomers: int) -> Iterator[tuple[np.ndarray, ...]]:
        def solve_among(atoms: np.ndarray, signal: np.ndarray) -> Codes:
            return Lasso(self.atoms[atoms], self.penalty)._in_float64(signal[None])

        return working_set.rounds(self._problem, signals, self.penalty.tol, solve_among, newcomers)
