"""Refining a rough code in float64, and proving how close to the optimum it then is."""

from typing import Any

from rpdask.kernels.coding import factor, support
from rpdask.kernels.coding.layout import CANDIDATES, LONG, SHORT, Problem, Workspace
from rpdask.kernels.jit import helper
from rpdask.kernels.lanes import advance, filled, load, store, total, without_sign

# Below this, float32 rounding is no longer relative.
_TINY = 1e-30
_DOT_LANES = LONG // 2
# Rounding in a float64 gradient, for each unit of the terms that it sums.
_ROUNDING = 4 * 2.0**-52
# Terms beyond this many times the signal earn no more allowance, which would pass any code.
_MOST_CANCELLED = 100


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
def _measure(problem: Problem, work: Workspace, n: int, listed: int) -> float:
    """Set the listed atoms' exact gradient. Returns twice the smooth part of the objective."""
    set_residual(problem, work, n)
    energy = dot(work.residual, work.residual, problem.width)
    for i in range(listed):
        atom, weight = work.members[i], work.weights[i]
        product = dot(advance(problem.atoms, atom * problem.width), work.residual, problem.width)
        work.exact_gradient[i] = product - problem.ridges[atom] * weight
        energy += problem.ridges[atom] * weight**2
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
def judge(
    problem: Problem,
    atoms: Any,
    weights: Any,
    gradient: Any,
    count: int,
    energy: float,
    norm: float,
) -> tuple[float, float]:
    """The objective and the relative duality gap.

    The `count` listed atoms include all that are in use or pass their thresholds. `energy` is
    twice the smooth part of the objective, and `norm` is the length of the signal. The dual point
    is the residual, shrunk until no atom passes. What float64 cannot resolve counts as zero, which
    gives alpha = 0 a gap too.
    """
    terms = penalty = alignment = 0.0
    for i in range(count):
        if weights[i] != 0:
            terms += abs(weights[i])
            penalty += abs(weights[i]) * problem.thresholds[atoms[i]]
            alignment += weights[i] * gradient[i]
    rounding = _ROUNDING * min(norm + terms, _MOST_CANCELLED * norm)
    allowed = pulled = 1.0
    for i in range(count):
        pull = max(gradient[i], problem.mirror * gradient[i]) - rounding
        threshold = problem.thresholds[atoms[i]]
        if threshold * pulled < allowed * pull:
            allowed, pulled = threshold, pull
    shrink = allowed / pulled
    objective = energy / 2 + penalty
    gap = energy / 2 * (1 - shrink) ** 2 + penalty - shrink * alignment - rounding * terms
    return objective, 0.0 if gap <= 0 else gap / objective


@helper
def refine(
    problem: Problem, work: Workspace, norm: float, n: int, worst: float
) -> tuple[float, float]:
    """Take a Newton step on the support, just after a scan. Returns the objective and the gap.

    Atoms near their thresholds are measured too, and their values replace those of the scan.
    """
    members, exact, direction = work.members, work.exact_gradient, work.direction
    _measure(problem, work, n, n)
    for i in range(n):
        direction[i] = exact[i] - work.signs[i] * problem.thresholds[members[i]]
    factor.solve(work, n)
    # The worst case of rounding in a sum of n Gram entries, each a sum over the features.
    rounding = (problem.n_features + n + 4) * problem.epsilon / 2
    margin = rounding * (norm + size(work.weights, n)) + size(direction, n) + _TINY
    listed = _list_suspects(problem, work, n, margin) if worst > -margin else n
    support.move(work, n, 1.0)
    energy = _measure(problem, work, n, listed)
    for i in range(n, listed):
        work.gradient[members[i]] = exact[i]
    return judge(problem, members, work.weights, exact, listed, energy, norm)
