"""Steps that the decoders share. Each lattice is a union of cosets of an easier one.

A cost is a squared distance. Every lattice here is scaled to hold all vectors of even integers.
"""

from collections.abc import Callable, Iterable
from math import inf
from operator import add
from typing import Any

from rpdask.kernels.lattices.lanes import (
    FLOAT32,
    FLOAT64,
    INT32,
    Lanes,
    Table,
    constant,
    loop,
    maximum,
    minimum,
    where,
)

Point = list[Lanes]

SCREENED_COSETS = 256
# In steps of float32. A coset's number displaces under 256 of them, and rounding under 100.
_CLOSE_CALL = 1024


def fold(combine: Callable[[Any, Any], Any], terms: Iterable[Any]) -> Any:
    """Reduce as a balanced tree, so that the processor can overlap the steps."""
    terms = list(terms)
    if len(terms) == 1:
        return terms[0]
    half = len(terms) // 2
    return combine(fold(combine, terms[:half]), fold(combine, terms[half:]))


def convolve(a: list[Lanes] | Table, b: list[Lanes] | Table) -> list[Lanes]:
    """For each label, the least sum of two costs whose labels xor to it."""
    a, b, labels = list(a), list(b), range(len(a))
    return [fold(minimum, (a[u] + b[u ^ label] for u in labels)) for label in labels]


def cheapest(options: Iterable[tuple[Lanes, Lanes]]) -> tuple[Lanes, Lanes]:
    """Of (cost, choice) pairs, the one of least cost."""
    return fold(lambda a, b: (minimum(a[0], b[0]), where(a[0] < b[0], a[1], b[1])), options)


def halved(bit: Lanes) -> Lanes:
    return bit.convert("sitofp", FLOAT64) * 0.5


def _round(y: Point) -> tuple[Point, Point]:
    """The nearest integer vector, and what is left of y."""
    z = [t.rounded() for t in y]
    return z, [t - r for t, r in zip(y, z, strict=True)]


def _is_even(z: Point) -> Lanes:
    half = fold(add, z) * 0.5
    return half.equals(half.rounded())


def parity_costs(y: Point) -> list[Lanes]:
    """The costs of the nearest integer vectors with an even sum and with an odd sum."""
    z, errors = _round(y)
    cost = fold(add, (error * error for error in errors))
    other = cost + (fold(maximum, map(abs, errors)) * -2 + 1)
    even = _is_even(z)
    return [where(even, cost, other), where(even, other, cost)]


def nearest_in_coset(y: Point, offsets: Point) -> Point:
    """The nearest point that is `offsets` plus an integer vector with an even sum.

    Wagner's rule: round, and if the sum is odd, round the worst coordinate the other way.
    """
    z, errors = _round([t - offset for t, offset in zip(y, offsets, strict=True)])
    one = constant(1, FLOAT64)
    worst = where(_is_even(z), one, fold(maximum, map(abs, errors)))
    nearest = []
    for integer, error, offset in zip(z, errors, offsets, strict=True):
        flip = abs(error) >= worst
        # No error reaches 1, so of equal errors only the first flips.
        worst = where(flip, one, worst)
        nearest.append(integer + offset + where(flip, where(error >= 0, one, -1), 0))
    return nearest


def _next_key(keys: Table, previous: Lanes) -> Lanes:
    """The least key above `previous`. Smaller keys wrap round to huge gaps."""
    start, gap = previous + 1, Table.empty(INT32, 1).fill([constant(-1, INT32)])
    for group in loop(SCREENED_COSETS // 8):
        gaps = (keys[group * 8 + i] - start for i in range(8))
        gap[0] = minimum(gap[0], fold(minimum, gaps))
    return start + gap[0]


def screened_search(
    y: Point,
    coset_costs: Callable[[Table], Table],
    nearest_in: Callable[[Point, Lanes], Point],
) -> Point:
    """Rank 256 cosets in float32, then decode in float64 the best and any too close to call."""
    corner = [(t * 0.5).rounded() * 2 for t in y]
    y = [t - c for t, c in zip(y, corner, strict=True)]
    costs = coset_costs(Table.empty(FLOAT32, len(y)).fill(t.convert("fptrunc", FLOAT32) for t in y))

    # Costs sort as their bits do, so a key is a cost with the coset's number in its last bits.
    keys = Table.empty(INT32, SCREENED_COSETS)
    for coset in loop(SCREENED_COSETS):
        keys[coset] = costs[coset].convert("bitcast", INT32) & -SCREENED_COSETS | coset.broadcast()
    key = Table.empty(INT32, 1).fill([_next_key(keys, constant(-1, INT32))])
    limit = key[0] + _CLOSE_CALL

    best = Table.empty(FLOAT64, len(y)).fill(y)
    best_cost = Table.empty(FLOAT64, 1).fill([constant(inf, FLOAT64)])
    for _ in loop(SCREENED_COSETS, while_any=lambda: key[0] < limit):
        x = nearest_in(y, key[0] & SCREENED_COSETS - 1)
        cost = fold(add, ((t - c) * (t - c) for t, c in zip(y, x, strict=True)))
        nearer = cost < best_cost[0]
        best.fill(where(nearer, new, old) for new, old in zip(x, best, strict=True))
        best_cost[0] = minimum(cost, best_cost[0])
        key[0] = _next_key(keys, key[0])
    return [c + x for c, x in zip(corner, best, strict=True)]
