"""Unmixing: codes that are not negative and sum to one."""

from functools import cached_property, partial
from typing import Any

import numpy as np

from rpdask.coding.solvers.base import CompiledMethod, Method, Solver
from rpdask.coding.solvers.problems import blank_problem
from rpdask.kernels.coding.layout import Problem
from rpdask.kernels.coding.simplex import unmix_rows


class Simplex(Solver):
    """Moving atoms and signals together changes no code, so the mean atom is taken off both.

    What spectra have in common then costs no digits, however nearly equal they are.
    """

    def _methods(self, dtype: Any, n_rows: int = 0) -> list[Method]:
        return [self._compiled(np.float64, self._gram_fits(np.float64))]

    def _masked_methods(self, dtype: Any) -> list[Method]:
        return [self._later(np.float64, gram=False)]

    def _compile(self, problem: Problem) -> CompiledMethod:
        rank = problem.n_atoms if self.settings.l2 else problem.n_features + 1
        capacity = min(problem.n_atoms, rank + 1)
        return CompiledMethod(unmix_rows, problem, capacity, partial(float, self._scale))

    @cached_property
    def _origin(self) -> np.ndarray:
        return self.atoms.mean(axis=0, dtype=np.float64)

    @cached_property
    def _scale(self) -> float:
        """Takes the longest atom, with its ridge, to length 1."""
        centred = self.atoms - self._origin
        return float(np.vecdot(centred, centred).max() + self.settings.l2 or 1) ** -0.5

    def _make_problem(self) -> Problem:
        n, d = self.atoms.shape
        problem = blank_problem(n, d, mirror=1.0)
        problem.atoms[:n, :d] = (self.atoms - self._origin) * self._scale
        problem.origin[:d], problem.scales[:] = self._origin, 1
        problem.ridges[:] = self.settings.l2 * self._scale**2
        return problem
