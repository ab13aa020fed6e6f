"""Orthogonal matching pursuit: the atom most like the residual enters, and all are fitted anew."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from rpdask.coding.codes import Codes, code_dtype
from rpdask.coding.solvers.base import TILE_VALUES, CompiledMethod, Method, Solver
from rpdask.coding.solvers.problems import CACHED_VALUES
from rpdask.graphs.executor import each
from rpdask.kernels.coding import coarse
from rpdask.kernels.coding.layout import Problem, odd_stride
from rpdask.kernels.coding.pursuit import NOISE, make_group, pursue_rows
from rpdask.kernels.memory import aligned_zeros, padded, slices

# An atom this near to the span of a code differs from it only as rounding to float32 would.
_DEPENDENT = 3e-7


class Pursuit(Solver):
    """A near tie would change all later choices, so float64 signals never see float32."""

    @property
    def _most(self) -> int:
        # With neither limit, a tenth of the features, as in scikit-learn.
        default = max(1, self.n_features // 10) if self.settings.max_error is None else np.inf
        return int(min(self.settings.n_nonzero or default, self.n_atoms, self.n_features))

    def _methods(self, dtype: Any, n_rows: int = 0) -> list[Method]:
        if not self._gram_fits(dtype.type):
            return self._masked_methods(dtype)
        wider = dtype == np.float32 and self._gram_fits(np.float64)
        surest = partial(self._from_atoms, np.float64)
        return [self._compiled(dtype.type), *[self._later(np.float64)] * wider, surest]

    def _masked_methods(self, dtype: Any) -> list[Method]:
        return [partial(self._from_atoms, dtype)]

    def _compile(self, problem: Problem) -> CompiledMethod:
        span = problem.span
        stride = odd_stride(padded(span, coarse.RUN), np.int16)
        gram = aligned_zeros((self.n_atoms, stride), np.int16)

        def fill(band: slice) -> None:
            coarse.fill_fixed(problem.gram[band], span, gram[band])

        each(fill, slices(self.n_atoms, -(-CACHED_VALUES // span)))
        group = partial(make_group, problem, gram, self._most, self.settings.max_error or 0.0)
        return CompiledMethod(pursue_rows, problem, self._most, group)

    def _from_atoms(self, precision: Any, signals: np.ndarray) -> Codes:
        """With no Gram matrix. Atoms are chosen in `precision`, and fitted in float64."""
        problem = self._problem()
        atoms = problem.atoms[: self.n_atoms, : self.n_features]
        pursue = partial(self._pursue, atoms, atoms.astype(precision, copy=False))
        parts = slices(len(signals), max(1, TILE_VALUES // (self._most * self.n_features)))
        codes = Codes.stack([pursue(signals[part]) for part in parts])
        return codes._replace(values=codes.values * problem.scales[codes.indices])

    def _pursue(self, atoms: np.ndarray, rough: np.ndarray, signals: np.ndarray) -> Codes:
        """All rows step together, each with a QR factor of the atoms that it has chosen."""
        (n, d), most, seen = signals.shape, self._most, ~np.isnan(signals)
        residuals = np.where(seen, signals, 0).astype(np.float64)
        noise, finest = (NOISE * np.finfo(t).eps for t in (code_dtype(signals.dtype), np.float64))
        norms = np.linalg.norm(residuals, axis=1)
        lengths = np.ones((n, 1), rough.dtype) if seen.all() else np.sqrt(seen @ rough.T**2)
        lengths[lengths == 0] = np.inf
        basis, factor = np.zeros((n, most, d)), np.tile(np.eye(most), (n, 1, 1))
        chosen, coordinates = np.zeros((n, most), np.int32), np.zeros((n, most, 1))
        live = np.arange(n)
        for step in range(most):
            errors = np.vecdot(residuals[live], residuals[live])
            unfinished = errors > (self.settings.max_error or 0)
            if not len(live := live[unfinished]):
                break
            left = np.sqrt(errors[unfinished])
            units = (residuals[live] / left[:, None]).astype(rough.dtype)
            best = (abs(units @ rough.T) / lengths[live]).argmax(axis=1)
            new, earlier, inside = atoms[best] * seen[live], basis[live, :step], 0
            size, pull = np.linalg.norm(new, axis=1), abs(np.vecdot(new, residuals[live]))
            for _ in range(2):  # Once leaves too much of a nearly dependent atom.
                overlaps = np.vecdot(earlier, new[:, None])
                new, inside = new - (overlaps[:, None] @ earlier)[:, 0], inside + overlaps
            outside = np.linalg.norm(new, axis=1)
            # As in the kernel: the rounding of the signal, of the atom, and of this arithmetic.
            floors = noise * norms[live] * outside, noise * left * size, finest * norms[live] * size
            helps = (pull > np.max(floors, axis=0)) & (outside > _DEPENDENT * size)
            live, new = live[helps], new[helps] / outside[helps, None]
            chosen[live, step], basis[live, step] = best[helps], new
            factor[live, : step + 1, step] = np.c_[inside, outside][helps]
            coordinates[live, step] = np.vecdot(new, residuals[live])[:, None]
            residuals[live] -= coordinates[live, step] * new
        used = np.s_[:, : step + 1]
        weights = np.linalg.solve(factor[*used, : step + 1], coordinates[used]).ravel()
        places = np.arange(n).repeat(step + 1), chosen[used].ravel()
        found = sparse.csr_array((weights, places), (n, self.n_atoms))
        found.eliminate_zeros()
        objectives = np.vecdot(residuals, residuals) / 2
        return Codes(found.data, found.indices, found.indptr, objectives, np.zeros(n))
