"""Unmixing: codes that are not negative and sum to one."""

from functools import cached_property
from typing import Any

import numpy as np

from rpdask.coding.solvers.base import CompiledMethod, Method, Solver
from rpdask.coding.solvers.problems import blank_problem
from rpdask.kernels.coding.layout import Problem
from rpdask.kernels.coding.simplex import unmix_rows

# A pivot costs the square of the atoms, and as many digits as their condition number has.
_MOST_PIVOTED, _WORST_CONDITION = 32, 1e7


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
        more = self._scale, _tableau(problem)
        return CompiledMethod(unmix_rows, problem, capacity, lambda: more)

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


def _tableau(problem: Problem) -> np.ndarray:
    """The start of `pivoting.guess`. It is empty where that would not pay."""
    n, none = problem.n_atoms, np.empty((0, 0))
    if not problem.has_gram or n > _MOST_PIVOTED:
        return none
    system = np.block([[problem.gram[:, :n], np.ones((n, 1))], [np.ones(n), 0]])
    if not np.linalg.cond(system) < _WORST_CONDITION:
        return none
    tableau = np.zeros((n + 1, problem.span))
    tableau[:, :n] = np.linalg.inv(system)[:, :n]
    return tableau
