"""Weights that are not negative and sum to one, by Wolfe's method for the nearest point of a hull.

All is in float64, on atoms that are centred and no longer than 1. The table holds the Cholesky
factor of the support's Gram matrix plus one, which is positive definite for as long as no member
lies in the others' affine hull. Each row starts with the forward solutions for the correlations
and for a vector of ones, and has the inverse of its pivot on the diagonal.
"""

import math
from typing import Any

import numpy as np

from rpdask.kernels.coding.layout import SHORT, Problem, Workspace
from rpdask.kernels.coding.pivoting import guess
from rpdask.kernels.coding.proof import dot, set_residual
from rpdask.kernels.coding.rows import Signals, put_code, take_signal
from rpdask.kernels.jit import helper, kernel
from rpdask.kernels.lanes import advance, load, pointers, store

# Rounding in a gradient, for each unit of the signal's length: to enter, and to count as a gap.
_ROUNDING, _ALLOWED = 2.0**-50, 2.0**-46
# A guess stands if its gap is at most this share of the error: as good as exact.
_GOOD_GUESS = 1e-10


@helper
def _product(problem: Problem, work: Workspace, a: int, b: int) -> float:
    if problem.has_gram:
        return problem.gram[a * problem.stride + b]
    product, width = problem.ridges[a] * (a == b), problem.width
    for j in range(width):
        product += problem.atoms[a * width + j] * problem.atoms[b * width + j] * work.seen[j]
    return product


@helper
def _factor(problem: Problem, work: Workspace, n: int) -> None:
    """Fill the table's row for member `n` from those above it."""
    atom, row = work.members[n], advance(work.table, n * work.table_stride + 2)
    novelty, pull, one = _product(problem, work, atom, atom) + 1, work.correlations[atom], 1.0
    for i in range(n):
        above = advance(work.table, i * work.table_stride + 2)
        entry = _product(problem, work, atom, work.members[i]) + 1
        for j in range(i):
            entry -= row[j] * above[j]
        row[i] = entry = entry * above[i]
        novelty, pull, one = novelty - entry**2, pull - entry * above[-2], one - entry * above[-1]
    # A twin of a member then gets a huge weight, which pushes that member out.
    novelty = max(novelty, problem.epsilon)
    row[n] = scale = math.sqrt(novelty) / novelty
    row[-2], row[-1] = pull * scale, one * scale


@helper
def _aim(work: Workspace, n: int) -> None:
    """Set `direction` to the best weights on the support that sum to one, of either sign."""
    table, stride, total, ones = work.table, work.table_stride, 0.0, 0.0
    for i in range(n):
        total += table[i * stride] * table[i * stride + 1]
        ones += table[i * stride + 1] ** 2
    multiplier = (1 - total) / ones
    for i in range(n - 1, -1, -1):
        rest = table[i * stride] + multiplier * table[i * stride + 1]
        for j in range(n - 1, i, -1):
            rest -= table[j * stride + 2 + i] * work.direction[j]
        work.direction[i] = rest * table[i * stride + 2 + i]


@helper
def _enter(problem: Problem, work: Workspace, n: int, atom: int) -> int:
    """Add an atom, and move to the best weights, dropping members that reach zero on the way."""
    weights, aims = work.weights, work.direction
    work.members[n], weights[n], stale, n = atom, 0.0, n, n + 1
    while True:
        for i in range(stale, n):
            _factor(problem, work, i)
        _aim(work, n)
        stale, share, total = n, 2.0, 0.0
        for i in range(n):
            total += aims[i]
            if aims[i] <= 0 and weights[i] <= share * (weights[i] - aims[i]):
                stale, share = i, weights[i] / (weights[i] - aims[i]) if weights[i] else 0.0
        if stale == n or n == 1:
            for i in range(n):
                weights[i] = aims[i] / total if n > 1 else 1.0
            return n
        n -= 1
        for i in range(n):
            old = i + (i >= stale)
            weights[i] = max(weights[old] + share * (aims[old] - weights[old]), 0.0)
            work.members[i] = work.members[old]


@helper
def _set_gradient(problem: Problem, work: Workspace, n: int) -> None:
    if problem.has_gram:
        for j in range(0, problem.n_atoms, SHORT):
            values = load(work.correlations, j, SHORT)
            for i in range(n):
                row = load(problem.gram, work.members[i] * problem.stride + j, SHORT)
                values = values - row * work.weights[i]
            store(work.gradient, j, values)
    else:
        set_residual(problem, work, n)
        _correlate(problem, work.residual, work.gradient)
        for i in range(n):
            work.gradient[work.members[i]] -= problem.ridges[work.members[i]] * work.weights[i]


@helper
def _correlate(problem: Problem, signal: Any, out: Any) -> None:
    """Atom by atom: a panel would be mostly padding for the few spectra of a scene."""
    for atom in range(problem.n_atoms):
        out[atom] = dot(advance(problem.atoms, atom * problem.width), signal, problem.width)


@helper
def _steepest(problem: Problem, gradient: Any) -> tuple[int, float]:
    chosen, best = 0, -np.inf
    for atom in range(problem.n_atoms):
        chosen, best = atom if gradient[atom] > best else chosen, max(gradient[atom], best)
    return chosen, best


@helper
def _solve(
    problem: Problem, work: Workspace, tableau: Any, has_tableau: bool
) -> tuple[int, float, float]:
    """The size of the support, twice the objective, and the duality gap of Frank and Wolfe."""
    energy = dot(work.signal, work.signal, problem.width)
    _correlate(problem, work.signal, work.correlations)
    atom, size = _steepest(problem, work.correlations)[0], 1 + math.sqrt(energy)
    n = guess(problem, work, tableau) if has_tableau else 0
    is_guess = n > 0
    # Rounding could make the method go round in a circle.
    for _ in range(4 * work.capacity + 16):
        n = n if is_guess else _enter(problem, work, n, atom)
        _set_gradient(problem, work, n)
        level, explained, inside = 0.0, 0.0, -np.inf
        for i in range(n):
            member, weight = work.members[i], work.weights[i]
            level += weight * work.gradient[member]
            inside = max(work.gradient[member], inside)
            explained += weight * work.correlations[member]
        steepest, best = _steepest(problem, work.gradient)
        error, gap = energy - explained - level, best - level - _ALLOWED * size
        if is_guess and not gap <= _GOOD_GUESS * max(error, 0.0):
            n, is_guess = 0, False
        elif is_guess or not best > inside + _ROUNDING * size or n == work.capacity:
            break
        else:
            atom = steepest
    return n, error, gap


@kernel
def unmix_rows(
    arrays: Problem, memory: Workspace, given: Signals, more: tuple[float, Any], out: Any
) -> None:
    """As `rows` describes. Signals are moved as the atoms were: to `origin`, then by a scale.

    `more` holds that scale, and the tableau for `guess`, which is empty if there is none.
    """
    scale, tableau = pointers(more)
    problem, work = pointers(arrays), pointers(memory)
    signals, codes = pointers(given), pointers(out)
    for row in range(len(out[-1])):
        take_signal(problem, work, signals, row)
        for j in range(problem.n_features):
            work.signal[j] = (work.signal[j] - problem.origin[j]) * work.seen[j] * scale
        n, error, gap = _solve(problem, work, tableau, len(more[1]) > 0)
        error = max(error, 0.0)
        codes[3][row], codes[4][row] = error / 2 / scale**2, 0.0 if gap <= 0 else 2 * gap / error
        put_code(problem, work, n, codes, row)
