"""Nearest centres for less than a float32 GEMM: bytes rule out most, and the rest are measured.

The nearest centre has the greatest score x.c - |c|^2 / 2. Rounding x and c to bytes, or leaving
out some of their directions, moves their product by no more than Cauchy and Schwarz allow. So a
GEMM of bytes bounds every score from above.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from rpdask.kernels.distances import LANES, next_six, pack
from rpdask.kernels.jit import helper, kernel
from rpdask.kernels.lanes import (
    advance,
    filled,
    lanes_reaching,
    like,
    load,
    maximum,
    multiply_add,
    pointers,
    store,
    total,
    where_greater,
)
from rpdask.kernels.memory import aligned_zeros
from rpdask.kernels.nearest.byte_lanes import add_products, carry, negated
from rpdask.kernels.nearest.exact import Contest, enter
from rpdask.kernels.nearest.panels import fetch
from rpdask.kernels.nearest.rounding import RUN_WORDS, SHIFT, SHIFTS, Rounded

# Rows of `whole` are padded to a multiple of this, unless it is `head`.
PAIR_BYTES = 4 * LANES
# A few hard rows at the start do not end a screen: it has the allowance of this many more.
_GRACE = 64
# How many pairs ahead a centre is fetched from memory.
_AHEAD = 4


class Outline(NamedTuple):
    # float32 (rows,): squared lengths, a little understated to allow for rounding.
    norms: np.ndarray
    # The GEMM is of `head`. Where that leaves out directions, `whole` gives a second bound.
    head: Rounded
    whole: Rounded


class _Panel(NamedTuple):
    """LANES rows, one to a lane. Arrays are flat: int32 down to `pairs`, and then float32."""

    words: Any
    # For each run of words, the sums that cancel what the centres' shift will add.
    starts: Any
    # The sums of each run, for six centres at a time.
    products: Any
    # The places of the scores that were not ruled out.
    pairs: Any
    # The bound for each centre.
    scores: Any
    steps: Any
    doubts: Any
    # The likeliest centre, as a float, and the score that another needs to be worth measuring.
    guesses: Any
    least: Any


def screen(rows: Outline, centres: Outline, crowded: float, contest: Contest, start: int) -> int:
    """Fill in a contest for one place, for `rows`, which are its rows from `start` on.

    Stops once the GEMM leaves the share `crowded` of pairs in play, and returns the number of rows
    done. The centres' bytes are unsigned.
    """
    width = centres.head.words.shape[1]
    runs, k = -(-width // RUN_WORDS), len(centres.norms)
    whole = [aligned_zeros(count * LANES, np.int32) for count in (width, runs, 6 * runs, k)]
    floats = [aligned_zeros(count * LANES, np.float32) for count in (k, 1, 1, 1, 1)]
    return _screen(rows, centres, crowded, _Panel._make(whole + floats), contest, start)


@kernel
def _screen(
    rows: Outline, centres: Outline, crowded: float, arrays: _Panel, results: Contest, start: int
) -> int:
    (count, width), k = rows.head.words.shape, len(centres.norms)
    panel, own, contest = pointers(arrays), pointers(rows.head), pointers(results)
    norms, words = pointers((rows.norms, centres.whole.words))
    offsets, measured = np.empty(LANES, np.intp), 0
    is_whole = width == rows.whole.words.shape[1]
    for first in range(0, count, LANES):
        if measured > crowded * k * (first + _GRACE):
            return first
        for lane in range(LANES):
            row = min(first + lane, count - 1)
            offsets[lane] = row * width
            panel.steps[lane], panel.doubts[lane] = own.steps[row], own.doubts[row]
            panel.least[lane] = np.inf
        pack(rows.head.words, offsets, arrays.words)
        _bound(panel, centres)
        for lane in range(min(LANES, count - first)):
            guess = np.intp(panel.guesses[lane])
            panel.least[lane] = _measure(contest, start, norms, first + lane, guess)
            panel.scores[guess * LANES + lane] = -np.inf
        listed = 0
        for j in range(k):
            scores = load(panel.scores, j * LANES, LANES)
            pending = lanes_reaching(scores, load(panel.least, 0, LANES))
            while pending:
                panel.pairs[listed] = j * LANES + trailing_zeros(pending)
                pending, listed = pending & pending - 1, listed + 1
        for i in range(listed):
            j, lane = divmod(panel.pairs[i], LANES)
            if not is_whole:
                ahead = panel.pairs[min(i + _AHEAD, listed - 1)] // LANES
                fetch(words, ahead, centres.whole.words.shape[1])
                if _pair_bound(rows, first + lane, centres, j) < panel.least[lane]:
                    continue
            panel.least[lane] = _measure(contest, start, norms, first + lane, j)
        measured += listed
    return count


@helper
def _bound(panel: _Panel, centres: Outline) -> None:
    """Fill in the scores and the guesses."""
    count, width = centres.head.words.shape
    (words, steps, doubts, _), (norms,) = pointers(centres.head), pointers((centres.norms,))
    for run in range(0, width, RUN_WORDS):
        sums = filled(words, 0, LANES)
        for word in range(run, min(run + RUN_WORDS, width)):
            sums = add_products(sums, SHIFTS, load(panel.words, word * LANES, LANES))
        store(panel.starts, run // RUN_WORDS * LANES, negated(sums))
    greatest, guesses = filled(steps, -np.inf, LANES), filled(steps, 0, LANES)
    for j in range(0, count, 6):
        ids = next_six(j, count)
        _multiply(panel, words, width, ids)
        for i in range(6):
            centre, whole = ids[i], filled(words, 0, LANES)
            for run in range(-(-width // RUN_WORDS)):
                whole = carry(whole, load(panel.products, (run * 6 + i) * LANES, LANES))
            product = like(steps, whole) * load(panel.steps, 0, LANES)
            score = multiply_add(product, steps[centre], np.float32(-0.5) * norms[centre])
            guesses = where_greater(score, greatest, centre, guesses)
            greatest = maximum(score, greatest)
            score = multiply_add(load(panel.doubts, 0, LANES), doubts[centre], score)
            store(panel.scores, centre * LANES, score)
    store(panel.guesses, 0, guesses)


@helper
def _multiply(panel: _Panel, words: Any, width: int, ids: Any) -> None:
    for run in range(0, width, RUN_WORDS):
        a = b = c = d = e = f = load(panel.starts, run // RUN_WORDS * LANES, LANES)
        for word in range(run, min(run + RUN_WORDS, width)):
            x, values = load(panel.words, word * LANES, LANES), advance(words, word)
            a = add_products(a, values[ids[0] * width], x)
            b = add_products(b, values[ids[1] * width], x)
            c = add_products(c, values[ids[2] * width], x)
            d = add_products(d, values[ids[3] * width], x)
            e = add_products(e, values[ids[4] * width], x)
            f = add_products(f, values[ids[5] * width], x)
        sums = a, b, c, d, e, f
        for i in range(6):
            store(panel.products, (run // RUN_WORDS * 6 + i) * LANES, sums[i])


@helper
def _pair_bound(rows: Outline, row: int, centres: Outline, centre: int) -> float:
    """The bound that the whole bytes give."""
    own, other, width = pointers(rows.whole), pointers(centres.whole), rows.whole.words.shape[1]
    zero = whole = filled(own.words, 0, LANES)
    for word in range(0, width, LANES):
        x = load(own.words, row * width + word, LANES)
        whole = carry(whole, add_products(zero, load(other.words, centre * width + word, LANES), x))
    product = total(like(own.steps, whole)) - SHIFT * np.float64(own.sums[row])
    product *= own.steps[row] * other.steps[centre]
    return product + own.doubts[row] * other.doubts[centre] - centres.norms[centre] / 2


@helper
def _measure(contest: Contest, start: int, norms: Any, row: int, centre: int) -> np.float32:
    """Enter one more centre for a row, and return the score that the next one must reach."""
    enter(contest, start + row, centre)
    return (norms[row] - contest.limits[start + row]) * np.float32(0.5)
