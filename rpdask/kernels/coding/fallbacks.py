"""The loops of the lasso's slower methods: judge codes, pick a working set, and descend."""

import math

import numpy as np

from rpdask.kernels.coding.correlations import fill_gram, fill_panels
from rpdask.kernels.coding.layout import Problem
from rpdask.kernels.coding.proof import dot, judge
from rpdask.kernels.jit import kernel
from rpdask.kernels.lanes import advance, pointers


@kernel
def judge_rows(
    arrays: Problem,
    codes: tuple[np.ndarray, np.ndarray, np.ndarray],
    residuals: np.ndarray,
    lengths: np.ndarray,
    products: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out`, float64 (2, rows), with the objectives and gaps of the CSR weights `codes`.

    `residuals` is float64 (rows, width). `lengths`, like `out`, holds those of the signals, and
    the divisors of the residuals whose `products` with the atoms are given, rough (rows, span).
    Each product becomes its atom's violation, or inf if that is in use.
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
            problem, atoms, weights, gradient, listed, energy, lengths[0, row]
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
    """Fill `target` with the atoms that rank above `least`, and as many of that rank as fit.

    `chosen`, intp, gets their numbers. `ranks` is float32 (span,), `spare` (its span, features).
    """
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


@kernel
def descend(problem: Problem, weights: np.ndarray, gradient: np.ndarray, updates: int) -> None:
    """Greedy coordinate descent, in place on two float64 (n_atoms,). It needs no factor."""
    for _ in range(updates):
        chosen, change = 0, 0.0
        for j in range(problem.n_atoms):
            target, threshold = weights[j] + gradient[j], problem.thresholds[j]
            shrunk = max(target - threshold, 0.0)
            if problem.mirror < 0:
                shrunk += min(target + threshold, 0.0)
            if abs(shrunk - weights[j]) > abs(change):
                chosen, change = j, shrunk - weights[j]
        if change == 0:
            return
        weights[chosen] += change
        row = problem.gram[chosen]
        for j in range(problem.n_atoms):
            gradient[j] -= change * row[j]
