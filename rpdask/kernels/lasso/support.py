"""Atoms enter and leave the support, whose weights are optimal for their signs after each entry.

This is the dual active-set step of Goldfarb and Idnani. An atom in the span of the support
pushes another out, so repeated and dependent atoms need no case of their own.
"""

from rpdask.kernels.jit import helper
from rpdask.kernels.lasso import factor
from rpdask.kernels.lasso.lanes import advance, filled, largest, load, maximum, store
from rpdask.kernels.lasso.layout import CANDIDATES, SHORT, Problem, Workspace


@helper
def leave(work: Workspace, n: int, place: int) -> None:
    factor.remove(work, n, place)
    for i in range(place, n):
        work.members[i] = work.members[i + 1]
        work.weights[i] = work.weights[i + 1]
        work.signs[i] = work.signs[i + 1]
        work.overlaps[i] = work.overlaps[i + 1]
        row = advance(work.candidate_gram, i * CANDIDATES)
        store(row, 0, load(row, CANDIDATES, CANDIDATES))


@helper
def _changes_a_sign(work: Workspace, n: int, step: float) -> bool:
    overshoot = filled(work.weights, 0.0, SHORT)
    for j in range(0, n, SHORT):
        negated = load(work.direction, j, SHORT) * step - load(work.weights, j, SHORT)
        overshoot = maximum(negated * load(work.signs, j, SHORT), overshoot)
    return largest(overshoot) > 0


@helper
def enter(
    problem: Problem, work: Workspace, n: int, atom: int, sign: float, violation: float
) -> int:
    """Add an atom whose gradient passes its threshold by `violation`. Returns the new size."""
    row = advance(problem.gram, atom * problem.stride)
    for i in range(n):
        work.overlaps[i] = row[work.members[i]]
    weight = 0.0
    while True:
        novelty = max(row[atom] - factor.solve(work, n), problem.epsilon)
        step = violation / novelty
        leaver = -1
        if _changes_a_sign(work, n, sign * step):
            for i in range(n):
                rate = sign * work.direction[i] * work.signs[i]
                if rate * step > abs(work.weights[i]):
                    step, leaver = abs(work.weights[i]) / rate, i
        for j in range(0, n, SHORT):
            change = load(work.direction, j, SHORT) * (sign * step)
            store(work.weights, j, load(work.weights, j, SHORT) - change)
        weight += sign * step
        if leaver < 0:
            break
        violation -= step * novelty
        leave(work, n, leaver)
        n -= 1
    factor.append(work, n, novelty)
    work.members[n], work.weights[n], work.signs[n] = atom, weight, sign
    return n + 1


@helper
def clear(work: Workspace, n: int) -> None:
    factor.clear(work, n)
    zero = filled(work.weights, 0.0, SHORT)
    for j in range(0, n, SHORT):
        store(work.weights, j, zero)
        store(work.signs, j, zero)
