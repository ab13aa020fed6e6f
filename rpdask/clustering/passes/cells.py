"""The search for many clusters as tasks. The sample stays on the workers, and goes to its cells."""

from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from rpdask.clustering.passes.count import Counted, count_blocks, merge_counted
from rpdask.clustering.passes.pilot import Plan
from rpdask.clustering.passes.points import weighted
from rpdask.clustering.passes.sample import are_drawn
from rpdask.clustering.passes.search import (
    SampleCentres,
    announce_counts,
    lone_gains,
    outside_sketch,
)
from rpdask.clustering.search.cells import Cells, Searched, joined, search_cell
from rpdask.clustering.search.swaps import Search
from rpdask.clustering.sizes import MOST_CELL_TASKS
from rpdask.graphs.blocks import lone_task, merged_runs, shared, shuffled, tree_reduce
from rpdask.graphs.events import emit
from rpdask.graphs.run import fetch, persist
from rpdask.hashing.counts import Counts
from rpdask.nearest.ranking import members_of

# The sample lies in runs of about this many values, and in this many runs if they are shorter.
_RUN_VALUES, _RUNS = 2**23, 12
# Sampled rows that draw the first cells: so many for each, and at least so many.
_ROWS_PER_CELL, _LEAST_ROWS = 64, 2**14
# Another sweep follows while the borders cause this share of the error, up to so many sweeps.
_CUT, _MOST_SWEEPS = 0.05, 8
# Up to this k, a second sweep is cheap enough to make in any case.
_MENDED_CLUSTERS = 2**15


class _Sweep(NamedTuple):
    """What the tasks of a sweep need to know. The last holds the result, and no cells."""

    cells: Any
    counts: Counts
    thresholds: np.ndarray
    number: int = 0
    # The centres that the sweep before it found, and the rounds of all before it.
    found: int = 0
    rounds: int = 0
    result: SampleCentres | None = None


class _Piece(NamedTuple):
    """Sampled rows on their way to a task."""

    points: np.ndarray
    stands_for: np.ndarray
    weights: np.ndarray
    outside: np.ndarray
    labels: np.ndarray


class _Done(NamedTuple):
    cells: list[Searched]
    outside: float
    lone_gains: np.ndarray
    rows: int
    rounds: int


