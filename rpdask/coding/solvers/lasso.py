"""The lasso and the elastic net: an active set in float32, and surer methods behind it."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from math import isqrt
from typing import Any

import numpy as np

from rpdask.coding.codes import Codes, code_dtype
from rpdask.coding.signals import SMALLEST
from rpdask.coding.solvers import fallbacks
from rpdask.coding.solvers.base import LARGE, CompiledMethod, Method, Solver
from rpdask.kernels.coding.active_set import solve_rows
from rpdask.kernels.coding.layout import SCANNED, Problem
from rpdask.kernels.memory import padded

# The factor of a larger support would outgrow every cache. Coordinate descent finishes those.
LARGEST_SUPPORT = 2048
# The Gram matrix of large atoms is repaid once there is a row for every so many atoms.
_ATOMS_FOR_A_ROW = 8
# An objective under this may be that of a signal whose squares have vanished.
_FAINT = SMALLEST**2


class Lasso(Solver):
    _rows_seen = 0

    def solve_one(
        self, signal: np.ndarray, watch: Callable[[float, float], Any] | None = None
    ) -> np.ndarray:
        code = np.zeros(self.n_atoms, code_dtype(signal.dtype))
        if watch and SMALLEST <= np.abs(signal, dtype=np.float64).max() < np.inf:
            for codes in self._rounds(signal[None], step=2):
                watch(codes.objectives.item(), codes.gaps.item())
            return self._dense_code(codes, code.dtype)
        if self._gram_fits(np.float32):
            # Straight from the kernel's memory, since here every NumPy call counts.
            arrays = self._compiled(np.float32).run(signal[None])
            values, indices, (_, used), (objective,), (gap,) = arrays
            if gap <= self.settings.tol and objective > _FAINT:
                code.put(indices[:used], values[:used])
                return code
        return super().solve_one(signal, watch)

    def _methods(self, dtype: Any, n_rows: int = 0) -> list[Method]:
        if not self._gram_fits(np.float32):
            self._problem(np.float32, gram=False)
            return [self._without_gram]
        surer = self._in_float64 if self._gram_fits(np.float64) else self._without_gram
        if n_rows and self._is_few(n_rows):
            self._problem(np.float32, gram=False)
            return [partial(self._without_gram, sparingly=True), self._later(np.float32), surer]
        return [self._compiled(np.float32), surer]

    def _masked_methods(self, dtype: Any) -> list[Method]:
        return [self._later(np.float32, False), self._later(np.float64, False), self._one_by_one]

    def _one_by_one(self, signals: np.ndarray) -> Codes:
        """Each row against the seen part of the atoms, as a problem of its own."""
        rows = zip(signals, ~np.isnan(signals), strict=True)
        return Codes.stack(
            [Lasso(self.atoms[:, seen], self.settings).solve(row[None, seen]) for row, seen in rows]
        )

    def _compile(self, problem: Problem) -> CompiledMethod:
        rank = problem.n_atoms if self.settings.l2 else problem.n_features
        capacity = min(problem.n_atoms, rank, LARGEST_SUPPORT) + 1
        return CompiledMethod(solve_rows, problem, capacity, partial(float, self.settings.tol))

    def _is_few(self, n_rows: int) -> bool:
        """Whether these rows, and all before them, are too few to repay a Gram matrix."""
        self._rows_seen += n_rows
        is_large = self.atoms.size >= LARGE and (np.float32, True) not in self._problems
        return is_large and self._rows_seen <= self.n_atoms // _ATOMS_FOR_A_ROW

    def _in_float64(self, signals: np.ndarray) -> Codes:
        active_set, tol = self._compiled(np.float64), self.settings.tol
        codes = active_set(signals)
        if len(missed := codes.missed(tol)):
            start = codes.matrix(self.n_atoms)[missed].toarray()
            better = fallbacks.descent(active_set.problem, signals[missed], start, tol)
            codes = codes.replacing(missed, better, self.n_atoms)
        return codes

    def _without_gram(self, signals: np.ndarray, sparingly: bool = False) -> Codes:
        """`sparingly` gives up on rows whose working sets would cost more than the Gram matrix."""
        # At this size the Gram matrix of a working set costs about as much as a scan of all atoms.
        step = padded(isqrt(self.n_atoms), SCANNED)
        return deque(self._rounds(signals, step, 2 * step if sparingly else None), maxlen=1)[0]

    def _rounds(self, signals: np.ndarray, step: int, most: int | None = None) -> Iterator[Codes]:
        def solve_surely(atoms: np.ndarray, signal: np.ndarray) -> Codes:
            return Lasso(self.atoms[atoms], self.settings)._in_float64(signal[None])

        problem, tol = self._problem(np.float32, gram=False), self.settings.tol
        return fallbacks.working_sets(
            problem, signals, tol, self._compile, solve_surely, step, most
        )
