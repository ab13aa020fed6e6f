"""A dictionary and a penalty, ready to code any block of signals."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import isqrt
from typing import Any

import numpy as np

from rpdask.coding import working_set
from rpdask.coding.codes import Codes, code_dtype
from rpdask.coding.gram import GramSolver
from rpdask.coding.problems import Each, fill_room, make_problem, with_room
from rpdask.coding.settings import Penalty
from rpdask.coding.signals import dense, require_finite
from rpdask.coding.tally import Tally
from rpdask.graphs.blas import one_blas_thread
from rpdask.kernels.lasso.layout import SCANNED, Problem
from rpdask.kernels.memory import padded, slices

GRAM_BYTES = 2**28
# Atoms of this many values outgrow the cache, so a scan of them should serve many rows.
_LARGE = 2**20

# Dense or CSR signals, and the number of the first in the whole input.
Rows = tuple[Any, int]


class Lasso:
    """Each row goes to the fastest solver first, and on to the next until its gap is within tol.

    Gram matrices are made on first use in each process. They never travel with the object.
    """

    def __init__(self, atoms: np.ndarray, penalty: Penalty) -> None:
        self.atoms, self.penalty = atoms, penalty
        self.n_atoms, self.n_features = atoms.shape
        # The most rows that are coded at a time, and the fewest that are worth a thread.
        self.tile = max(1, min(max(256, 2**19 // self.n_atoms), 2**22 // max(atoms.shape)))
        self.least_tile = min(
            self.tile, max(48 if atoms.size >= _LARGE else 8, 2**15 // self.n_atoms)
        )
        self._solvers: dict[type, GramSolver] = {}
        self._problem: Problem | None = None
        self._rows_seen, self._lock = 0, threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Lasso, (self.atoms, self.penalty)

    def solve(self, signals: Any, start: int = 0) -> Codes:
        """Code dense or CSR rows, of which the first is row `start` of the whole input."""
        tiles = (
            (signals[part], start + part.start) for part in slices(signals.shape[0], self.tile)
        )
        return Codes.stack([self._solve_tile(tile, few=False) for tile in tiles])

    def solve_all(self, blocks: list[Rows], threads: int) -> Codes:
        """Code a whole input that is in memory."""
        n = sum(signals.shape[0] for signals, _ in blocks)
        few, tiles = self._is_few(n), list(self._shrinking_tiles(blocks, n, threads))
        with ThreadPoolExecutor(threads) as pool:
            # Made here, or one thread would make it while the rest wait.
            if few or not self._gram_fits(np.float32):
                self._gramless(pool.map)
            else:
                self._solver(np.float32, pool.map)
            each: Each = pool.map if len(tiles) > 1 else map
            return Codes.stack(list(each(partial(self._solve_tile, few=few), tiles)))

    def solve_one(
        self, signal: np.ndarray, watch: Callable[[float, float], Any] | None = None
    ) -> np.ndarray:
        """The dense code. `watch(objective, gap)` is called after each of a few small rounds."""
        code = np.zeros(self.n_atoms, code_dtype(signal.dtype))
        if watch:
            require_finite(signal[None], 0)
            for codes in self._rounds(signal[None], step=2):
                watch(codes.objectives.item(), codes.gaps.item())
        elif self._gram_fits(np.float32) and self._solver(np.float32).fill_if_proved(signal, code):
            return code
        else:
            codes = self.solve(signal[None])
        Tally.of(codes, self.penalty.tol).report()
        code[codes.indices] = codes.values
        return code

    def _shrinking_tiles(self, blocks: list[Rows], n_rows: int, threads: int) -> Iterator[Rows]:
        """Smaller towards the end, so that the threads finish together."""
        for signals, start in blocks:
            first = 0
            while first < signals.shape[0]:
                share = max(self.least_tile, (n_rows - start - first) // (2 * threads))
                # Correlations are found six rows at a time.
                last = first + min(self.tile, padded(share, 6))
                yield signals[first:last], start + first
                first = last

    def _gram_fits(self, precision: type) -> bool:
        return np.dtype(precision).itemsize * self.n_atoms**2 <= GRAM_BYTES

    def _is_few(self, n_rows: int) -> bool:
        """Whether these rows, and all before them, are too few to repay a Gram matrix."""
        self._rows_seen += n_rows
        is_large = self.atoms.size >= _LARGE and np.float32 not in self._solvers
        return is_large and self._rows_seen <= self.n_atoms // 8

    def _gramless(self, each: Each = map) -> Problem:
        with self._lock:
            if self._problem is None:
                self._problem = self._prepared(np.float32, each, gram=False)
            return self._problem

    def _solver(self, precision: type, each: Each = map) -> GramSolver:
        with self._lock:
            if precision not in self._solvers:
                problem = self._prepared(precision, each, gram=True)
                self._solvers[precision] = GramSolver(
                    problem, self.penalty.tol, self.penalty.l2 > 0
                )
                self._problem = self._problem or (problem if precision is np.float32 else None)
            return self._solvers[precision]

    def _prepared(self, precision: type, each: Each, gram: bool) -> Problem:
        with one_blas_thread:
            plain = self._problem or make_problem(self.atoms, self.penalty, each)
            return fill_room(with_room(plain, precision, gram), each)

    def _solve_tile(self, tile: Rows, few: bool) -> Codes:
        rows, start = tile
        signals, fits = dense(rows), self._gram_fits(np.float32)
        if fits and not few:
            codes = self._with_gram(signals, start)
        else:
            require_finite(signals, start)
            codes = self._without_gram(signals, sparingly=fits)
            if fits and len(missed := self._missed(codes)):
                codes = codes.replacing(missed, self._with_gram(signals[missed], 0), self.n_atoms)
        return codes._replace(values=codes.values.astype(code_dtype(rows.dtype), copy=False))

    def _with_gram(self, signals: np.ndarray, start: int) -> Codes:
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

    def _without_gram(self, signals: np.ndarray, sparingly: bool = False) -> Codes:
        """`sparingly` gives up on rows whose working sets would cost more than the Gram matrix."""
        # At this size the Gram matrix of a working set costs about as much as a scan of all atoms.
        step = padded(isqrt(self.n_atoms), SCANNED)
        return deque(self._rounds(signals, step, 2 * step if sparingly else None), maxlen=1)[0]

    def _rounds(self, signals: np.ndarray, step: int, most: int | None = None) -> Iterator[Codes]:
        def solve_surely(atoms: np.ndarray, signal: np.ndarray) -> Codes:
            return Lasso(self.atoms[atoms], self.penalty)._in_float64(signal[None])

        problem, tol = self._gramless(), self.penalty.tol
        return working_set.rounds(problem, signals, tol, solve_surely, step, most)
