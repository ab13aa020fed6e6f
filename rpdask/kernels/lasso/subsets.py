"""The two steps of the solver that has no Gram matrix: judge codes, and pick atoms to try next."""

import math

import numpy as np

from rpdask.kernels.jit import kernel
from rpdask.kernels.lanes import advance, pointers
from rpdask.kernels.lasso.correlations import fill_gram, fill_panels
from rpdask.kernels.lasso.duality import judge
from rpdask.kernels.lasso.layout import Problem
from rpdask.kernels.lasso.proof import dot


@kernel
def judge_roughly(
    arrays: Problem,
    codes: tuple[np.ndarray, np.ndarray, np.ndarray],
    residuals: np.ndarray,
    lengths: np.ndarray,
    products: np.ndarray,
    out: np.ndarray,
) -> None:
    """`out` gets an objective and a gap for each row of the CSR weights `codes`.

    `lengths` holds those of the signals, and the divisors of the residuals whose rough `products`
    with the atoms are given. Each product becomes its atom's violation, or inf if that is in use.
    """
    problem, (source,), (values, indices, starts) = pointers(arrays), pointers((residuals,)), codes
    atoms, (weights, gradient) = np.empty(problem.n_atoms, np.intp), np.empty((2, problem.n_atoms))
    width = problem.width
    for row in range(len(residuals)):
        residual, length = advance(source, row * width), lengths[1, row]
        margin = (problem.n_features + 4) * problem.epsilon * length
        inverse = 1 / length
        energy, listed = dot(residual, residual, width), 0
        for i in range(starts[row], starts[row + 1]):
            atom = indices[i]
            pull = problem.ridges[atom] * values[i]
            atoms[listed], weights[listed] = atom, values[i]
            gradient[listed] = dot(advance(problem.atoms, atom * width), residual, width) - pull
            products[row, atom], energy, listed = np.inf, energy + pull * values[i], listed + 1
        for atom in range(problem.n_atoms):
            value = products[row, atom] * length
            excess = max(value, problem.mirror * value) - problem.thresholds[atom]
            if -margin < excess < np.inf:
                value += math.copysign(margin, value)
                # A plain violator need not be exact, since its row is far from done.
                if excess < 4 * margin:
                    value = dot(advance(problem.atoms, atom * width), residual, width)
                excess = max(value, problem.mirror * value) - problem.thresholds[atom]
                atoms[listed], weights[listed], gradient[listed] = atom, 0.0, value
                listed += 1
            products[row, atom] = excess * inverse
        out[0, row], out[1, row] = judge(
            problem, atoms, weights, gradient, listed, energy, lengths[0, row], 0.0
        )


@kernel
def restrict(
    source: Problem,
    ranks: np.ndarray,
    least: float,
    target: Problem,
    spare: np.ndarray,
    chosen: np.ndarray,
) -> None:
    """Fill `target` with the atoms that rank above `least`, and as many of that rank as fit."""
    ties, place = len(chosen), 0
    for atom in range(source.n_atoms):
        ties -= ranks[atom] > least
    for atom in range(source.n_atoms):
        if not (ranks[atom] > least or (ranks[atom] == least and ties > 0)):
            continue
        for column in range(source.width):
            target.atoms[place, column] = source.atoms[atom, column]
        target.thresholds[place] = source.thresholds[atom]
        target.rough_thresholds[place] = source.rough_thresholds[atom]
        target.ridges[place], target.scales[place] = source.ridges[atom], source.scales[atom]
        chosen[place], place, ties = atom, place + 1, ties - (ranks[atom] == least)
    fill_panels(target.atoms, spare, target.panels)
    fill_gram(target.atoms, target.ridges, spare, target.panels, target.gram, 0, len(chosen))
