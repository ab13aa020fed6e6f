"""The search for many clusters as tasks. The sample stays on the workers, and goes to its cells."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from rpdask.clustering.passes.count import Counted, count_blocks, merge_counted
from rpdask.clustering.passes.pilot import Plan
from rpdask.clustering.passes.sample import Sample, are_drawn, distinct
from rpdask.clustering.passes.search import SampleCentres, announce_counts, outside_sketch
from rpdask.clustering.search.cells import Cells, Searched, joined, search_cell
from rpdask.clustering.search.groups import Groups
from rpdask.clustering.search.swaps import Search
from rpdask.clustering.settings import Settings
from rpdask.graphs.blocks import lone_task, merged_runs, shared, shuffled, tree_reduce
from rpdask.graphs.events import emit
from rpdask.graphs.run import fetch, persist
from rpdask.hashing.counts import Counts
from rpdask.nearest.ranking import members_of

# Cells are dealt out to this many tasks at most, since each run of rows sends a piece to each.
MOST_TASKS = 64
# The sample lies in runs of about this many values, and in this many runs if they are shorter.
_RUN_VALUES, _RUNS = 2**23, 12
# Sampled rows that draw the first cells: so many for each, and at least so many.
_ROWS_PER_CELL, _LEAST_ROWS = 64, 2**14
# Another sweep follows while the borders cause this share of the error, up to so many sweeps.
_CUT, _MOST_SWEEPS = 0.05, 8
# Up to this k, a second sweep is cheap enough to make in any case.
_MENDED_CLUSTERS = 2**15


class _Sweep(NamedTuple):
    """What the tasks of a sweep need to know."""

    cells: Cells
    counts: Counts
    thresholds: np.ndarray
    number: int = 0
    # The centres that the sweep before it found.
    found: int = 0


class _Piece(NamedTuple):
    """Sampled rows on their way to a task."""

    points: np.ndarray
    weights: np.ndarray
    outside: np.ndarray
    labels: np.ndarray


class _Done(NamedTuple):
    cells: list[Searched]
    outside: float
    rows: int
    rounds: int


def search_cells(
    rows: da.Array, weights: da.Array | None, plan: Plan, settings: Settings, start: Any = None
) -> SampleCentres:
    """One read, and sweeps over its sample. `start` are earlier standard centres."""
    sizes, constants = plan.sampling.sizes, shared((plan, settings), "rpdask-plan")
    most = max(_RUNS, sizes[0] * plan.sizes.width // _RUN_VALUES)
    blocks = count_blocks(rows, weights, plan)
    runs = merged_runs("rpdask-counts", blocks, partial(merge_counted, sizes=sizes), most)
    few = max(_LEAST_ROWS, _ROWS_PER_CELL * plan.sizes.cells)
    trim = partial(merge_counted, sizes=tuple(size * few // sizes[0] for size in sizes))
    counted = tree_reduce("rpdask-few", merged_runs("rpdask-few", runs, trim), trim)
    sweep = lone_task("rpdask-cells", _first, counted, constants, few / sizes[0], start)
    runs, sweep = persist("sketch", runs, sweep, rows=plan.sizes.n)

    tasks, rounds = min(plan.sizes.cells, MOST_TASKS), 0
    while True:
        route = partial(_route, tasks=tasks, is_sketch=len(plan.basis) > 0)
        done = shuffled("rpdask-search", runs, route, tasks, partial(_search, settings), sweep)
        both = lone_task("rpdask-join", _join, done, sweep, constants)
        sweep, found = persist(
            "search", *(lone_task("rpdask-joined", _at, both, i) for i in (0, 1))
        )
        if isinstance(result := fetch(found).item(), SampleCentres):
            return replace(result, rounds=rounds + result.rounds)
        rounds += result


def _at(values: tuple[Any, ...], index: int) -> Any:
    return values[index]


def _first(counted: Counted, constants: tuple[Plan, Settings], part: float, start: Any) -> _Sweep:
    """`counted` holds the share `part` of the sample."""
    (plan, settings), sample = constants, counted.sample
    announce_counts(counted, plan, settings)
    search, count, k = Search(settings.seed, _ROWS_PER_CELL), plan.sizes.cells, settings.nominal_k
    if start is None:
        cells = Cells.first(_points(sample.points, sample.stands_for)[0], count, k, search)
    else:
        cells = Cells.around(start, count, k, search)
    # The pilot's thresholds are a guess, which may have let far too many rows in.
    thresholds = np.maximum(plan.sampling.thresholds, part * sample.thresholds)
    return _Sweep(cells, counted.counts, np.where(plan.sampling.thresholds > 0, thresholds, 0))


def _points(rows: np.ndarray, weights: np.ndarray) -> tuple[Groups, np.ndarray]:
    kept, places = distinct(rows)
    return Groups.of_rows(rows[kept], np.bincount(places, weights)), kept


def _route(run: Counted, sweep: _Sweep, tasks: int, is_sketch: bool) -> list[_Piece]:
    sample: Sample = replace(
        run.sample, thresholds=np.maximum(run.sample.thresholds, sweep.thresholds)
    )
    kept = np.flatnonzero(are_drawn(sample.odds, sample.draws, sample.thresholds))
    labels = sweep.cells.centres.near(sample.points)[0] if len(kept) else np.empty(0, np.int32)
    outside = outside_sketch(sample.norms, sample.points, is_sketch)
    whole = _Piece(sample.points, sample.stands_for, outside, labels)
    order, bounds = members_of(sweep.cells.owners[labels[kept]] % tasks, tasks)
    return [_Piece(*(field[own] for field in whole)) for own in np.split(kept[order], bounds[1:-1])]


def _search(settings: Settings, pieces: list[_Piece], sweep: _Sweep) -> _Done:
    rows, weights, outside, labels = map(np.concatenate, zip(*pieces, strict=True))
    cells, searched, rounds = sweep.cells, [], 0
    order, bounds = members_of(cells.owners[labels])
    for cell in np.flatnonzero(np.diff(bounds)):
        own = order[bounds[cell] : bounds[cell + 1]]
        points, kept = _points(rows[own], weights[own])
        search = Search([settings.seed, cell], settings.max_iter, float(np.median(outside[own])))
        earlier = None if cells.is_first else labels[own[kept]]
        searched.append(search_cell(points, earlier, cells.shares[cell], search))
        rounds = max(rounds, search.rounds)
        emit("rounds", errors=[], more=search.rounds)
    return _Done(searched, float(weights @ outside), len(rows), rounds)


def _join(done: list[_Done], sweep: _Sweep, constants: tuple[Plan, Settings]) -> tuple[Any, Any]:
    """The next sweep and the rounds of this one; or None and the result."""
    (plan, settings), (cells, outside, rows, rounds) = constants, zip(*done, strict=True)
    k, number = settings.nominal_k, sweep.number + 1
    clusters, cut = joined([cell for some in cells for cell in some], k)
    is_cheap = sweep.cells.is_first and k <= _MENDED_CLUSTERS and not plan.sizes.has_few_rounds
    is_rough = settings.max_iter > 0 and number < _MOST_SWEEPS and (cut > _CUT or is_cheap)
    if is_rough or sweep.found < len(clusters) < k:
        search = Search([settings.seed, number], _ROWS_PER_CELL)
        again = Cells.around(clusters.means, plan.sizes.cells, k, search)
        return sweep._replace(cells=again, number=number, found=len(clusters)), max(rounds)
    error = clusters.errors.sum() + sum(outside)
    return None, SampleCentres.at(
        clusters.means,
        error=error,
        points=sum(rows),
        buckets=sweep.counts.buckets,
        bucket_counts=sweep.counts.weights,
        rounds=max(rounds),
        round_errors=np.array([error / clusters.masses.sum() / plan.scaler.scale**2]),
    )
