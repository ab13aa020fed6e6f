"""Products, distances and nearest centres, by a GEMM that never leaves the registers.

A panel holds LANES rows, transposed, and meets six centres at a time. Centres are read where
they lie, so any list of candidates costs the same, and the argmin needs no work across lanes.
A row's result does not depend on its neighbours, so neither chunks nor threads can change it.
Rows and centres are float32 (n, width) and (k, width), and lists of rows are intp.
"""

from typing import Any

import numpy as np

from rpdask.kernels.jit import VECTOR, frozen, helper, kernel
from rpdask.kernels.lanes import (
    advance,
    filled,
    four_columns,
    load,
    multiply_add,
    pointers,
    store,
    where_greater,
)

# Two registers for each of six centres leave four of AVX2's sixteen for the operands.
LANES = 2 * VECTOR
# Up to this width, (x - c)^2 costs little more than x.c and cannot cancel.
NARROW = 8
# |x|^2 + |c|^2 - 2 x.c is kept only while it is at least this share of |x|^2.
CANCELLATION = 1e-3


@helper
def _new_panel(width: int) -> np.ndarray:
    """Aligned, because a vector that straddles two cache lines takes two loads."""
    buffer = np.empty(width * LANES + 16, np.float32)
    return buffer[(-np.intp(buffer.ctypes.data) & 63) // 4 :]


@helper
def pack(rows: np.ndarray, offsets: np.ndarray, panel: np.ndarray) -> None:
    source, starts, target = pointers((rows, offsets, panel))
    width = rows.shape[1]
    whole = width - width % 4
    for column in range(0, whole, 4):
        a, b, c, d = four_columns(advance(source, column), starts, LANES)
        store(target, column * LANES, a)
        store(target, (column + 1) * LANES, b)
        store(target, (column + 2) * LANES, c)
        store(target, (column + 3) * LANES, d)
    for column in range(whole, width):
        for lane in range(LANES):
            target[column * LANES + lane] = source[starts[lane] + column]


@helper
def _term(x: Any, value: float, total: Any, direct: bool) -> Any:
    if direct:
        gap = x - value
        return multiply_add(gap, gap, total)
    return multiply_add(x, value, total)


@helper
def six_sums(panel: Any, matrix: Any, width: int, ids: Any, direct: bool) -> Any:
    """For six rows of `matrix`: squared distances to the panel if `direct`, else products."""
    a = b = c = d = e = f = filled(panel, 0.0, LANES)
    for column in range(width):
        x, values = load(panel, column * LANES, LANES), advance(matrix, column)
        a = _term(x, values[ids[0] * width], a, direct)
        b = _term(x, values[ids[1] * width], b, direct)
        c = _term(x, values[ids[2] * width], c, direct)
        d = _term(x, values[ids[3] * width], d, direct)
        e = _term(x, values[ids[4] * width], e, direct)
        f = _term(x, values[ids[5] * width], f, direct)
    return a, b, c, d, e, f


@helper
def _six(panel: np.ndarray, matrix: np.ndarray, ids: Any, direct: bool) -> Any:
    """`six_sums`, with the branches outside its loop."""
    values, rows = pointers((panel, matrix))
    if direct:
        return six_sums(values, rows, matrix.shape[1], ids, np.bool_(True))
    if ids[1] == ids[2] == ids[3] == ids[4] == ids[5]:
        # Only two are left. LLVM drops the sums that go unused.
        a, b = six_sums(values, rows, matrix.shape[1], ids, np.bool_(False))[:2]
        return a, b, b, b, b, b
    return six_sums(values, rows, matrix.shape[1], ids, np.bool_(False))


@helper
def next_six(j: int, count: int) -> Any:
    """Past the end, the last one is repeated."""
    end = count - 1
    return j, min(j + 1, end), min(j + 2, end), min(j + 3, end), min(j + 4, end), min(j + 5, end)


def pairwise(
    rows: np.ndarray, others: np.ndarray, direct: bool, which: np.ndarray | None = None
) -> np.ndarray:
    """Entry (i, j) is the product, or if `direct` the squared distance, of others[i], rows[j].

    `which` picks among the others, without the copy that indexing would make.
    """
    which = np.arange(len(others)) if which is None else which
    return _pairwise(frozen(rows), frozen(others), which, direct)


@kernel
def _pairwise(rows: np.ndarray, others: np.ndarray, which: np.ndarray, direct: bool) -> np.ndarray:
    count, width = rows.shape
    out = np.empty((len(which), (count + LANES - 1) // LANES * LANES), np.float32)
    panel, offsets = _new_panel(width), np.empty(LANES, np.intp)
    (target,) = pointers((out,))
    for first in range(0, count, LANES):
        for lane in range(LANES):
            offsets[lane] = min(first + lane, count - 1) * width
        pack(rows, offsets, panel)
        for j in range(0, len(which), 6):
            a, b, c, d, e, f = places = next_six(j, len(which))
            ids = which[a], which[b], which[c], which[d], which[e], which[f]
            sums = _six(panel, others, ids, direct)
            for i in range(6):
                store(target, places[i] * out.shape[1] + first, sums[i])
    return out[:, :count]


@helper
def _rank_panel(
    panel: np.ndarray,
    centres: np.ndarray,
    norms: np.ndarray,
    among: np.ndarray,
    direct: bool,
    ranks: np.ndarray,
) -> None:
    """Fill `ranks` with the two least distances, their centres, and the rows' own norms."""
    values, out = pointers((panel, ranks))
    row_norms = filled(values, 0.0, LANES)
    for column in range(centres.shape[1]):
        x = load(values, column * LANES, LANES)
        row_norms = row_norms + x * x
    best = second = filled(values, np.inf, LANES)
    # Held as floats, which count exactly to 2^24.
    best_id = second_id = filled(values, among[0], LANES)
    for j in range(0, len(among), 6):
        a, b, c, d, e, f = next_six(j, len(among))
        ids = among[a], among[b], among[c], among[d], among[e], among[f]
        sums = _six(panel, centres, ids, direct)
        for i in range(6):
            if j + i < len(among):
                value = sums[i] if direct else sums[i] * -2.0 + norms[ids[i]]
                loser = where_greater(best, value, best, value)
                loser_id = where_greater(best, value, best_id, ids[i])
                best_id = where_greater(best, value, ids[i], best_id)
                best = where_greater(best, value, value, best)
                second_id = where_greater(second, loser, loser_id, second_id)
                second = where_greater(second, loser, loser, second)
    store(out, 0, best if direct else best + row_norms)
    store(out, LANES, second if direct else second + row_norms)
    store(out, 2 * LANES, best_id)
    store(out, 3 * LANES, second_id)
    store(out, 4 * LANES, row_norms)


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

    Rows order[bounds[g]:bounds[g + 1]] choose among the int32 candidates[g]. `norms`, float32 (k,),
    are the centres' squared lengths. `ids` and `distances` are int32 and float32 (n, 2).
    """
    width = rows.shape[1]
    panel, offsets = _new_panel(width), np.empty(LANES, np.intp)
    ranks = np.empty((5, LANES), np.float32)
    for group in range(len(bounds) - 1):
        stop = bounds[group + 1]
        for first in range(bounds[group], stop, LANES):
            for lane in range(LANES):
                offsets[lane] = order[min(first + lane, stop - 1)] * width
            pack(rows, offsets, panel)
            pending = (1 << min(LANES, stop - first)) - 1
            direct = width <= NARROW
            while pending:
                _rank_panel(panel, centres, norms, candidates[group], direct, ranks)
                for lane in range(LANES):
                    trusted = direct or ranks[1, lane] >= CANCELLATION * ranks[4, lane]
                    if trusted and pending >> lane & 1:
                        pending ^= 1 << lane
                        row = np.uintp(order[first + lane])
                        distances[row, 0], distances[row, 1] = ranks[0, lane], ranks[1, lane]
                        ids[row, 0], ids[row, 1] = ranks[2, lane], ranks[3, lane]
                direct = True
