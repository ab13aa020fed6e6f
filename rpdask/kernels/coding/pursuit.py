"""Orthogonal matching pursuit from the Gram matrix.

Each atom that enters adds a vector to an orthonormal basis of the support, and the table keeps
that vector's products with all atoms. They update the correlations, and their columns are the
Cholesky factor, so the weights are solved for only once.
"""

import math
from typing import Any

import numpy as np

from rpdask.kernels.coding.layout import SCANNED, Problem, Workspace
from rpdask.kernels.coding.proof import dot, set_residual
from rpdask.kernels.coding.rows import Signals, correlations_of, put_code, take_signal
from rpdask.kernels.jit import helper, kernel
from rpdask.kernels.lanes import (
    advance,
    filled,
    first_reaching,
    largest,
    load,
    maximum,
    pointers,
    prefetch,
    store,
    without_sign,
)

# A correlation under this many roundings of the signal's length says nothing.
NOISE = 16
_NOISE32, _NOISE64 = NOISE * 2.0**-23, NOISE * 2.0**-52
# The running error is good to this many roundings of the signal's squared length.
_DRIFT = 64


@helper
def _column(work: Workspace, atom: int) -> Any:
    """An atom's products with the basis, SCANNED apart, so that `_take_out` reads straight on."""
    return advance(work.table, (atom & -SCANNED) * work.capacity + (atom & SCANNED - 1))


@helper
def _take_out(problem: Problem, work: Workspace, correlations: Any, n: int, step: float) -> None:
    """Add member `n` to the table, and take its share out of the correlations."""
    gram, last = advance(problem.gram, work.members[n] * problem.stride), problem.span - SCANNED
    for run in range(0, problem.span, SCANNED):
        # To and fro, so that each sweep starts on what the last one left in the cache.
        j, ahead = (last - run, -SCANNED) if n & 1 else (run, SCANNED)
        for line in range(0, SCANNED, 16):
            prefetch(gram, j + 2 * ahead + line)
        basis, inside = advance(work.table, j * work.capacity), filled(work.table, 0.0, SCANNED)
        for i in range(n):
            inside = inside + load(basis, i * SCANNED, SCANNED) * work.direction[i]
        products = (load(gram, j, SCANNED) - inside) * work.direction[n]
        store(basis, n * SCANNED, products)
        store(correlations, j, load(correlations, j, SCANNED) - products * step)


@helper
def _strongest(problem: Problem, work: Workspace, correlations: Any) -> int:
    """The first atom that has the largest correlation."""
    best = filled(correlations, 0.0, SCANNED)
    for j in range(0, problem.span, SCANNED):
        best = maximum(without_sign(load(correlations, j, SCANNED), -1.0), best)
    top, atom = largest(best), 0
    for j in range(problem.span - SCANNED, -1, -SCANNED):
        lane = first_reaching(without_sign(load(correlations, j, SCANNED), -1.0), top)
        atom = j + lane if lane < SCANNED else atom
    return atom


@helper
def _set_weights(work: Workspace, n: int) -> float:
    """From the signal's coordinates in the basis. Returns the weights' sum of squares."""
    weights, coordinates, inverse_pivots = work.weights, work.exact_gradient, work.signs
    squares = 0.0
    for i in range(n - 1, -1, -1):
        rest = coordinates[i]
        for j in range(n - 1, i, -1):
            rest -= _column(work, work.members[j])[i * SCANNED] * weights[j]
        weights[i] = rest * inverse_pivots[i]
        squares += weights[i] ** 2
    return squares


@helper
def _pursue(
    problem: Problem, work: Workspace, correlations: Any, max_error: float, noise: float
) -> tuple[int, float, float]:
    """The size of the support, the objective, and a gap: inf if this precision falls short."""
    energy = error = dot(work.signal, work.signal, problem.width)
    if not 1 / problem.largest < energy < problem.largest:
        return 0, energy / 2, np.inf if energy else 0.0
    drift, noise = _DRIFT * problem.epsilon * energy, noise * math.sqrt(energy)
    # Nearly dependent atoms cost digits, and at most half of them may go.
    least, n, step = math.sqrt(problem.epsilon), 0, 0.0
    while n < work.capacity and error > max_error - drift:
        if max_error > 0 and error < max_error + drift:
            _set_weights(work, n)
            set_residual(problem, work, n)
            if dot(work.residual, work.residual, problem.width) <= max_error:
                break
        if n:
            _take_out(problem, work, correlations, n - 1, step)
        atom = _strongest(problem, work, correlations)
        if not abs(correlations[atom]) > noise:
            break
        column, novelty = _column(work, atom), 1.0
        for i in range(n):
            work.direction[i] = product = column[i * SCANNED]
            novelty -= product * product
        if not novelty > least:
            return 0, energy / 2, np.inf
        work.direction[n] = work.signs[n] = inverse_pivot = math.sqrt(novelty) / novelty
        work.exact_gradient[n] = step = correlations[atom] * inverse_pivot
        work.members[n], error, n = atom, error - step * step, n + 1
    is_sure = _set_weights(work, n) * least < energy
    return n, max(error, 0.0) / 2, 0.0 if is_sure else np.inf


@kernel
def pursue_rows(
    arrays: Problem, memory: Workspace, signals: Signals, max_error: float, out: Any
) -> None:
    """As `rows` describes. A code ends at `work.capacity` atoms, or at `max_error`."""
    problem, work, codes, rows = pointers(arrays), pointers(memory), pointers(out), len(out[-1])
    noise = _NOISE32 if signals[0].size else _NOISE64
    for row in range(rows):
        correlations = correlations_of(problem, work, signals, row, rows)
        take_signal(problem, work, signals, row)
        n, codes[3][row], codes[4][row] = _pursue(problem, work, correlations, max_error, noise)
        put_code(problem, work, n, codes, row)
