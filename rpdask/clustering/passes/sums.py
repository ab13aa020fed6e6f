"""The sums pass: full-width sums for each cluster, with the rows that fit badly summed apart.

A cluster can hide from the sketch in a direction that the pilot never saw. Its rows are then far
from their centre at full width, and their separate sum can still win a centre of its own.
"""

from functools import cached_property, partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from rpdask.clustering.passes.pilot import Plan
from rpdask.clustering.passes.sample import draws
from rpdask.clustering.passes.search import SampleCentres, outside_sketch
from rpdask.clustering.passes.validity import tile_weights
from rpdask.clustering.settings import Draw
from rpdask.clustering.sizes import RUN_VALUES, Sizes
from rpdask.graphs.blocks import map_rows, merged_runs, reduce_in_bands, tree_reduce
from rpdask.kernels.jit import frozen
from rpdask.kernels.kmeans.rows import add_rows
from rpdask.nearest.centres import Centres
from rpdask.nearest.sparse import stacked, sums_by_label
from rpdask.nearest.tiles import Tile, tiles


class _Terms(NamedTuple):
    """A block's dense rows, tile by tile, with the sum that each goes to and its weight."""

    tiles: list[tuple[slice, np.ndarray]]
    places: np.ndarray
    weights: np.ndarray
    # Of the sums.
    shape: tuple[int, int]

    def add_to(self, sums: np.ndarray, numbers: np.ndarray) -> None:
        """`numbers` say where each of the block's sums stands among `sums`."""
        for part, raw in self.tiles if len(numbers) else ():
            add_rows(frozen(raw), numbers[self.places[part]], self.weights[part], sums)


class Sums(NamedTuple):
    """Group j is cluster j; group k + j is its misfits. Only groups that hold rows travel."""

    # Rising.
    groups: np.ndarray
    # Dense or sparse, as the rows are. Until the first merge, dense ones may be _Terms.
    rows: Any
    # Columns: weight, squared weight, weighted squared distance to the sample's centre.
    totals: np.ndarray

    @classmethod
    def merge(cls, parts: tuple[Sums, ...]) -> Sums:
        groups, places = np.unique(np.concatenate([p.groups for p in parts]), return_inverse=True)
        totals = np.concatenate([part.totals for part in parts])
        totals = np.column_stack([np.bincount(places, column, len(groups)) for column in totals.T])
        if not isinstance(first := parts[0].rows, np.ndarray | _Terms):
            rows = stacked([part.rows for part in parts])
            return cls(
                groups, sums_by_label(rows, places, np.ones(len(places)), len(groups)), totals
            )
        merged = cls(groups, np.zeros((len(groups), first.shape[1])), totals)
        ends = np.cumsum([len(part.groups) for part in parts])
        for part, at in zip(parts, np.split(places.astype(np.int32), ends[:-1]), strict=True):
            if isinstance(part.rows, _Terms):
                part.rows.add_to(merged.rows, at)
            else:
                add_rows(frozen(part.rows), at, np.ones(len(at)), merged.rows)
        return merged


class Checked(NamedTuple):
    """A few whole rows in standard coordinates, with their weights and their groups for each k."""

    rows: Any
    weights: np.ndarray
    groups: np.ndarray


class Summed(NamedTuple):
    sums: list[Sums]
    checked: Checked


class Placed(NamedTuple):
    labels: np.ndarray
    # Squared distances as far as the centres go, and what those leave out.
    squares: np.ndarray
    outside: Any = 0


class _Members(NamedTuple):
    """For each row. The group of one that does not count is -1."""

    groups: np.ndarray
    weights: np.ndarray
    squares: np.ndarray


class Assigner:
    """The sample's centres for each k, made ready for blocks of rows where those are."""

    def __init__(self, plan: Plan, searches: list[SampleCentres]) -> None:
        self.plan, self.searches = plan, searches

    def is_sketch(self, found: SampleCentres) -> bool:
        return not self.plan.sizes.sparse and found.centres.shape[1] < self.plan.sizes.d

    def place(self, tile: Tile, first: int) -> list[Placed]:
        """For each k. `first` is the number of the tile's first row."""
        if self.plan.sizes.sparse:
            return [Placed(*centres.near(tile.standard)) for centres in self._prepared]
        count, placed = len(tile.norms), []
        # Searches that leave as many rows unlabelled had one sample, and so leave the same.
        sketches: dict[int, np.ndarray] = {}
        for found, centres in zip(self.searches, self._prepared, strict=True):
            known = slice(*np.searchsorted(found.labelled, [first, first + count]))
            sampled = found.labelled[known] - first
            own = Placed(np.empty(count, np.int32), np.empty(count), np.zeros(count))
            own.labels[sampled], own.squares[sampled] = found.labels[known], found.squares[known]
            placed.append(own)
            if not len(new := np.delete(np.arange(count), sampled)):
                continue
            if centres.given.shape[1] < tile.standard.shape[1]:
                if len(new) not in sketches:
                    sketches[len(new)] = tile.sketch(self.plan.basis, new)
                points = sketches[len(new)]
                own.outside[new] = outside_sketch(np.nan_to_num(tile.norms[new]), points, True)
            else:
                points = tile.standard[new] if len(sampled) else tile.standard
            own.labels[new], own.squares[new] = centres.near(points)
        return placed

    @cached_property
    def _prepared(self) -> list[Any]:
        if self.plan.sizes.sparse:
            return [Centres(found.centres, columns=found.columns) for found in self.searches]
        # A few centres are cheaper to lift to full width than all rows are to sketch.
        basis, sketched = self.plan.basis, list(filter(self.is_sketch, self.searches))
        lifts = sum(len(found.centres) for found in sketched) <= len(basis)
        lifts = lifts and all(np.isinf(found.noise_limits).all() for found in sketched)
        return [
            Centres(found.centres @ basis if lifts and self.is_sketch(found) else found.centres)
            for found in self.searches
        ]


