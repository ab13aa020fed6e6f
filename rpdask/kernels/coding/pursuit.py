"""Orthogonal matching pursuit from the Gram matrix.

A coarse scan of all atoms leaves one or two that may have the largest correlation. Only those are
measured in the precision of the Gram matrix, so the choice is the one that a full scan would make.

Each step of a row waits for the one before, so GROUP rows step together, one in each vector lane.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from rpdask.kernels.coding import coarse
from rpdask.kernels.coding.layout import GROUP, SCANNED, SHORT, Problem, Workspace
from rpdask.kernels.coding.proof import dot, set_residual
from rpdask.kernels.coding.rows import Signals, correlations_of, put_code, take_signal
from rpdask.kernels.jit import helper, kernel, trailing_zeros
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
from rpdask.kernels.memory import CACHE_LINE, aligned_zeros

# A correlation under this many roundings of the signal's length says nothing.
NOISE = 16
_NOISE32, _NOISE64 = NOISE * 2.0**-23, NOISE * 2.0**-52
# The running error is good to this many roundings of the signal's squared length.
_DRIFT = 64
# So much of a new member's coarse row is asked for ahead. The processor then sees the pattern.
_AHEAD = 1024


class Group(NamedTuple):
    """One thread's memory for GROUP rows. The rows that are live all have `n` members."""

    max_error: float
    # int16: the Gram matrix in fixed point, (n_atoms, stride). Two of (GROUP, stride): the signals'
    # correlations as shares of their lengths, and the sizes of the residuals' correlations.
    stride: int
    gram: Any
    own: Any
    sizes: Any
    # (capacity + 1, GROUP) from here: the weights as int16; int64 atoms and their rows' offsets.
    fixed_weights: Any
    members: Any
    offsets: Any
    # float64: the weights, the new atom's products with the members, and how the weights change.
    weights: Any
    overlaps: Any
    direction: Any
    # The inverse Cholesky factor of the members' Gram matrix: its triangle, row after row.
    factor: Any
    # (GROUP,) from here. int64: whether a row goes on, its members, and `coarse.scan`'s result.
    live: Any
    counts: Any
    least: Any
    # float64: the signal's length, the squared residual, and a gap: inf if precision fell short.
    norms: Any
    errors: Any
    gaps: Any
    # Of the new atom: its correlation, and its squared length outside the members' span. Scratch.
    pulls: Any
    novelties: Any
    scales: Any


