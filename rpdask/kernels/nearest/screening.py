"""Nearest centres for less than a float32 GEMM: bytes rule out most, and the rest are measured.

The nearest centre has the greatest score 2 x.c - |c|^2. Rounding x and c to bytes, or leaving out
some of their directions, moves their product by no more than Cauchy and Schwarz allow. So a GEMM
of bytes bounds every score from above.
"""

from typing import Any, NamedTuple

import numpy as np

from rpdask.kernels.distances import LANES
from rpdask.kernels.jit import helper, kernel, trailing_zeros
from rpdask.kernels.lanes import (
    advance,
    filled,
    first_reaching,
    lanes_reaching,
    largest,
    like,
    load,
    maximum,
    pointers,
    store,
    total,
    where_greater,
)
from rpdask.kernels.nearest.byte_lanes import add_products, carry
from rpdask.kernels.nearest.exact import Contest, enter
from rpdask.kernels.nearest.panels import CACHED_ROWS, Panels, fetch, score_all
from rpdask.kernels.nearest.rounding import SHIFT, Rounded

# Whole rows that give a second bound are padded to a multiple of this.
PAIR_BYTES = 4 * LANES
# A few hard rows at the start do not end a screen: it has the allowance of this many more.
_GRACE = 64
# How many centres ahead one is fetched from memory.
_AHEAD = 4


class Wholes(NamedTuple):
    """Where the GEMM leaves out directions, these give a second bound. Rows are unsigned."""

    rows: Rounded
    centres: Rounded


@kernel
def screen(rows: Rounded, centres: Panels, wholes: Wholes, crowded: float, arrays: Contest) -> int:
    """Fill in a contest for one place, until the GEMM leaves the share `crowded` of pairs in play.

    Returns the number of rows done. The rows' bytes are unsigned.
    """
    count, slots, whole_width = len(rows.words), len(centres.steps), wholes.rows.words.shape[1]
    scores, rivals = np.empty((CACHED_ROWS, slots), np.float32), np.empty(slots, np.intp)
    spare, measured = np.empty(LANES, np.float32), 0
    contest, panels, (out,) = pointers(arrays), pointers(centres), pointers((scores,))
    ours, theirs = pointers(wholes.rows), pointers(wholes.centres)
    for row in range(count):
        if row % CACHED_ROWS == 0:
            if measured > crowded * slots * (row + _GRACE):
                return row
            score_all(rows, row, min(row + CACHED_ROWS, count), centres, scores)
        norm = contest.norms[row] * np.float32(1 - 4 * contest.slack)
        if np.isnan(norm):
            continue
        own = advance(out, row % CACHED_ROWS * slots)
        guess = _likeliest(own, slots, panels.doubts, rows.doubts[row], spare)
        enter(contest, row, guess)
        own[guess], listed, least = -np.inf, 0, filled(own, norm - contest.limits[row], LANES)
        for first in range(0, slots, LANES):
            pending = lanes_reaching(load(own, first, LANES), least)
            while pending:
                rivals[listed] = first + trailing_zeros(pending)
                pending, listed = pending & pending - 1, listed + 1
        for i in range(listed):
            score = own[rivals[i]]
            if whole_width != rows.words.shape[1]:
                fetch(theirs.words, rivals[min(i + _AHEAD, listed - 1)], whole_width)
                bound = _product_bound(ours, row, theirs, rivals[i], whole_width)
                score = 2 * bound - panels.penalties[rivals[i]]
            if score >= norm - contest.limits[row]:
                enter(contest, row, rivals[i])
        measured += listed
    return count


@helper
def _likeliest(scores: Any, slots: int, doubts: Any, doubt: float, spare: np.ndarray) -> int:
    """The slot with the greatest score, once its margin for doubt is taken off."""
    greatest, firsts = filled(scores, -np.inf, LANES), filled(scores, 0, LANES)
    for first in range(0, slots, LANES):
        likely = load(scores, first, LANES) - load(doubts, first, LANES) * doubt
        firsts, greatest = where_greater(likely, greatest, first, firsts), maximum(likely, greatest)
    store(pointers((spare,))[0], 0, firsts)
    lane = first_reaching(greatest, largest(greatest))
    return np.intp(spare[lane]) + lane


@helper
def _product_bound(rows: Rounded, row: int, centres: Rounded, centre: int, width: int) -> float:
    zero = whole = filled(rows.words, 0, LANES)
    for word in range(0, width, LANES):
        x = load(rows.words, row * width + word, LANES)
        c = load(centres.words, centre * width + word, LANES)
        whole = carry(whole, add_products(zero, x, c))
    product = total(like(rows.steps, whole)) - SHIFT * np.float64(centres.sums[centre])
    product *= rows.steps[row] * centres.steps[centre]
    return product + rows.doubts[row] * centres.doubts[centre]
