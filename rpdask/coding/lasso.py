"""A dictionary and a penalty, ready to code any block of signals."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from rpdask.coding import working_set
from rpdask.coding.codes import Codes, code_dtype
from rpdask.coding.gram import GramSolver
from rpdask.coding.settings import Penalty
from rpdask.graphs.blas import one_blas_thread
from rpdask.kernels.lasso.layout import Problem, make_problem

GRAM_BYTES = 2**28


class Lasso:
    """Each row goes to the fastest solver first, and on to the next until its gap is within tol.

    Gram matrices are made on first use in each process. They never travel with the object.
    """

    def __init__(self, atoms: np.ndarray, penalty: Penalty) -> None:
        self.atoms, self.penalty = atoms, penalty
        self.n_atoms, self.n_features = atoms.shape
        # Rows coded at a time: enough for a fast matrix product, and few enough for the cache.
        self.tile = max(1, min(max(256, 2**17 // self.n_atoms), 2**22 // max(atoms.shape)))
        self._solvers: dict[type, GramSolver] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Lasso, (self.atoms, self.penalty)

    def solve(self, signals: Any, start: int = 0) -> Codes:
        """Code dense or CSR rows, of which the first is row `start` of the whole input."""
        tiles = []
        with np.errstate(all="ignore"):  # Overflow in float32 sends the row on to float64.
            for first in range(0, signals.shape[0], self.tile):
                tile = signals[first : first + self.tile]
                tile = tile.toarray() if sparse.issparse(tile) else tile
                tiles.append(self._solve_tile(tile, start + first))
        return _rounded(Codes.stack(tiles), code_dtype(signals.dtype))

    def solve_watched(self, signal: np.ndarray, watch: Callable[[float, float], Any]) -> Codes:
        """Code one signal in small rounds, and call `watch(objective, gap)` after each."""
        require_finite(signal[None], 0)
        for codes, objectives, gaps in self._rounds(signal[None], newcomers=2):
            watch(float(objectives[0]), float(gaps[0]))
            latest = Codes.from_dense(codes, objectives, gaps)
        return _rounded(latest, code_dtype(signal.dtype))

    @cached_property
    def _problem(self) -> Problem:
        return make_problem(self.atoms, self.penalty.alpha, self.penalty.l2, self.penalty.positive)

    def _solver(self, precision: type) -> GramSolver:
        with self._lock:
            if precision not in self._solvers:
                with one_blas_thread:
                    solver = GramSolver(self._problem, precision, self.penalty.tol)
                self._solvers[precision] = solver
            return self._solvers[precision]

    def _solve_tile(self, signals: np.ndarray, start: int) -> Codes:
        if 4 * self.n_atoms**2 > GRAM_BYTES:
            require_finite(signals, start)
            return self._without_gram(signals)
        codes = self._solver(np.float32).active_set(signals)
        if len(missed := self._missed(codes)):
            require_finite(signals, start)
            fits = 8 * self.n_atoms**2 <= GRAM_BYTES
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


def require_finite(signals: Any, start: int) -> None:
    n_features = signals.shape[1]
    with np.errstate(invalid="ignore"):
        finite = np.isfinite(signals @ np.full(n_features, 1 / n_features))
    if not finite.all():
        raise ValueError(f"row {start + finite.argmin()} holds NaN or inf")


def _rounded(codes: Codes, dtype: np.dtype) -> Codes:
    return codes._replace(values=codes.values.astype(dtype, copy=False))