def make_group(gram: np.ndarray, capacity: int, max_error: float) -> Group:
    stride, room = gram.shape[1], capacity + 1
    kinds = [
        *[(stride, np.int16)] * 2,
        *[(room, kind) for kind in (np.int16, np.int64, np.int64, float, float, float)],
        (room * capacity // 2, float),
        *[(1, np.int64)] * 3,
        *[(1, float)] * 6,
    ]
    arrays = (aligned_zeros(GROUP * count, kind) for count, kind in kinds)
    return Group(max_error, stride, gram, *arrays)


@helper
def _at(values: Any, place: int = 0) -> Any:
    return load(values, place * GROUP, GROUP)


@helper
def _start(problem: Problem, work: Workspace, group: Group, correlations: Any, lane: int) -> None:
    energy = group.errors[lane] = dot(work.signal, work.signal, problem.width)
    in_range = 1 / problem.largest < energy < problem.largest
    group.live[lane], group.counts[lane] = in_range, 0
    group.norms[lane], group.gaps[lane] = math.sqrt(energy), 0 if in_range or not energy else np.inf
    for j in range(0, problem.span, SHORT):
        values = load(correlations, lane * problem.span + j, SHORT)
        coarse.to_fixed(
            values * (coarse.ONE / math.sqrt(energy)), group.own, lane * group.stride + j
        )


@helper
def _scan(problem: Problem, group: Group, n: int, lanes: int) -> None:
    most = halves = _at(group.norms) * 0.5
    for i in range(n):
        most = maximum(without_sign(_at(group.weights, i), -1.0), most)
    store(group.scales, 0, most)
    for lane in range(GROUP):
        group.scales[lane] = coarse.ONE / group.scales[lane]
    scales = _at(group.scales)
    for i in range(n):
        coarse.to_fixed(_at(group.weights, i) * scales * -1.0, group.fixed_weights, i * GROUP)
    for i in range(n, n + 2):
        coarse.to_fixed(halves * scales, group.fixed_weights, i * GROUP)
    for lane in range(lanes):
        if group.live[lane]:
            own, out = (
                advance(group.own, lane * group.stride),
                advance(group.sizes, lane * group.stride),
            )
            rows, weights = advance(group.offsets, lane), advance(group.fixed_weights, lane)
            group.least[lane] = coarse.scan(own, group.gram, rows, weights, n, problem.span, out)


@helper
def _strongest(
    problem: Problem, work: Workspace, group: Group, correlations: Any, lane: int, n: int
) -> int:
    """The first atom that has the largest correlation with the residual."""
    sizes, least = advance(group.sizes, lane * group.stride), group.least[lane]
    runs, count, every = work.members, 0, 0
    for first in range(0, problem.span, SCANNED):  # No branch, since none could be foreseen.
        bits, runs[count] = coarse.suspects(sizes, first, least), first
        count, every = count + (bits != 0), every | bits
    if (count == 1) & (every & (every - 1) == 0):
        return runs[0] + trailing_zeros(every)
    chosen, best = 0, 0.0
    for place in range(count):
        bits = coarse.suspects(sizes, runs[place], least)
        while bits:
            skipped = trailing_zeros(bits) & -SHORT
            j, bits = runs[place] + skipped, bits & ~(2**SHORT - 1 << skipped)
            pulls = load(correlations, j, SHORT)
            for i in range(lane, n * GROUP, GROUP):
                row = load(problem.gram, group.members[i] * problem.stride + j, SHORT)
                pulls = pulls - row * group.weights[i]
            top = largest(without_sign(pulls, -1.0))
            atom = j + first_reaching(without_sign(pulls, -1.0), top)
            chosen, best = atom if top > best else chosen, max(top, best)
    return chosen


@helper
def _choose(
    problem: Problem, work: Workspace, group: Group, correlations: Any, n: int, lanes: int
) -> None:
    """Put each live row's next atom after its members, and get its products with them."""
    for lane in range(lanes):
        if group.live[lane]:
            own, place = advance(correlations, lane * problem.span), n * GROUP + lane
            atom = group.members[place] = _strongest(problem, work, group, own, lane, n)
            group.pulls[lane], group.offsets[place] = own[atom], atom * group.stride
    # All lanes at once, so that their waits for memory overlap. Stale atoms are still atoms.
    for i in range(0, n * GROUP, GROUP):
        for lane in range(GROUP):
            row = advance(problem.gram, group.members[i + lane] * problem.stride)
            group.overlaps[i + lane] = row[group.members[n * GROUP + lane]]
    for j in range(0, min(problem.span, _AHEAD), CACHE_LINE // 2):
        for lane in range(GROUP):
            prefetch(group.gram, group.offsets[n * GROUP + lane] + j)


@helper
def _split(group: Group, n: int) -> None:
    """For the new atoms: their pulls on the residuals, their novelties and the directions."""
    zero, row = filled(group.factor, 0.0, GROUP), group.factor
    pulls, novelties = _at(group.pulls), zero + 1.0
    for i in range(n):
        pulls, inside = pulls - _at(group.overlaps, i) * _at(group.weights, i), zero
        store(group.direction, i * GROUP, zero)
        for j in range(i + 1):
            inside = inside + _at(row, j) * _at(group.overlaps, j)
        for j in range(i + 1):
            store(group.direction, j * GROUP, _at(group.direction, j) - _at(row, j) * inside)
        novelties, row = novelties - inside * inside, advance(row, (i + 1) * GROUP)
    store(group.direction, n * GROUP, zero + 1.0)
    store(group.weights, n * GROUP, zero)
    store(group.pulls, 0, pulls)
    store(group.novelties, 0, novelties)


@helper
def _enter(problem: Problem, group: Group, n: int, lanes: int, noise: float) -> None:
    """Fit the new atoms in. A row that is not live takes a step of zero."""
    for lane in range(lanes):
        pull, novelty = group.pulls[lane], group.novelties[lane]
        helps = group.live[lane] & (abs(pull) > noise * group.norms[lane])
        # Nearly dependent atoms cost digits, and at most half of them may go.
        group.live[lane] = enters = helps & (novelty * abs(novelty) > problem.epsilon)
        group.gaps[lane] = group.gaps[lane] if helps == enters else np.inf
        group.scales[lane] = scale = 1 / math.sqrt(novelty) if enters else 0.0
        group.pulls[lane] = weight = pull * scale * scale if enters else 0.0
        group.errors[lane] -= pull * weight if enters else 0.0
        group.counts[lane] += enters
    row, scales, steps = (
        advance(group.factor, n * (n + 1) // 2 * GROUP),
        _at(group.scales),
        _at(group.pulls),
    )
    for j in range(n + 1):
        store(row, j * GROUP, _at(group.direction, j) * scales)
        store(group.weights, j * GROUP, _at(group.weights, j) + _at(group.direction, j) * steps)


@helper
def _take_code(work: Workspace, group: Group, lane: int) -> float:
    """Copy a row's support to `work`. Returns the weights' sum of squares."""
    squares = 0.0
    for i in range(group.counts[lane]):
        work.members[i] = group.members[i * GROUP + lane]
        work.weights[i] = group.weights[i * GROUP + lane]
        squares += work.weights[i] ** 2
    return squares


@helper
def _stop_at_max_error(
    problem: Problem, work: Workspace, group: Group, signals: Signals, first: int, lane: int
) -> None:
    drift = _DRIFT * problem.epsilon * group.norms[lane] ** 2
    if group.live[lane] & (abs(group.errors[lane] - group.max_error) < drift):
        take_signal(problem, work, signals, first + lane)
        _take_code(work, group, lane)
        set_residual(problem, work, group.counts[lane])
        group.errors[lane] = dot(work.residual, work.residual, problem.width)
    group.live[lane] &= group.errors[lane] > group.max_error


@kernel
def pursue_rows(arrays: Problem, memory: Workspace, given: Signals, more: Group, out: Any) -> None:
    """As `rows` describes. A code ends at `work.capacity` atoms, or at `max_error`."""
    problem, work, group, codes = pointers(arrays), pointers(memory), pointers(more), pointers(out)
    signals, rows, noise = pointers(given), len(out[-1]), _NOISE32 if given[2] else _NOISE64
    for first in range(0, rows, GROUP):
        correlations = correlations_of(problem, work, signals, first, rows)
        lanes = min(GROUP, rows - first)
        for lane in range(lanes):
            take_signal(problem, work, signals, first + lane)
            _start(problem, work, group, correlations, lane)
        for n in range(work.capacity):
            live = 0
            for lane in range(lanes):
                if group.max_error:
                    _stop_at_max_error(problem, work, group, signals, first, lane)
                live += group.live[lane]
            if not live:
                break
            _scan(problem, group, n, lanes)
            _choose(problem, work, group, correlations, n, lanes)
            _split(group, n)
            _enter(problem, group, n, lanes, noise)
        for lane in range(lanes):
            squares = _take_code(work, group, lane) * math.sqrt(problem.epsilon)
            codes[3][first + lane] = max(group.errors[lane], 0.0) / 2
            codes[4][first + lane] = (
                group.gaps[lane] if squares <= group.norms[lane] ** 2 else np.inf
            )
            put_code(problem, work, group.counts[lane], codes, first + lane)
