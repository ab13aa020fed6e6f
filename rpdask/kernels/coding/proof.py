"""Refining a rough code in float64, and proving how close to the optimum it then is."""

from typing import Any

from rpdask.kernels.coding import factor, support
from rpdask.kernels.coding.duality import judge
from rpdask.kernels.coding.layout import CANDIDATES, LONG, SHORT, Problem, Workspace
from rpdask.kernels.jit import helper
from rpdask.kernels.lanes import advance, filled, load, store, total, without_sign

# Below this, float32 rounding is no longer relative.
_TINY = 1e-30
_DOT_LANES = LONG // 2


@helper
def dot(a: Any, b: Any, width: int) -> float:
    sums = filled(a, 0.0, _DOT_LANES)
    for j in range(0, width, _DOT_LANES):
        sums = sums + load(a, j, _DOT_LANES) * load(b, j, _DOT_LANES)
    return total(sums)


@helper
def size(values: Any, n: int) -> float:
    """The L1 norm of `n` values that are followed by zeros."""
    sums = filled(values, 0.0, SHORT)
    for j in range(0, n, SHORT):
        sums = sums + without_sign(load(values, j, SHORT), -1.0)
    return total(sums)


@helper
def set_residual(problem: Problem, work: Workspace, n: int) -> None:
    for j in range(0, problem.width, LONG):
        values = load(work.signal, j, LONG)
        for i in range(n):
            atom = load(problem.atoms, work.members[i] * problem.width + j, LONG)
            values = values - atom * work.weights[i]
        store(work.residual, j, values * load(work.seen, j, LONG))


@helper
def _measure(problem: Problem, work: Workspace, first: int, last: int) -> None:
    for i in range(first, last):
        atom = work.members[i]
        product = dot(advance(problem.atoms, atom * problem.width), work.residual, problem.width)
        work.exact_gradient[i] = product - problem.ridges[atom] * work.weights[i]


@helper
def _measure_all(problem: Problem, work: Workspace, n: int, listed: int) -> float:
    """From a fresh residual. Returns twice the smooth part of the objective."""
    set_residual(problem, work, n)
    _measure(problem, work, 0, listed)
    energy = dot(work.residual, work.residual, problem.width)
    for i in range(n):
        energy += problem.ridges[work.members[i]] * work.weights[i] ** 2
    return energy


@helper
def _list_suspects(problem: Problem, work: Workspace, n: int, margin: float) -> int:
    """List after the support the atoms that the last scan put within `margin` of passing."""
    listed = n
    for lane in range(CANDIDATES):
        if work.scores[lane] > -margin:
            for atom in range(lane, problem.n_atoms, CANDIDATES):
                pull = max(work.gradient[atom], problem.mirror * work.gradient[atom])
                if pull - problem.thresholds[atom] > -margin:
                    work.members[listed] = atom
                    listed += 1
    return listed


@helper
def refine(
    problem: Problem, work: Workspace, norm: float, n: int, worst: float
) -> tuple[float, float]:
    """Take a Newton step on the support, just after a scan. Returns the objective and the gap.

    Atoms near their thresholds are measured too, and their values replace those of the scan.
    """
    members, exact, direction = work.members, work.exact_gradient, work.direction
    energy = _measure_all(problem, work, n, n)
    for i in range(n):
        direction[i] = exact[i] - work.signs[i] * problem.thresholds[members[i]]
    factor.solve(work, n)
    step = size(direction, n)

    # The worst case of rounding in a sum of n Gram entries, each a sum over the features.
    rounding = (problem.n_features + n + 4) * problem.epsilon / 2
    margin = rounding * (norm + size(work.weights, n)) + step + _TINY
    listed = _list_suspects(problem, work, n, margin) if worst > -margin else n
    if not problem.has_gram:
        support.move(work, n, 1.0)
        energy = _measure_all(problem, work, n, listed)
        for i in range(n, listed):
            work.gradient[members[i]] = exact[i]
        return judge(problem, members, work.weights, exact, listed, energy, norm, 0.0)
    _measure(problem, work, n, listed)

    # The step is so short that the rough Gram matrix gives its effect almost exactly.
    for i in range(listed):
        row, change = advance(problem.gram, members[i] * problem.stride), 0.0
        for j in range(n):
            change += row[members[j]] * direction[j]
        if i < n:
            energy -= direction[i] * (2 * exact[i] - change)
        else:
            work.gradient[members[i]] = exact[i] - change
        exact[i] -= change
    support.move(work, n, 1.0)
    doubt = rounding * step
    objective, gap = judge(
        problem, members, work.weights, exact, listed, max(energy, 0.0), norm, doubt
    )
    # Where the step was long after all, the energy is in doubt as well.
    return objective, gap + doubt * step / objective if step != 0 else gap
