"""Products, distances and nearest centres, by a GEMM that never leaves the registers.

A panel holds LANES rows, transposed, and meets six centres at a time. Centres are read where
they lie, so any list of candidates costs the same, and the argmin needs no work across lanes.
A row's result does not depend on its neighbours, so neither chunks nor threads can change it.
"""

from typing import Any

import numpy as np

from rpdask.kernels.jit import helper, kernel
from rpdask.kernels.vectors import (
    LANES,
    load,
    load_four_columns,
    multiply_add,
    splat,
    store,
    subtract,
    where_less,
)

# Up to this width, (x - c)^2 costs little more than x.c and cannot cancel.
NARROW = 8
# |x|^2 + |c|^2 - 2 x.c is kept only while it is at least this share of |x|^2.
_CANCELLATION = 1e-3


@helper
def _new_panel(width: int) -> np.ndarray:
    """Aligned, because a vector that straddles two cache lines takes two loads."""
    buffer = np.empty(width * LANES + 16, np.float32)
    return buffer[(-np.intp(buffer.ctypes.data) & 63) // 4 :]


@helper
def _pack(rows: np.ndarray, offsets: np.ndarray, panel: np.ndarray) -> None:
    width = rows.shape[1]
    whole = width - width % 4
    for column in range(0, whole, 4):
        a, b, c, d = load_four_columns(rows, offsets, column)
        store(panel, column * LANES, a)
        store(panel, (column + 1) * LANES, b)
        store(panel, (column + 2) * LANES, c)
        store(panel, (column + 3) * LANES, d)
    for column in range(whole, width):
        for lane in range(LANES):
            panel[np.uintp(column * LANES + lane)] = rows.flat[offsets[lane] + column]


@helper
def _term(x: Any, value: float, total: Any, direct: bool) -> Any:
    if direct:
        gap = subtract(x, splat(value))
        return multiply_add(gap, gap, total)
    return multiply_add(x, splat(value), total)


@helper
def _six_sums(panel: np.ndarray, matrix: np.ndarray, ids: Any, direct: bool) -> Any:
    a = b = c = d = e = f = splat(0)
    for column in range(matrix.shape[1]):
        x = load(panel, column * LANES)
        a = _term(x, matrix[ids[0], column], a, direct)
        b = _term(x, matrix[ids[1], column], b, direct)
        c = _term(x, matrix[ids[2], column], c, direct)
        d = _term(x, matrix[ids[3], column], d, direct)
        e = _term(x, matrix[ids[4], column], e, direct)
        f = _term(x, matrix[ids[5], column], f, direct)
    return a, b, c, d, e, f


@helper
def _six(panel: np.ndarray, matrix: np.ndarray, ids: Any, direct: bool) -> Any:
    """Squared distances if `direct`, else products. The branch stays outside the loop."""
    if direct:
        return _six_sums(panel, matrix, ids, np.bool_(True))
    return _six_sums(panel, matrix, ids, np.bool_(False))


@helper
def _six_positions(j: int, count: int) -> Any:
    last = count - 1
    return (
        j,
        min(j + 1, last),
        min(j + 2, last),
        min(j + 3, last),
        min(j + 4, last),
        min(j + 5, last),
    )


@kernel
def pairwise(rows: np.ndarray, others: np.ndarray, direct: bool) -> np.ndarray:
    """Entry (i, j) is the product, or if `direct` the squared distance, of others[i], rows[j]."""
    count, width = rows.shape
    out = np.empty((len(others), (count + LANES - 1) // LANES * LANES), np.float32)
    panel, offsets = _new_panel(width), np.empty(LANES, np.intp)
    for first in range(0, count, LANES):
        for lane in range(LANES):
            offsets[lane] = min(first + lane, count - 1) * width
        _pack(rows, offsets, panel)
        for j in range(0, len(others), 6):
            ids = _six_positions(j, len(others))
            sums = _six(panel, others, ids, direct)
            for i in range(6):
                store(out, ids[i] * out.shape[1] + first, sums[i])
    return out[:, :count]


@helper
def _rank_panel(
    panel: np.ndarray,
    centres: np.ndarray,
    norms: np.ndarray,
    candidates: np.ndarray,
    direct: bool,
    ranks: np.ndarray,
) -> None:
    """Fill `ranks` with the two least distances, their centres, and the rows' own norms."""
    row_norms = splat(0)
    for column in range(centres.shape[1]):
        x = load(panel, column * LANES)
        row_norms = multiply_add(x, x, row_norms)
    best = second = splat(np.inf)
    best_id = second_id = splat(candidates[0])
    count = len(candidates)
    for j in range(0, count, 6):
        a, b, c, d, e, f = _six_positions(j, count)
        ids = (
            candidates[a],
            candidates[b],
            candidates[c],
            candidates[d],
            candidates[e],
            candidates[f],
        )
        sums = _six(panel, centres, ids, direct)
        for i in range(6):
            if j + i < count:
                value, this = sums[i], splat(ids[i])
                if not direct:
                    value = multiply_add(value, splat(-2), splat(norms[ids[i]]))
                loser = where_less(value, best, best, value)
                loser_id = where_less(value, best, best_id, this)
                best_id = where_less(value, best, this, best_id)
                best = where_less(value, best, value, best)
                second_id = where_less(loser, second, loser_id, second_id)
                second = where_less(loser, second, loser, second)
    left_out = splat(0 if direct else 1)
    store(ranks, 0, multiply_add(left_out, row_norms, best))
    store(ranks, LANES, multiply_add(left_out, row_norms, second))
    store(ranks, 2 * LANES, best_id)
    store(ranks, 3 * LANES, second_id)
    store(ranks, 4 * LANES, row_norms)


@kernel
def nearest_two(
    rows: np.ndarray,
    order: np.ndarray,
    bounds: np.ndarray,
    centres: np.ndarray,
    norms: np.ndarray,
    candidates: np.ndarray,
    ids: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Write each row's two nearest centres, and its squared distances to them.

    Rows order[bounds[g]:bounds[g + 1]] choose among candidates[g]. `norms` are the centres'
    squared lengths.
    """
    width = rows.shape[1]
    panel, offsets = _new_panel(width), np.empty(LANES, np.intp)
    ranks = np.empty((5, LANES), np.float32)
    for group in range(len(bounds) - 1):
        stop = bounds[group + 1]
        for first in range(bounds[group], stop, LANES):
            for lane in range(LANES):
                offsets[lane] = order[min(first + lane, stop - 1)] * width
            _pack(rows, offsets, panel)
            pending = (1 << min(LANES, stop - first)) - 1
            direct = width <= NARROW
            while pending:
                _rank_panel(panel, centres, norms, candidates[group], direct, ranks)
                for lane in range(LANES):
                    trusted = direct or ranks[1, lane] >= _CANCELLATION * ranks[4, lane]
                    if trusted and pending >> lane & 1:
                        pending ^= 1 << lane
                        row = np.uintp(order[first + lane])
                        distances[row, 0], distances[row, 1] = ranks[0, lane], ranks[1, lane]
                        ids[row, 0], ids[row, 1] = ranks[2, lane], ranks[3, lane]
                direct = True
