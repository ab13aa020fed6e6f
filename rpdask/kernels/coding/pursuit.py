"""Orthogonal matching pursuit from the Gram matrix.

A coarse scan of all atoms leaves one or two that may have the largest correlation. Only those are
measured in the precision of the Gram matrix, so the choice is the one that a full scan would make.

Each part of a step waits for the one before, so the rows of a group take each part in turn. Stores
go to places that are known early, since the loads behind them may have to wait for that.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from rpdask.kernels.coding import coarse
from rpdask.kernels.coding.layout import SCANNED, SHORT, Problem, Workspace
from rpdask.kernels.coding.proof import dot, set_residual
from rpdask.kernels.coding.rows import Signals, correlations_of, put_code, take_signal
from rpdask.kernels.jit import helper, kernel, trailing_zeros
from rpdask.kernels.lanes import (
    advance,
    filled,
    first_reaching,
    gather,
    largest,
    like,
    load,
    pointers,
    store,
    total,
    without_sign,
)
from rpdask.kernels.memory import aligned_zeros, padded

# A correlation under this many roundings of the signal's length says nothing.
NOISE = 16
_NOISE32, _NOISE64 = NOISE * 2.0**-23, NOISE * 2.0**-52
# In place of a gap, for a code to which no atom seemed to add.
_STALLED = -1.0
# The running error is good to this many roundings of the signal's squared length.
_DRIFT = 64
# A group's rows times the atoms: their coarse rows then fit the nearest cache together. More rows
# than the second number hide no more of each other's waiting.
_GROUP_ATOMS, _MOST_ROWS = 1024, 4
# Two coarse entries are each off by up to a half, and float32 sums add a little.
_ROUNDINGS = 1.25
# Weights that outgrow 16 bits are rounded again, to this share of the range.
_HEADROOM = 0.8


class Group(NamedTuple):
    """One thread's memory for `size` rows. The rows that are live all have `n` members."""

    max_error: float
    size: int
    # The most members, padded; and a rough 1 amid zeros, at the place SHORT.
    room: int
    one: Any
    # The atoms, padded to whole runs of a scan; and the words of marks for their tops.
    span: int
    words: int
    # int16: the Gram matrix in fixed point, (n_atoms, stride). Two of (size, stride): the signals'
    # correlations as shares of their lengths, and the sizes of the residuals' correlations.
    stride: int
    gram: Any
    own: Any
    sizes: Any
    # (size, room) from here: the weights as int16; int64 atoms and their coarse rows' offsets.
    fixed_weights: Any
    members: Any
    offsets: Any
    # Rough: the weights; the new atom's products with the members, and its weights in their basis.
    weights: Any
    overlaps: Any
    inside: Any
    # Rough: one over each squared length in that orthogonal basis. Past `n`, 0 like the weights.
    inverses: Any
    # The basis as weights of the members, and its transpose. Each triangle is rough
    # (size, room / SHORT, room, SHORT): panels of SHORT columns.
    factor: Any
    transposed: Any
    # int16 (size, words, MARKED), and int64 (size, words): a bit for each top that is in doubt.
    tops: Any
    marks: Any
    # Rough (size, 2, SHORT): what the members explain of the new atom's correlation and length.
    sums: Any
    # (size,) from here. int64: a list of the live rows; for each row, whether it goes on, its
    # number of members, the weight of `own` in its next scan, and the least size in doubt.
    live: Any
    goes_on: Any
    counts: Any
    own_weights: Any
    leasts: Any
    # float64: the signal's length, the squared residual, and a gap: inf if precision fell short.
    norms: Any
    errors: Any
    gaps: Any
    # Rough: what a weight of 1 is in fixed point; the new atom's correlation, then its weight.
    units: Any
    steps: Any


