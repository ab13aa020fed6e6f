"""Centres as bytes, packed once, LANES to a panel, which six rows meet at a time.

Rows are read where they lie, so any list of rows costs the same.
"""

from typing import Any, NamedTuple

import numpy as np

from rpdask.kernels.distances import LANES, next_six, pack
from rpdask.kernels.jit import helper, kernel
from rpdask.kernels.lanes import (
    advance,
    filled,
    like,
    load,
    multiply_add,
    pointers,
    prefetch,
    store,
)
from rpdask.kernels.memory import CACHE_LINE, aligned_zeros
from rpdask.kernels.nearest.byte_lanes import add_products, carry, negated
from rpdask.kernels.nearest.rounding import RUN_WORDS, SHIFTS, Rounded, rounded

# Rows that stay in the first cache while a panel meets them.
CACHED_ROWS = 24


class Panels(NamedTuple):
    """Slot j stands for the score 2 x.v - penalty, where v is its vector and x a row."""

    # int32 (panels, words, LANES), of signed bytes.
    words: np.ndarray
    # int32 (panels, runs, LANES): the sums that cancel what a row's shift will add.
    starts: np.ndarray
    # float32 (slots,). A slot that only fills a panel has an infinite penalty.
    steps: np.ndarray
    doubts: np.ndarray
    penalties: np.ndarray

    @classmethod
    def of(cls, vectors: np.ndarray, penalties: np.ndarray, wholes: Any = 0) -> Panels:
        """Of float32 (slots, width) and (slots,). `wholes` are as in `rounded`."""
        words, steps, doubts, _ = rounded(vectors, False, wholes)
        if spare := -len(vectors) % LANES:
            words = np.pad(words, ((0, spare), (0, 0)))
            steps, doubts = np.pad([steps, doubts], ((0, 0), (0, spare)))
            penalties = np.pad(penalties, (0, spare), constant_values=np.inf)
        return cls.of_words(words, steps, doubts, penalties)

    @classmethod
    def of_words(
        cls, words: np.ndarray, steps: np.ndarray, doubts: np.ndarray, penalties: np.ndarray
    ) -> Panels:
        """Of vectors that are `rounded` to signed bytes, and that fill whole panels."""
        count, width = len(words) // LANES, words.shape[1]
        packed = aligned_zeros((count, width, LANES), np.int32)
        starts = aligned_zeros((count, -(-width // RUN_WORDS), LANES), np.int32)
        _pack_all(words, packed, starts)
        return cls(packed, starts, 2 * steps, 2 * doubts, penalties)


@kernel
def _pack_all(words: np.ndarray, packed: np.ndarray, starts: np.ndarray) -> None:
    """Fill the `words` and `starts` of Panels from int32 (slots, words)."""
    width, offsets = words.shape[1], np.empty(LANES, np.intp)
    for panel in range(len(packed)):
        for lane in range(LANES):
            offsets[lane] = (panel * LANES + lane) * width
        pack(words, offsets, packed[panel])
        values, out = pointers((packed[panel], starts[panel]))
        for run in range(0, width, RUN_WORDS):
            sums = filled(values, 0, LANES)
            for word in range(run, min(run + RUN_WORDS, width)):
                sums = add_products(sums, SHIFTS, load(values, word * LANES, LANES))
            store(out, run // RUN_WORDS * LANES, negated(sums))


@helper
def six_products(panels: Panels, panel: int, words: Any, width: int, ids: Any) -> Any:
    """The int32 products of a panel and six rows of unsigned `words`. Arrays come as pointers."""
    values = advance(panels.words, panel * width * LANES)
    starts = advance(panels.starts, panel * -(-width // RUN_WORDS) * LANES)
    u = v = w = x = y = z = filled(words, 0, LANES)
    for run in range(0, width, RUN_WORDS):
        a = b = c = d = e = f = load(starts, run // RUN_WORDS * LANES, LANES)
        for word in range(run, min(run + RUN_WORDS, width)):
            centres, column = load(values, word * LANES, LANES), advance(words, word)
            a = add_products(a, column[ids[0] * width], centres)
            b = add_products(b, column[ids[1] * width], centres)
            c = add_products(c, column[ids[2] * width], centres)
            d = add_products(d, column[ids[3] * width], centres)
            e = add_products(e, column[ids[4] * width], centres)
            f = add_products(f, column[ids[5] * width], centres)
        u, v, w = carry(u, a), carry(v, b), carry(w, c)
        x, y, z = carry(x, d), carry(y, e), carry(z, f)
    return u, v, w, x, y, z


@helper
def greatest_scores(panels: Panels, panel: int, products: Any, step: float, doubt: float) -> Any:
    """Upper bounds on a panel's scores, from its products with a row of this step and doubt."""
    slot = panel * LANES
    products = like(panels.steps, products) * load(panels.steps, slot, LANES)
    margins = load(panels.doubts, slot, LANES) * doubt - load(panels.penalties, slot, LANES)
    return multiply_add(products, step, margins)


@kernel
def score_all(arrays: Rounded, start: int, stop: int, centres: Panels, scores: np.ndarray) -> None:
    """`greatest_scores` of these unsigned rows, in float32 (stop - start or more, slots)."""
    rows, panels, (out,) = pointers(arrays), pointers(centres), pointers((scores,))
    width, slots = arrays.words.shape[1], scores.shape[1]
    for panel in range(slots // LANES):
        for row in range(start, stop, 6):
            ids = next_six(row, stop)
            products = six_products(panels, panel, rows.words, width, ids)
            for i in range(6):
                step, doubt = rows.steps[ids[i]], rows.doubts[ids[i]]
                bounds = greatest_scores(panels, panel, products[i], step, doubt)
                store(out, (ids[i] - start) * slots + panel * LANES, bounds)


@helper
def fetch(matrix: Any, row: int, width: int) -> None:
    """Ask for a row of 32-bit values that is soon to be read."""
    for column in range(0, width, CACHE_LINE // 4):
        prefetch(matrix, row * width + column)
