"""A quick guess at the shares of a few distinct spectra, by principal pivoting.

It starts from all atoms, so it takes a step for each that a pixel lacks, where Wolfe's method takes
a longer one for each that the pixel has. It may go round in a circle or lose digits, so check it.
"""

from typing import Any

from rpdask.kernels.coding.layout import SHORT, Problem, Workspace
from rpdask.kernels.jit import helper
from rpdask.kernels.lanes import advance, load, store

# A share under this is taken for the rounding of a zero.
_ZERO = 1e-11


@helper
def _exchange(work: Workspace, n: int, atom: int) -> None:
    """Swap the roles of an atom's share and its multiplier: one is zero, and the other free."""
    pivots = advance(work.table, atom * work.table_stride)
    inverse = 1 / pivots[atom]
    for j in range(0, n, SHORT):
        store(pivots, j, load(pivots, j, SHORT) * inverse)
    for i in range(n + 1):
        if i != atom:
            row = advance(work.table, i * work.table_stride)
            entry = row[atom]
            for j in range(0, n, SHORT):
                store(row, j, load(row, j, SHORT) - load(pivots, j, SHORT) * entry)
            row[atom] = -entry * inverse
    pivots[atom] = inverse


@helper
def guess(problem: Problem, work: Workspace, tableau: Any) -> int:
    """Set the support from `work.correlations`, and return its size.

    `tableau` is float64 (n_atoms + 1, span): how the best shares of either sign follow each
    correlation, and then those shares for no signal. The table's row `n_atoms` holds the shares of
    the members, and the multipliers of the other atoms.
    """
    n, stride, left_out = problem.n_atoms, work.table_stride, 0
    values = advance(work.table, n * stride)
    for j in range(0, n, SHORT):
        shares = load(tableau, n * problem.span + j, SHORT)
        for i in range(n):
            row = load(tableau, i * problem.span + j, SHORT)
            store(work.table, i * stride + j, row)
            shares = shares + row * work.correlations[i]
        store(values, j, shares)
    for _ in range(2 * n):
        atom, worst = -1, -_ZERO
        for i in range(n):
            atom, worst = i if values[i] < worst else atom, min(values[i], worst)
        if atom < 0:
            break
        _exchange(work, n, atom)
        left_out ^= 1 << atom
    count, total = 0, 0.0
    for i in range(n):
        work.members[count], work.weights[count] = i, values[i]
        is_member = (values[i] > _ZERO) & (left_out >> i & 1 == 0)
        count, total = count + is_member, total + values[i] * is_member
    for i in range(count):
        work.weights[i] *= 1 / total
    return count
