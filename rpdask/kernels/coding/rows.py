"""How signals enter a solver and how codes leave it.

Every solver's kernel takes `(problem, work, signals, more, codes)`. `signals` is a flat float32
array, a flat float64 one, and whether the first is the one in use. That way a single build, which
takes seconds, serves both types with no copy. `codes` holds CSR arrays of float64, int32 and int64
with room for `work.capacity` values a row, and then a float64 objective and gap for each row.
"""

import math
from typing import Any

from rpdask.kernels.coding.correlations import correlate, correlate_one
from rpdask.kernels.coding.layout import SHORT, Problem, Workspace
from rpdask.kernels.jit import helper
from rpdask.kernels.lanes import advance, filled, like, load, store, where_greater

Signals = tuple[Any, Any, bool]


@helper
def _value(signals: Signals, place: int) -> float:
    return signals[0][place] if signals[2] else signals[1][place]


@helper
def _fetch(out: Any, signals: Signals, start: int, count: int, has_gram: bool) -> None:
    """Without a Gram matrix, a missing value becomes zero."""
    for i in range(count):
        value = _value(signals, start + i)
        out[i] = value if has_gram | (value == value) else 0


@helper
def take_signal(problem: Problem, work: Workspace, signals: Signals, row: int) -> None:
    d = problem.n_features
    _fetch(work.signal, signals, row * d, d, problem.has_gram)
    for i in range(0 if problem.has_gram else d):
        work.seen[i] = not math.isnan(_value(signals, row * d + i))


@helper
def correlations_of(
    problem: Problem, work: Workspace, signals: Signals, row: int, rows: int
) -> Any:
    """A row's rough products with the atoms. They are made a batch at a time, so ask in order."""
    in_batch, d, span = row % work.batch, problem.n_features, problem.span
    if in_batch == 0:
        count = min(work.batch, rows - row)
        _fetch(work.rough_signals, signals, row * d, count * d, problem.has_gram)
        if count == 1:
            correlate_one(work.rough_signals, d, problem.panels, span, work.correlations)
        else:
            correlate(work.rough_signals, count, d, problem.panels, span, work.correlations, span)
    return advance(work.correlations, in_batch * span)


@helper
def put_code(problem: Problem, work: Workspace, n: int, codes: Any, row: int) -> None:
    """Append the support to the CSR arrays, in the order of the atoms."""
    values, indices, starts, ranks = codes[0], codes[1], codes[2], work.spare_row
    # The ranks come first: a store to a place not yet known would hold up the loads behind it.
    for j in range(0, n, SHORT):
        some = like(ranks, load(work.members, j, SHORT))
        below = filled(ranks, 0, SHORT)
        for i in range(n):
            below = below + where_greater(some, work.members[i], 1, 0)
        store(ranks, j, below)
    for i in range(n):
        place = starts[row] + int(ranks[i])
        indices[place] = work.members[i]
        values[place] = work.weights[i] * problem.scales[work.members[i]]
    starts[row + 1] = starts[row] + n
