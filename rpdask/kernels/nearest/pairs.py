"""Pairs of rows within a radius: a GEMM of bytes rules out most, and float64 decides the rest.

A sketch never lengthens a distance, and rounding it moves it by a known e. So the rounded sketches
a and b of a near pair lie within r + e_a + e_b, and 2 a.b is at least the sum of their `margins`,
each |a|^2 - (r + 2 e_a)^2 / 2.
"""

from typing import Any, NamedTuple

import numpy as np

from rpdask.kernels.distances import LANES, next_six
from rpdask.kernels.jit import helper, kernel, trailing_zeros
from rpdask.kernels.lanes import (
    advance,
    filled,
    lanes_reaching,
    largest,
    like,
    load,
    maximum,
    multiply_add,
    pointers,
)
from rpdask.kernels.nearest.panels import Panels, six_products
from rpdask.kernels.nearest.rounding import SHIFT

# Words of an index that stay in the first cache while every row passes over them.
_CACHED_WORDS = 2**12
# Columns after which a pair that is already too far apart is given up.
_STRIDE = 64
# Covers the float32 rounding of a product of sketches.
_SLACK = 2.0**-19


class Values(NamedTuple):
    """Rows at full width. Row i is factors[i] times its values."""

    # Zero for CSR rows, which have `starts`, (n + 1,) int64, and `columns`, (non-zeros,) int32.
    width: int
    starts: np.ndarray
    columns: np.ndarray
    # (n * width,) or (non-zeros,): float32 or float64.
    data: np.ndarray
    # (n,) float64.
    factors: np.ndarray


class Sketches(NamedTuple):
    # (n, words) int32, of four unsigned bytes each.
    words: np.ndarray
    # (n,) float32. A margin of NaN pairs with nothing.
    steps: np.ndarray
    margins: np.ndarray


class Slots(NamedTuple):
    """What lies in Panels, whose penalties are margins: cell after cell, each in order of rank."""

    # (slots,) int64: the rank of the row in each slot, and its place among the Values.
    ranks: np.ndarray
    rows: np.ndarray
    # (cells,) int64: each cell's first slot, which starts a panel, and the end of those in use.
    starts: np.ndarray
    stops: np.ndarray


class Matches(NamedTuple):
    # (n,) int64: the rank of each row's match. Only a lower one can take its place.
    ranks: np.ndarray
    # (n,) float64: the squared distance to it, or inf while there is none.
    squares: np.ndarray


class _Trial(NamedTuple):
    """All that it takes to try a pair at full width, as pointers."""

    ours: Any
    theirs: Any
    slots: Any
    found: Any
    limit: float


@kernel
def fill_margins(
    heads: np.ndarray, whole: np.ndarray, steps: np.ndarray, radii: np.ndarray, out: np.ndarray
) -> None:
    """`heads` (n, w) float32 are about `steps` times `whole`, (n, at least w) unsigned bytes."""
    for i in range(len(heads)):
        error = length = np.float32(0)
        for column in range(heads.shape[1]):
            value = (np.float32(whole[i, column]) - np.float32(SHIFT)) * steps[i]
            error += (value - heads[i, column]) ** 2
            length += value * value
        out[i] = length * (1 - _SLACK) - (radii[i] + 2 * np.sqrt(error)) ** 2 / 2


