"""An orthonormal basis of the support, kept as a table with a row for each basis vector.

A row holds the vector's inner products with the candidates, and then its coefficients over the
members. The coefficients form the inverse Cholesky factor M of the support's Gram matrix, which
is lower triangular and zero outside the triangle in use. With it, all that a step needs is a
weighted sum of rows: no triangular solve, and no sum across a vector.
"""

import math
from typing import Any

from rpdask.kernels.coding.layout import CANDIDATES, SHORT, Problem, Workspace
from rpdask.kernels.jit import helper
from rpdask.kernels.lanes import (
    advance,
    filled,
    gather,
    load,
    prefetch,
    store,
    total,
    where_greater,
)


@helper
def overlaps(problem: Problem, work: Workspace, atom: int) -> Any:
    """The inner products of an atom with the candidates."""
    if problem.has_gram:
        return gather(advance(problem.gram, atom * problem.stride), work.candidates, CANDIDATES)
    values = advance(problem.atoms, atom * problem.width)
    even = odd = filled(work.panel, 0.0, CANDIDATES)
    for j in range(0, problem.n_features, 2):
        even = even + load(work.panel, j * CANDIDATES, CANDIDATES) * values[j]
        odd = odd + load(work.panel, (j + 1) * CANDIDATES, CANDIDATES) * values[j + 1]
    return even + odd


@helper
def expect_overlaps(problem: Problem, work: Workspace, atom: int) -> None:
    """Start fetching `overlaps`, which seldom are in the cache."""
    for lane in range(CANDIDATES if problem.has_gram else 0):
        prefetch(advance(problem.gram, atom * problem.stride), work.candidates[lane])


@helper
def gather_overlaps(problem: Problem, work: Workspace, n: int) -> None:
    """Start on new candidates: each member's row gets its `overlaps`. `project` must follow."""
    if not problem.has_gram:
        for lane in range(CANDIDATES):
            values = advance(problem.atoms, work.candidates[lane] * problem.width)
            for j in range(problem.n_features):
                work.panel[j * CANDIDATES + lane] = values[j] * work.seen[j]
    for i in range(n):
        store(work.table, i * work.table_stride, overlaps(problem, work, work.members[i]))


@helper
def project(work: Workspace, n: int) -> None:
    """Turn the members' inner products with the candidates into those of the basis."""
    table, stride = work.table, work.table_stride
    # In place, so from the bottom up; four rows at a time, to hide the latency of the sums.
    for first in range((n - 1) // 4 * 4, -1, -4):
        rows = advance(table, first * stride + CANDIDATES)
        a = b = c = d = filled(table, 0.0, CANDIDATES)
        for i in range(min(first + 4, n)):
            products = load(table, i * stride, CANDIDATES)
            a = a + products * rows[i]
            b = b + products * rows[stride + i]
            c = c + products * rows[2 * stride + i]
            d = d + products * rows[3 * stride + i]
        for i, sums in enumerate((a, b, c, d)):
            store(table, (first + i) * stride, sums)


@helper
def split(work: Workspace, n: int, lane: int) -> Any:
    """Find the part of a candidate that lies in the span of the support.

    Sets `direction` to its coefficients, and returns its inner products with the candidates.
    """
    table, stride = work.table, work.table_stride
    inside = sums = filled(table, 0.0, CANDIDATES)
    for i in range(n):
        row = advance(table, i * stride)
        inside = inside + load(row, 0, CANDIDATES) * row[lane]
        sums = sums + load(row, CANDIDATES, CANDIDATES) * row[lane]
    store(work.direction, 0, sums)
    for j in range(CANDIDATES, n, CANDIDATES):
        sums = filled(table, 0.0, CANDIDATES)
        for i in range(j, n):
            sums = (
                sums
                + load(table, i * stride + CANDIDATES + j, CANDIDATES) * table[i * stride + lane]
            )
        store(work.direction, j, sums)
    return inside


@helper
def solve(work: Workspace, n: int) -> None:
    """Multiply `direction` by the inverse of the support's Gram matrix. Ends the round."""
    for i in range(n):
        row, sums = advance(work.table, i * work.table_stride), filled(work.table, 0.0, SHORT)
        for j in range(0, i + 1, SHORT):
            sums = sums + load(row, CANDIDATES + j, SHORT) * load(work.direction, j, SHORT)
        row[0] = total(sums)
    split(work, n, 0)


@helper
def append(work: Workspace, n: int, outside: Any, novelty: float) -> None:
    """Add the candidate last split. `novelty` is the squared length of its outside part."""
    row = advance(work.table, n * work.table_stride)
    scale = math.sqrt(novelty) / novelty
    store(row, 0, outside * scale)
    for j in range(0, n, SHORT):
        store(row, CANDIDATES + j, load(work.direction, j, SHORT) * -scale)
    row[CANDIDATES + n] = scale


@helper
def remove(work: Workspace, n: int, place: int) -> None:
    """Rotate all use of one member into one row, then drop both."""
    stride, column = work.table_stride, CANDIDATES + place
    spare, above = work.spare_row, advance(work.table, place * stride)
    length = above[column]
    squares = length * length
    for j in range(0, CANDIDATES + n, SHORT):
        store(spare, j, load(above, j, SHORT))
    spare[column] = 0.0
    for i in range(place + 1, n):
        row = advance(above, stride)
        entry = row[column]
        squares += entry * entry
        longer = math.sqrt(squares)
        cosine, sine = length / longer, entry / longer
        for j in range(0, CANDIDATES + i, SHORT):
            # Columns past the one that goes move left.
            places = load(work.places, j, SHORT)
            kept = where_greater(places, column - 1, load(row, j + 1, SHORT), load(row, j, SHORT))
            carried = load(spare, j, SHORT)
            store(above, j, kept * cosine - carried * sine)
            store(spare, j, carried * cosine + kept * sine)
        above, length = row, longer
    for j in range(0, n, SHORT):
        store(above, CANDIDATES + j, filled(above, 0.0, SHORT))


@helper
def clear(work: Workspace, n: int) -> None:
    zero = filled(work.table, 0.0, SHORT)
    for j in range(0, n, SHORT):
        for i in range(j, n):
            store(work.table, i * work.table_stride + CANDIDATES + j, zero)
