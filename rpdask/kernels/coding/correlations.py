"""Products with the atoms, which are kept in panels of LANES atoms, one a column."""

from typing import Any

import numpy as np

from rpdask.kernels.distances import LANES, next_six, pack, six_sums
from rpdask.kernels.jit import helper, kernel
from rpdask.kernels.lanes import advance, filled, load, multiply_add, pointers, store


@helper
def correlate(rows: Any, count: int, d: int, panels: Any, span: int, out: Any, stride: int) -> None:
    """The products of `count` rows with the first `span` atoms, six rows by a panel at a time."""
    # In float64 the registers hold only two rows' sums. LLVM drops those that go unused.
    step = 6 if isinstance(out[0], np.float32) else 2
    for j in range(0, span, LANES):
        for row in range(0, count, step):
            ids = next_six(row, count)
            sums = six_sums(advance(panels, j * d), rows, d, ids, False)
            for i in range(step):
                store(out, ids[i] * stride + j, sums[i])


@helper
def correlate_one(row: Any, d: int, panels: Any, span: int, out: Any) -> None:
    """The same bits as `correlate`, which would work a lone row out six times."""
    for j in range(0, span, 2 * LANES):
        left = right = filled(out, 0.0, LANES)
        for column in range(d):
            left = multiply_add(load(panels, j * d + column * LANES, LANES), row[column], left)
            right = multiply_add(
                load(panels, (j + LANES) * d + column * LANES, LANES), row[column], right
            )
        store(out, j, left)
        store(out, j + LANES, right)


@kernel
def fill_products(rows: np.ndarray, panels: np.ndarray, out: np.ndarray) -> None:
    """(count, features) rows by the panels, into (count, span): all of one float type."""
    source, atoms, target = pointers((rows, panels, out))
    correlate(source, len(rows), rows.shape[1], atoms, len(panels) * LANES, target, out.shape[1])


@kernel
def fill_panels(atoms: np.ndarray, spare: np.ndarray, panels: np.ndarray) -> None:
    """From float64 (count, width) to (count / LANES, features, LANES), through rows in `spare`."""
    offsets = np.arange(LANES) * spare.shape[1]
    for panel in range(len(panels)):
        _narrow(atoms, panel * LANES, LANES, spare)
        pack(spare, offsets, panels[panel])


@kernel
def fill_gram(
    atoms: np.ndarray,
    ridges: np.ndarray,
    spare: np.ndarray,
    panels: np.ndarray,
    gram: np.ndarray,
    first: int,
    last: int,
) -> None:
    """Rows `first` to `last`, to the diagonal, and their mirror. `spare` has a row for each."""
    (rows, columns, out), d, stride = pointers((spare, panels, gram)), spare.shape[1], gram.shape[1]
    _narrow(atoms, first, last - first, spare)
    for j in range(0, last, LANES):
        top = max(first, j)
        below, panel = advance(rows, (top - first) * d), advance(columns, j * d)
        correlate(below, last - top, d, panel, LANES, advance(out, top * stride + j), stride)
        for i in range(max(first, j + LANES), last):
            for column in range(j, j + LANES):
                out[column * stride + i] = out[i * stride + column]
    for i in range(first, last):
        gram[i, i] += ridges[i]


@helper
def _narrow(atoms: np.ndarray, first: int, count: int, out: np.ndarray) -> None:
    source, target = pointers((atoms, out))
    for i in range(count):
        for column in range(out.shape[1]):
            target[i * out.shape[1] + column] = source[(first + i) * atoms.shape[1] + column]