@kernel
def mark_probes(distances: np.ndarray, reach: float, cells: np.ndarray, probes: np.ndarray) -> None:
    """From squared `distances` (n, cells), each row's nearest cell, and those `reach` farther.

    `probes` is (n, cells / 8) uint8, with a bit for each cell. The cells fill whole vectors.
    """
    (source,), count = pointers((distances,)), distances.shape[1]
    for i in range(len(distances)):
        least = filled(source, -np.inf, LANES)
        for cell in range(0, count, LANES):
            least = maximum(load(source, i * count + cell, LANES) * np.float32(-1), least)
        nearest = -largest(least)
        limit = np.float32(max(nearest, (np.sqrt(nearest) + reach) ** 2))
        nearests, limits = filled(source, nearest, LANES), filled(source, limit, LANES)
        for cell in range(0, count, LANES):
            values = load(source, i * count + cell, LANES)
            own, bits = lanes_reaching(nearests, values), lanes_reaching(limits, values)
            if own:
                cells[i] = cell + trailing_zeros(own)
            for byte in range(LANES // 8):
                probes[i, cell // 8 + byte] = bits >> 8 * byte


@kernel
def match(
    rows: Sketches,
    values: Values,
    which: np.ndarray,
    probes: np.ndarray,
    panels: Panels,
    slots: Slots,
    others: Values,
    limit: float,
    matches: Matches,
) -> None:
    """Match the rows numbered with those in `slots`, within the squared distance `limit`.

    A row looks in the cells whose bits are set in its `probes`, (n, cells / 64) uint64.
    """
    visitors, bounds = _by_cell(which, probes)
    own, index, width = pointers(rows), pointers(panels), rows.words.shape[1]
    trial = _Trial(pointers(values), pointers(others), pointers(slots), pointers(matches), limit)
    step = max(1, _CACHED_WORDS // (width * LANES)) * LANES
    for cell in range(len(slots.starts)):
        waiting, stop = advance(pointers((visitors,))[0], bounds[cell]), slots.stops[cell]
        count = bounds[cell + 1] - bounds[cell]
        for first in range(slots.starts[cell], stop, step):
            count = _still_looking(waiting, count, trial.found, trial.slots.ranks[first])
            for j in range(0, count, 6):
                ids = _six_of(waiting, j, count)
                _scan(own, width, ids, index, first, min(first + step, stop), trial)


@kernel
def thin(
    rows: Sketches,
    values: Values,
    which: np.ndarray,
    panels: Panels,
    slots: Slots,
    limit: float,
    matches: Matches,
) -> None:
    """Match each row in turn with those before it that found no match.

    Slot j holds row which[j], under a penalty of NaN that is lifted if the row finds none.
    """
    own, index, width, count = pointers(rows), pointers(panels), rows.words.shape[1], len(which)
    trial = _Trial(pointers(values), pointers(values), pointers(slots), pointers(matches), limit)
    for j in range(0, count, 6):
        ids = _six_of(pointers((which,))[0], j, count)
        _scan(own, width, ids, index, 0, j, trial)
        for slot in range(j, min(j + 6, count)):
            for before in range(j, slot):
                if not np.isnan(index.penalties[before]):
                    _try(which[slot], before, trial)
            if trial.found.squares[which[slot]] > limit:
                index.penalties[slot] = own.margins[which[slot]]


@helper
def _by_cell(which: np.ndarray, probes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """visitors[bounds[c]:bounds[c + 1]] are the rows that probe cell c."""
    bounds, visitors = np.zeros(64 * probes.shape[1] + 2, np.intp), np.empty(0, np.intp)
    for is_counting in (True, False):
        for row in which:
            for word in range(probes.shape[1]):
                bits = probes[row, word]
                while bits:
                    cell = 64 * word + np.intp(trailing_zeros(bits))
                    bits &= bits - np.uint64(1)
                    if not is_counting:
                        visitors[bounds[cell + 1]] = row
                    bounds[cell + 1 + is_counting] += 1
        if is_counting:
            for i in range(1, len(bounds)):
                bounds[i] += bounds[i - 1]
            visitors = np.empty(bounds[-1], np.intp)
    return visitors, bounds


@helper
def _still_looking(waiting: Any, count: int, found: Matches, rank: int) -> int:
    """Strike off the rows that can find no lower rank from here on, and count the others."""
    left = 0
    for j in range(count):
        waiting[left] = waiting[j]
        left += found.ranks[waiting[j]] > rank
    return left


@helper
def _six_of(rows: Any, j: int, count: int) -> Any:
    a, b, c, d, e, f = next_six(j, count)
    return rows[a], rows[b], rows[c], rows[d], rows[e], rows[f]


@helper
def _scan(
    rows: Sketches, width: int, ids: Any, panels: Panels, start: int, stop: int, trial: _Trial
) -> None:
    """Match six rows with the slots from `start` to `stop`, or to the end of its panel."""
    for first in range(start, stop, LANES):
        products = six_products(panels, first // LANES, rows.words, width, ids)
        steps, least = load(panels.steps, first, LANES), load(panels.penalties, first, LANES)
        a, b = _score(rows, ids[0], products[0], steps), _score(rows, ids[1], products[1], steps)
        c, d = _score(rows, ids[2], products[2], steps), _score(rows, ids[3], products[3], steps)
        e, f = _score(rows, ids[4], products[4], steps), _score(rows, ids[5], products[5], steps)
        if not lanes_reaching(maximum(maximum(a, b), maximum(maximum(c, d), maximum(e, f))), least):
            continue
        low = lanes_reaching(a, least), lanes_reaching(b, least), lanes_reaching(c, least)
        high = lanes_reaching(d, least), lanes_reaching(e, least), lanes_reaching(f, least)
        for i, lanes in enumerate(low + high):
            while lanes:
                _try(ids[i], first + trailing_zeros(lanes), trial)
                lanes &= lanes - 1


@helper
def _score(rows: Sketches, row: int, products: Any, steps: Any) -> Any:
    return multiply_add(like(rows.steps, products) * steps, rows.steps[row], -rows.margins[row])


@helper
def _try(row: int, slot: int, trial: _Trial) -> None:
    ours, theirs, slots, found, limit = trial
    if slots.ranks[slot] < found.ranks[row]:
        if ours.width:
            square = _dense_distance(ours, row, theirs, slots.rows[slot], limit)
        else:
            square = _sparse_distance(ours, row, theirs, slots.rows[slot])
        if square <= limit:
            found.ranks[row], found.squares[row] = slots.ranks[slot], square


@helper
def _dense_distance(ours: Values, i: int, theirs: Values, j: int, limit: float) -> float:
    """Squared, or any value above `limit` if it is."""
    a, b = advance(ours.data, i * ours.width), advance(theirs.data, j * ours.width)
    square, whole = 0.0, ours.width - ours.width % _STRIDE
    for first in range(0, whole, _STRIDE):
        square += _part(
            advance(a, first), ours.factors[i], advance(b, first), theirs.factors[j], _STRIDE
        )
        if square > limit:
            return square
    return square + _part(
        advance(a, whole), ours.factors[i], advance(b, whole), theirs.factors[j], ours.width - whole
    )


@helper
def _part(a: Any, our_factor: float, b: Any, their_factor: float, count: int) -> float:
    square = 0.0
    for column in range(count):
        square += (a[column] * our_factor - b[column] * their_factor) ** 2
    return square


@helper
def _sparse_distance(ours: Values, i: int, theirs: Values, j: int) -> float:
    a, a_stop = ours.starts[i], ours.starts[i + 1]
    b, b_stop, square = theirs.starts[j], theirs.starts[j + 1], 0.0
    while a < a_stop or b < b_stop:
        has_a = a < a_stop and (b == b_stop or ours.columns[a] <= theirs.columns[b])
        has_b = b < b_stop and (a == a_stop or theirs.columns[b] <= ours.columns[a])
        own = ours.data[a] * ours.factors[i] if has_a else 0.0
        other = theirs.data[b] * theirs.factors[j] if has_b else 0.0
        square, a, b = square + (own - other) ** 2, a + has_a, b + has_b
    return square