def sums_graph(rows: da.Array, weights: da.Array | None, assigner: Any, sizes: Sizes) -> da.Array:
    """`assigner` is a `shared` Assigner."""
    blocks = map_rows("rpdask-sums", _sum_block, rows, weights, assigner)
    if sizes.bands == 1:
        return tree_reduce("rpdask-sums", blocks, _merge)
    runs = merged_runs("rpdask-sums-run", blocks, _merge, -(-sizes.n * sizes.d // RUN_VALUES))
    split = partial(_bands, np.arange(1, sizes.bands) * sizes.k // sizes.bands)
    return reduce_in_bands("rpdask-sums", runs, split, sizes.bands, _merge)


def _sum_block(start: int, block: Any, weights: Any, assigner: Assigner) -> Summed:
    plan, searches = assigner.plan, assigner.searches
    stream, raws, found, checked = draws(start, plan.seed, Draw.FEW_ROWS), [], [], []
    for part, tile in tiles(block, plan.scaler):
        masses = tile_weights(start, part, weights, tile.norms) / plan.unit_weight
        placed = assigner.place(tile, start + part.start)
        found.append([_members(*each, masses) for each in zip(searches, placed, strict=True)])
        raws.append((part, tile.raw))
        some = np.flatnonzero(stream.random(len(masses)) < plan.sizes.checked_rows / plan.sizes.n)
        groups = np.array([each.groups[some] for each in found[-1]]).T
        checked.append(Checked(tile.standard[some], masses[some], groups))
    sums = [_sums(raws, same_k, plan.sizes.bands > 1) for same_k in zip(*found, strict=True)]
    return Summed(sums, _joined(checked))


def _members(found: SampleCentres, placed: Placed, masses: np.ndarray) -> _Members:
    labels, squares = placed.labels, placed.squares + placed.outside
    kept = np.where(placed.squares > found.noise_limits[labels], 0, masses)
    groups = labels + np.int32(len(found.centres)) * (squares > found.misfit_limits[labels])
    return _Members(np.where(kept > 0, groups, -1), kept, squares)


def _sums(raws: list[tuple[slice, Any]], members: tuple[_Members, ...], may_wait: bool) -> Sums:
    """Made once all rows are placed, with no spare room, which would be fresh pages to clear."""
    groups, weights, squares = map(np.concatenate, zip(*members, strict=True))
    is_used = np.bincount(groups + 1, minlength=2)[1:] > 0
    used = np.flatnonzero(is_used)
    # Rows of no weight may go anywhere.
    places = np.maximum(np.cumsum(is_used, dtype=np.int32) - 1, 0)[groups]
    columns = weights, weights * weights, weights * squares
    totals = np.column_stack([np.bincount(places, each)[: len(used)] for each in columns])
    if not isinstance(raws[0][1], np.ndarray):
        first, *more = (sums_by_label(x, places[at], weights[at], len(is_used)) for at, x in raws)
        return Sums(used, sum(more, first)[: len(used)], totals)
    terms = _Terms(raws, places, weights, (len(used), raws[0][1].shape[1]))
    # Where few rows share a cluster, their float64 sums would be larger than they are.
    if may_wait and len(places) * raws[0][1].itemsize < 8 * len(used):
        return Sums(used, terms, totals)
    terms.add_to(rows := np.zeros(terms.shape), np.arange(len(used), dtype=np.int32))
    return Sums(used, rows, totals)


def _merge(parts: list[Summed]) -> Summed:
    same_k = zip(*(part.sums for part in parts), strict=True)
    return Summed(list(map(Sums.merge, same_k)), _joined([part.checked for part in parts]))


def _bands(edges: np.ndarray, merged: Summed) -> list[Summed]:
    """The groups between these edges. The checked rows go with the first."""
    cut = [
        map(
            Sums,
            *(np.split(field, np.searchsorted(sums.groups, edges)) for field in sums),
            strict=True,
        )
        for sums in merged.sums
    ]
    none = Checked(*(field[:0] for field in merged.checked))
    return [
        Summed(list(sums), none if i else merged.checked)
        for i, sums in enumerate(zip(*cut, strict=True))
    ]


def _joined(parts: list[Checked]) -> Checked:
    return Checked(*(stacked(list(each)) for each in zip(*parts, strict=True)))
