"""Atoms enter and leave the support, whose weights are optimal for their signs after each entry.

This is the dual active-set step of Goldfarb and Idnani. An atom in the span of the support
pushes another out, so repeated and dependent atoms need no case of their own.
"""

import math
import sys
from typing import Any

import numpy as np

from rpdask.kernels.coding import factor
from rpdask.kernels.coding.layout import SHORT, Problem, Workspace
from rpdask.kernels.jit import helper
from rpdask.kernels.lanes import filled, first_reaching, like, load, maximum, store

_ABOVE_ZERO = sys.float_info.min


@helper
def leave(work: Workspace, n: int, place: int) -> None:
    factor.remove(work, n, place)
    for i in range(place, n):
        work.members[i] = work.members[i + 1]
        work.weights[i] = work.weights[i + 1]
        work.signs[i] = work.signs[i + 1]


@helper
def _moved(work: Workspace, j: int, step: float) -> Any:
    return load(work.weights, j, SHORT) + like(work.weights, load(work.direction, j, SHORT)) * step


@helper
def move(work: Workspace, n: int, step: float) -> None:
    """Add step * direction to the weights."""
    for j in range(0, n, SHORT):
        store(work.weights, j, _moved(work, j, step))


@helper
def _first_to_vanish(work: Workspace, n: int, step: float) -> tuple[int, float]:
    """The member, or -1, whose weight a `move` would first take to zero, and the step to there."""
    place, zero = -1, filled(work.weights, 0.0, SHORT)
    overshoot = zero
    for j in range(0, n, SHORT):
        overshoot = maximum(zero - _moved(work, j, step) * load(work.signs, j, SHORT), overshoot)
    if first_reaching(overshoot, _ABOVE_ZERO) < SHORT:
        for i in range(n):
            if (work.weights[i] + step * work.direction[i]) * work.signs[i] < 0:
                place, step = i, -work.weights[i] / work.direction[i]
    return place, step


@helper
def enter(
    problem: Problem, work: Workspace, n: int, lane: int, gradient: Any, violation: Any
) -> tuple[int, Any]:
    """Add a candidate. Returns the new size of the support and the candidates' new gradient."""
    atom = work.candidates[lane]
    factor.expect_overlaps(problem, work, atom)
    store(work.lanes, 0, gradient)
    excess = np.float64(math.copysign(violation, work.lanes[lane]))
    sign, weight, square = math.copysign(1.0, excess), 0.0, 1.0
    if not problem.has_gram:
        square = problem.ridges[atom]
        for j in range(problem.width):
            square += problem.atoms[atom * problem.width + j] ** 2 * work.seen[j]
    while True:
        inside = factor.split(work, n, lane)
        store(work.lanes, 0, inside)
        novelty = max(square - work.lanes[lane], square * problem.epsilon)
        # As the newcomer takes on weight, the members give up its part inside their span.
        leaver, retreat = _first_to_vanish(work, n, -excess / novelty)
        move(work, n, retreat)
        outside = factor.overlaps(problem, work, atom) - inside
        gradient = gradient + outside * retreat
        weight -= retreat
        if leaver < 0:
            break
        excess += retreat * novelty
        leave(work, n, leaver)
        n -= 1
    factor.append(work, n, outside, novelty)
    work.members[n], work.weights[n], work.signs[n] = atom, weight, sign
    return n + 1, gradient


@helper
def clear(work: Workspace, n: int) -> None:
    factor.clear(work, n)
    zero = filled(work.weights, 0.0, SHORT)
    for j in range(0, n, SHORT):
        store(work.weights, j, zero)
        store(work.signs, j, zero)
