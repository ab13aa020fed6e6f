"""The solvers. Each is a `Solver`, and codes one tile of signals in its own way."""

import numpy as np

from rpdask.coding.settings import CodingSettings
from rpdask.coding.solvers.base import Solver
from rpdask.coding.solvers.lasso import Lasso
from rpdask.coding.solvers.pursuit import Pursuit
from rpdask.coding.solvers.simplex import Simplex

__all__ = ["Solver", "make_solver"]


def make_solver(atoms: np.ndarray, settings: CodingSettings) -> Solver:
    kind = Pursuit if settings.algorithm == "omp" else Simplex if settings.sum_to_one else Lasso
    return kind(atoms, settings)