def count_runs(rows: da.Array, weights: Any, plan: Plan, earlier: Any = None) -> da.Array:
    """As `count_graph`, but merged only into runs of rows: one worker could not hold it all."""
    sizes = plan.sampling.sizes
    most = max(_RUNS, sizes[0] * (len(plan.basis) or plan.sizes.d) // _RUN_VALUES)
    blocks = count_blocks(rows, weights, plan, earlier)
    return merged_runs("rpdask-counts", blocks, partial(merge_counted, sizes=sizes), most)


def _first_sweep(runs: da.Array, plan: Plan, start: Any) -> da.Array:
    """Cells drawn from a part of the sample, or around the earlier standard centres `start`."""
    sizes, few = plan.sampling.sizes, max(_LEAST_ROWS, _ROWS_PER_CELL * plan.sizes.cells)
    trim = partial(merge_counted, sizes=tuple(size * few // sizes[0] for size in sizes))
    counted = tree_reduce("rpdask-few", merged_runs("rpdask-few", runs, trim), trim)
    return lone_task("rpdask-cells", _first, counted, plan, few / sizes[0], start)


def search_cells(runs: da.Array, plan: Plan, start: Any, *beside: da.Array) -> list[Any]:
    """The SampleCentres of `count_runs`, and then the values `beside`, which share its read."""
    lazy = runs, _first_sweep(runs, plan, start), *beside
    runs, sweep, *kept = persist("sketch", *lazy, rows=plan.sizes.n)
    tasks, constant = min(plan.sizes.cells, MOST_CELL_TASKS), shared(plan, "rpdask-plan")
    route = partial(_route, tasks=tasks, is_sketch=len(plan.basis) > 0)
    while True:
        done = shuffled("rpdask-search", runs, route, tasks, partial(_search, plan.sizes), sweep)
        sweep = lone_task("rpdask-join", _join, done, sweep, constant)
        found = lone_task("rpdask-joined", attrgetter("result"), sweep)
        sweep, found = persist("search", sweep, found)
        if result := fetch(found).item():
            return [result, *(fetch(each).item() for each in kept)]


def _first(counted: Counted, plan: Plan, part: float, start: Any) -> _Sweep:
    """`counted` holds the share `part` of the sample."""
    sample, sizes = counted.sample, plan.sizes
    announce_counts(counted, plan, sizes.settings)
    if start is None:
        points = weighted(sample.points, sample.stands_for)[0]
        cells = Cells.first(points, sizes.cells, sizes.k, plan.seed)
    else:
        cells = Cells.around(start, sizes.cells, sizes.k, plan.seed)
    # The pilot's thresholds are a guess, which may have let far too many rows in.
    thresholds = np.maximum(plan.sampling.thresholds, part * sample.thresholds)
    return _Sweep(cells, counted.counts, np.where(plan.sampling.thresholds > 0, thresholds, 0))


def _route(run: Counted, sweep: _Sweep, tasks: int, is_sketch: bool) -> list[_Piece]:
    sample = replace(run.sample, thresholds=np.maximum(run.sample.thresholds, sweep.thresholds))
    sample = sample[np.flatnonzero(are_drawn(sample.odds, sample.draws, sample.thresholds))]
    labels = sweep.cells.centres.near(sample.points)[0] if len(sample) else np.empty(0, np.int32)
    outside = outside_sketch(sample.norms, sample.points, is_sketch)
    whole = _Piece(sample.points, sample.stands_for, sample.weights, outside, labels)
    order, bounds = members_of(sweep.cells.owners[labels] % tasks, tasks)
    return [_Piece(*(field[own] for field in whole)) for own in np.split(order, bounds[1:-1])]


def _search(sizes: Any, pieces: list[_Piece], sweep: _Sweep) -> _Done:
    rows, stands_for, weights, outside, labels = map(np.concatenate, zip(*pieces, strict=True))
    settings, cells, searched, gains, rounds = sizes.settings, sweep.cells, [], [np.empty(0)], 0
    order, bounds = members_of(cells.owners[labels])
    for cell in np.flatnonzero(np.diff(bounds)):
        own = order[bounds[cell] : bounds[cell + 1]]
        points, kept, _ = weighted(rows[own], stands_for[own])
        search = Search([settings.seed, cell], settings.max_iter, float(np.median(outside[own])))
        earlier = None if cells.is_first else labels[own[kept]]
        searched.append(search_cell(points, earlier, cells.shares[cell], search))
        gains.append(lone_gains(weights[own], outside[own]))
        rounds = max(rounds, search.rounds)
        emit("rounds", errors=[], more=search.rounds)
    return _Done(searched, float(stands_for @ outside), np.concatenate(gains), len(rows), rounds)


def _join(done: list[_Done], sweep: _Sweep, plan: Plan) -> _Sweep:
    (cells, outside, gains, rows, rounds), sizes = zip(*done, strict=True), plan.sizes
    clusters, price, cut = joined([cell for some in cells for cell in some], sizes.k)
    is_cheap = sweep.cells.is_first and sizes.k <= _MENDED_CLUSTERS and not sizes.has_few_rounds
    may_go_on = sizes.settings.max_iter > 0 and sweep.number + 1 < _MOST_SWEEPS
    is_rough = may_go_on and (is_cheap or cut > _CUT)
    is_growing = sweep.found < len(clusters) < sizes.k
    number, rounds = sweep.number + 1, sweep.rounds + max(rounds)
    if is_rough or is_growing:
        again = Cells.around(clusters.means, sizes.cells, sizes.k, [plan.seed, number])
        return sweep._replace(cells=again, number=number, found=len(clusters), rounds=rounds)
    error = clusters.errors.sum() + sum(outside)
    result = SampleCentres.at(
        clusters.means,
        error=error,
        points=sum(rows),
        hidden=np.maximum(np.concatenate(gains) - price, 0).sum(),
        buckets=sweep.counts.buckets,
        bucket_counts=sweep.counts.weights,
        rounds=rounds,
        round_errors=np.array([error / clusters.masses.sum() / plan.scaler.scale**2]),
    )
    return sweep._replace(cells=None, result=result)
