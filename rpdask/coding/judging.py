"""Exact gradients and duality gaps of dense codes, by matrix products with the atoms."""

from typing import NamedTuple

import numpy as np

from rpdask.kernels.lasso.duality import judge_rows
from rpdask.kernels.lasso.layout import Problem


class Verdict(NamedTuple):
    objectives: np.ndarray
    gaps: np.ndarray
    gradients: np.ndarray


def judge(problem: Problem, signals: np.ndarray, weights: np.ndarray) -> Verdict:
    """`weights` are the codes of float64 `signals` against the problem's scaled atoms."""
    atoms = problem.atoms[: problem.n_atoms, : problem.n_features]
    used = np.flatnonzero(weights.any(axis=0))
    residuals = signals - weights[:, used] @ atoms[used]
    gradients = residuals @ atoms.T
    gradients[:, used] -= problem.ridges[used] * weights[:, used]
    energies = np.vecdot(residuals, residuals) + weights[:, used] ** 2 @ problem.ridges[used]
    norms = np.linalg.norm(signals, axis=1)
    out = np.empty((2, len(signals)))
    judge_rows(problem, np.arange(problem.n_atoms), weights, gradients, energies, norms, out)
    return Verdict(out[0], out[1], gradients)