def make_group(problem: Problem, gram: np.ndarray, capacity: int, max_error: float) -> Group:
    stride, room, rough = gram.shape[1], padded(capacity + 1, SHORT), problem.gram.dtype
    size = min(max(_GROUP_ATOMS // problem.span, 1), _MOST_ROWS)
    one, span = np.eye(1, 2 * SHORT, SHORT, rough), padded(problem.span, coarse.RUN)
    words = -(-span // coarse.RUN * coarse.TOPS // coarse.MARKED)
    kinds = [
        *[(stride, np.int16)] * 2,
        *[(room, kind) for kind in (np.int16, np.int64, np.int64, *[rough] * 4)],
        *[(room * room, rough)] * 2,
        (words * coarse.MARKED, np.int16),
        (words, np.int64),
        (2 * SHORT, rough),
        *[(1, kind) for kind in [np.int64] * 5 + [float] * 3 + [rough] * 2],
    ]
    arrays = (aligned_zeros(size * count, kind) for count, kind in kinds)
    return Group(max_error, size, room, one, span, words, stride, gram, *arrays)


@helper
def _start(problem: Problem, work: Workspace, group: Group, correlations: Any, row: int) -> None:
    energy = group.errors[row] = dot(work.signal, work.signal, problem.width)
    in_range, norm = 1 / problem.largest < energy < problem.largest, math.sqrt(energy)
    group.norms[row], group.gaps[row] = norm, 0 if in_range or not energy else np.inf
    group.live[row], group.goes_on[row], group.counts[row] = row, in_range, 0
    group.units[row], group.own_weights[row] = coarse.ONE / norm, coarse.ONE
    for j in range(0, problem.span, SCANNED):
        values = load(correlations, row * problem.span + j, SCANNED)
        coarse.to_fixed(values * (coarse.ONE / norm), group.own, row * group.stride + j)


@helper
def _scan(group: Group, row: int, n: int) -> None:
    own, sizes = advance(group.own, row * group.stride), advance(group.sizes, row * group.stride)
    at, tops = row * group.room, advance(group.tops, row * group.words * coarse.MARKED)
    rows, weights = advance(group.offsets, at), advance(group.fixed_weights, at)
    weights[n] = group.own_weights[row]
    group.leasts[row] = coarse.scan(own, group.gram, rows, weights, n, group.span, sizes, tops)


@helper
def _nominate(group: Group, row: int, n: int) -> None:
    """Put an atom after the members, or -1 if the scan leaves several in doubt."""
    least, at = group.leasts[row], row * group.words
    count = every = last = 0
    for word in range(group.words):  # No branch, since none could be foreseen.
        bits = coarse.suspect_tops(advance(group.tops, (at + word) * coarse.MARKED), least)
        group.marks[at + word] = bits
        count, every, last = count + (bits != 0), every | bits, max(last, (bits != 0) * word)
    top = last * coarse.MARKED + trailing_zeros(group.marks[at + last])
    top = min(top, group.span // coarse.RUN * coarse.TOPS - 1)  # Wild weights may mark none.
    first, bits = coarse.suspects_under(advance(group.sizes, row * group.stride), top, least)
    is_alone = (count == 1) & ((every & every - 1) | (bits & bits - 1) == 0)
    atom = first + coarse.TOPS * trailing_zeros(bits)
    group.members[row * group.room + n] = atom if is_alone else -1


@helper
def _suspects(problem: Problem, group: Group, row: int, atoms: Any) -> int:
    """List the atoms that a scan has left in doubt, and count them."""
    sizes, count = advance(group.sizes, row * group.stride), 0
    for word in range(group.words):
        marks = group.marks[row * group.words + word]
        while marks:
            top, marks = word * coarse.MARKED + trailing_zeros(marks), marks & marks - 1
            if top * coarse.RUN >= group.span * coarse.TOPS:
                break
            first, bits = coarse.suspects_under(sizes, top, group.leasts[row])
            while bits:
                atoms[count], bits = first + coarse.TOPS * trailing_zeros(bits), bits & bits - 1
                count += atoms[count] < problem.n_atoms
    return count


@helper
def _fitted(group: Group, row: int, n: int, products: Any, places: Any) -> float:
    """An atom's product with the fit so far, from those with the members, at these `places`."""
    sums = filled(group.weights, 0.0, SHORT)
    for j in range(row * group.room, row * group.room + n, SHORT):
        some = like(group.weights, gather(products, advance(places, j), SHORT))
        sums = sums + some * load(group.weights, j, SHORT)
    return total(sums)


@helper
def _clear_winner(group: Group, row: int, n: int, own: Any, atoms: Any, count: int) -> int:
    """By the coarse rows, which are at hand, and exact weights. -1 if their rounding may decide."""
    chosen, best, second, sizes = 0, 0.0, 0.0, filled(group.weights, 0.0, SHORT)
    for j in range(row * group.room, row * group.room + n, SHORT):
        sizes = sizes + without_sign(load(group.weights, j, SHORT), -1.0)
    for i in range(count):
        fitted = _fitted(group, row, n, advance(group.gram, atoms[i]), group.offsets)
        pull = abs(own[atoms[i]] - fitted * (1 / coarse.ONE))
        chosen = atoms[i] if pull > best else chosen
        best, second = max(pull, best), max(second, min(pull, best))
    return chosen if best - second > total(sizes) * (_ROUNDINGS / coarse.ONE) else -1


@helper
def _strongest(
    problem: Problem, work: Workspace, group: Group, correlations: Any, row: int, n: int
) -> int:
    """Of the atoms in doubt, the first that has the largest correlation with the residual."""
    atoms, own = work.members, advance(correlations, row * problem.span)
    count = _suspects(problem, group, row, atoms)
    winner = _clear_winner(group, row, n, own, atoms, count)
    if winner >= 0:
        return winner
    chosen, best = 0, 0.0
    for i in range(count):
        atom, products = atoms[i], advance(problem.gram, atoms[i] * problem.stride)
        pull = abs(own[atom] - _fitted(group, row, n, products, group.members))
        is_better = (pull > best) | (pull == best) & (atom < chosen)
        chosen, best = atom if is_better else chosen, max(pull, best)
    return chosen


@helper
def _settle(
    problem: Problem, work: Workspace, group: Group, correlations: Any, row: int, n: int
) -> None:
    place = row * group.room + n
    if group.members[place] < 0:
        group.members[place] = 0  # Whole vectors of members are looked up.
        group.members[place] = _strongest(problem, work, group, correlations, row, n)


@helper
def _fetch(problem: Problem, group: Group, correlations: Any, row: int, n: int) -> None:
    """Get the new atom's products with the members."""
    at = row * group.room
    atom = group.members[at + n]
    group.steps[row] = correlations[row * problem.span + atom]
    group.offsets[at + n] = atom * group.stride
    for j in range(at, at + n, SHORT):
        products = advance(problem.gram, atom * problem.stride)
        store(group.overlaps, j, gather(products, advance(group.members, j), SHORT))
    coarse.expect(group.gram, atom * group.stride, n + 1, group.span)


@helper
def _split(group: Group, row: int, n: int) -> None:
    """Find the part of the new atom that lies in the members' span."""
    at, zero = row * group.room, filled(group.weights, 0.0, SHORT)
    overlaps, pulls, squares = advance(group.overlaps, at), zero, zero
    for j in range(0, n, SHORT):
        panel = advance(group.transposed, (at + j) * group.room)
        products = _combine(panel, overlaps, 0, min(j + SHORT, n))
        inside = products * load(group.inverses, at + j, SHORT)
        store(group.inside, at + j, inside)
        pulls = pulls + load(overlaps, j, SHORT) * load(group.weights, at + j, SHORT)
        squares = squares + inside * products
    store(group.sums, 2 * row * SHORT, pulls)
    store(group.sums, (2 * row + 1) * SHORT, squares)


@helper
def _combine(panel: Any, weights: Any, i: int, end: int) -> Any:
    """A weighted sum of rows `i` to `end`, and on to a multiple of four: those weigh nothing."""
    a = b = filled(panel, 0.0, SHORT)
    while i < end:
        a = a + load(panel, i * SHORT, SHORT) * weights[i]
        b = b + load(panel, (i + 1) * SHORT, SHORT) * weights[i + 1]
        a = a + load(panel, (i + 2) * SHORT, SHORT) * weights[i + 2]
        b = b + load(panel, (i + 3) * SHORT, SHORT) * weights[i + 3]
        i += 4
    return a + b


@helper
def _decide(problem: Problem, group: Group, row: int, n: int, noise: float) -> None:
    pull = group.steps[row] - total(load(group.sums, 2 * row * SHORT, SHORT))
    novelty = 1.0 - total(load(group.sums, (2 * row + 1) * SHORT, SHORT))
    # Rounding in this arithmetic; and that of the signal, or of the atom, as they were given.
    energy, error = group.norms[row] ** 2, group.errors[row]
    floor = max((NOISE * problem.epsilon) ** 2 * energy, noise**2 * max(energy * novelty, error))
    helps = np.float64(pull) ** 2 > floor
    # Nearly dependent atoms cost digits, and at most half of them may go.
    if helps and novelty > math.sqrt(problem.epsilon):
        inverse = group.inverses[row * group.room + n] = 1 / novelty
        group.steps[row], group.counts[row] = pull * inverse, n + 1
        group.errors[row] -= pull * pull * inverse
    else:
        group.goes_on[row], group.gaps[row] = False, np.inf if helps else _STALLED


@helper
def _enter(work: Workspace, group: Group, row: int, n: int) -> None:
    """Fit the new atom in, and round the weights for the next scan."""
    at, zero = row * group.room, filled(group.weights, 0.0, SHORT)
    weights, inside = advance(group.weights, at), advance(group.inside, at)
    column = advance(group.transposed, (at + (n & -SHORT)) * group.room + n % SHORT)
    sizes = zero
    for j in range(0, n + 1, SHORT):
        panel = advance(group.factor, (at + j) * group.room)
        direction = load(group.one, SHORT - min(n - j, SHORT), SHORT) - _combine(
            panel, inside, j, n
        )
        store(panel, n * SHORT, direction)
        for i in range(SHORT):
            column[(j + i) * SHORT] = panel[n * SHORT + i]
        moved = load(weights, j, SHORT) + direction * group.steps[row]
        store(weights, j, moved)
        fixed = moved * -group.units[row]
        coarse.to_fixed(fixed, group.fixed_weights, at + j)
        sizes = sizes + without_sign(fixed, -1.0)
    if first_reaching(sizes, 2**15 - 1) < SHORT:
        group.units[row] *= _HEADROOM * coarse.ONE / largest(sizes)
        group.own_weights[row] = group.norms[row] * group.units[row] + 0.5
        for j in range(at, at + n + 1, SHORT):
            coarse.to_fixed(
                load(group.weights, j, SHORT) * -group.units[row], group.fixed_weights, j
            )


@helper
def _drop_ended(group: Group, count: int) -> int:
    """Shorten the list of live rows, and return its length."""
    going = 0
    for i in range(count):
        group.live[going] = group.live[i]
        going += group.goes_on[group.live[i]]
    return going


@helper
def _take_code(work: Workspace, group: Group, row: int) -> float:
    """Copy a row's support to `work`. Returns the weights' sum of squares."""
    squares = 0.0
    for i in range(group.counts[row]):
        work.members[i] = group.members[row * group.room + i]
        work.weights[i] = group.weights[row * group.room + i]
        squares += work.weights[i] ** 2
    return squares


@helper
def _measure(
    problem: Problem, work: Workspace, group: Group, signals: Signals, first: int, row: int
) -> float:
    """The squared residual in float64, in place of the running one."""
    take_signal(problem, work, signals, first + row)
    _take_code(work, group, row)
    set_residual(problem, work, group.counts[row])
    group.errors[row] = dot(work.residual, work.residual, problem.width)
    return group.errors[row]


@helper
def _stop_at_max_error(
    problem: Problem, work: Workspace, group: Group, signals: Signals, first: int, row: int
) -> None:
    drift = _DRIFT * problem.epsilon * group.norms[row] ** 2
    if abs(group.errors[row] - group.max_error) < drift:
        _measure(problem, work, group, signals, first, row)
    group.goes_on[row] &= group.errors[row] > group.max_error


@kernel
def pursue_rows(arrays: Problem, memory: Workspace, given: Signals, more: Group, out: Any) -> None:
    """As `rows` describes. A code ends at `work.capacity` atoms, or at `max_error`."""
    problem, work, group, codes = pointers(arrays), pointers(memory), pointers(more), pointers(out)
    signals, rows, noise = pointers(given), len(out[-1]), _NOISE32 if given[2] else _NOISE64
    live = group.live
    for first in range(0, rows, group.size):
        correlations = correlations_of(problem, work, signals, first, rows)
        size = going = min(group.size, rows - first)
        for row in range(size):
            take_signal(problem, work, signals, first + row)
            _start(problem, work, group, correlations, row)
        for n in range(work.capacity):
            for i in range(going if group.max_error else 0):
                _stop_at_max_error(problem, work, group, signals, first, live[i])
            going = _drop_ended(group, going)
            if not going:
                break
            for i in range(going):
                _scan(group, live[i], n)
            for i in range(going):
                _nominate(group, live[i], n)
            for i in range(going):
                _settle(problem, work, group, correlations, live[i], n)
            for i in range(going):
                _fetch(problem, group, correlations, live[i], n)
            for i in range(going):
                _split(group, live[i], n)
            for i in range(going):
                _decide(problem, group, live[i], n, noise)
            for i in range(going):
                if group.goes_on[live[i]]:
                    _enter(work, group, live[i], n)
        for row in range(size):
            if group.gaps[row] == _STALLED:
                # Among atoms that are all alike, float32 loses correlations that still matter.
                left = math.sqrt(_measure(problem, work, group, signals, first, row))
                is_early = problem.epsilon > _NOISE64 and left > noise * group.norms[row]
                group.gaps[row] = np.inf if is_early else 0
            squares = _take_code(work, group, row) * math.sqrt(problem.epsilon)
            codes[3][first + row] = max(group.errors[row], 0.0) / 2
            codes[4][first + row] = group.gaps[row] if squares <= group.norms[row] ** 2 else np.inf
            put_code(problem, work, group.counts[row], codes, first + row)
            for j in range(row * group.room, row * group.room + group.counts[row], SHORT):
                store(group.weights, j, filled(group.weights, 0.0, SHORT))
                store(group.inverses, j, filled(group.weights, 0.0, SHORT))
                store(group.members, j, filled(group.members, 0, SHORT))
