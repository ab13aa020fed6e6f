"""The inverse Cholesky factor M of the support's Gram matrix G, so that M^T M = G^-1.

Keeping the inverse makes a solve two products with no chain of dependent steps, and reads the
triangle once. M is lower triangular, and zero everywhere outside the triangle in use.
"""

import math
from typing import Any

from rpdask.kernels.jit import helper
from rpdask.kernels.lasso.lanes import advance, filled, load, store, total
from rpdask.kernels.lasso.layout import GROUP, SHORT, Workspace


@helper
def solve(work: Workspace, n: int) -> float:
    """Set direction = G^-1 overlaps, and return overlaps @ direction."""
    overlaps, direction, stride = work.overlaps, work.direction, work.factor_stride
    zero = filled(direction, 0.0, SHORT)
    for j in range(0, n, SHORT):
        store(direction, j, zero)
    product = 0.0
    for i in range(0, n, GROUP):
        a = advance(work.factor, i * stride)
        b, c, d = advance(a, stride), advance(a, 2 * stride), advance(a, 3 * stride)
        sum_a = sum_b = sum_c = sum_d = zero
        for j in range(0, i + GROUP, SHORT):
            values = load(overlaps, j, SHORT)
            sum_a = sum_a + load(a, j, SHORT) * values
            sum_b = sum_b + load(b, j, SHORT) * values
            sum_c = sum_c + load(c, j, SHORT) * values
            sum_d = sum_d + load(d, j, SHORT) * values
        za, zb, zc, zd = total(sum_a), total(sum_b), total(sum_c), total(sum_d)
        product += za * za + zb * zb + zc * zc + zd * zd
        for j in range(0, i + GROUP, SHORT):
            values = load(direction, j, SHORT) + load(a, j, SHORT) * za + load(b, j, SHORT) * zb
            store(direction, j, values + load(c, j, SHORT) * zc + load(d, j, SHORT) * zd)
    return product


@helper
def append(work: Workspace, n: int, novelty: float) -> None:
    """Add the atom last solved for, at squared distance `novelty` from the span of the rest."""
    row = advance(work.factor, n * work.factor_stride)
    scale = 1 / math.sqrt(novelty)
    for j in range(0, n, SHORT):
        store(row, j, load(work.direction, j, SHORT) * -scale)
    row[n] = scale


@helper
def close_up(values: Any, place: int, n: int) -> None:
    """Delete one of `n` float64 values that are followed by zeros."""
    for j in range(place, n, SHORT):
        store(values, j, load(values, j + 1, SHORT))


@helper
def remove(work: Workspace, n: int, place: int) -> None:
    """Rotate column `place` into one row, then drop both. Overwrites `direction`."""
    stride, spare = work.factor_stride, work.direction
    zero = filled(spare, 0.0, SHORT)
    above = advance(work.factor, place * stride)
    length = above[place]
    squares = length * length
    for j in range(0, n, SHORT):
        store(spare, j, load(above, j, SHORT))
    spare[place] = 0.0
    for i in range(place + 1, n):
        row = advance(above, stride)
        entry = row[place]
        squares += entry * entry
        longer = math.sqrt(squares)
        inverse = 1 / longer
        cosine, sine = length * inverse, entry * inverse
        close_up(row, place, i + 1)
        for j in range(0, i, SHORT):
            kept, carried = load(row, j, SHORT), load(spare, j, SHORT)
            store(above, j, kept * cosine - carried * sine)
            store(spare, j, carried * cosine + kept * sine)
        above, length = row, longer
    for j in range(0, n, SHORT):
        store(above, j, zero)


@helper
def clear(work: Workspace, n: int) -> None:
    zero = filled(work.factor, 0.0, SHORT)
    for j in range(0, n, SHORT):
        for i in range(j, n):
            store(work.factor, i * work.factor_stride + j, zero)
