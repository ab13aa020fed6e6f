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


class Sums(NamedTuple):
    """Group j is cluster j; group k + j is its misfits. Only groups that hold rows travel."""

    groups: np.ndarray
    # Dense or sparse, as the rows are.
    rows: Any
    # Columns: weight, squared weight, weighted squared distance to the sample's centre.
    totals: np.ndarray

    @classmethod
    def merge(cls, parts: tuple["Sums", ...]) -> "Sums":
        """The groups come out sorted."""
        groups, places = np.unique(np.concatenate([p.groups for p in parts]), return_inverse=True)
        totals = np.concatenate([part.totals for part in parts])
        totals = np.column_stack([np.bincount(places, column, len(groups)) for column in totals.T])
        if not isinstance(parts[0].rows, np.ndarray):
            rows = stacked([part.rows for part in parts])
            return cls(
                groups, sums_by_label(rows, places, np.ones(len(places)), len(groups)), totals
            )
        merged = cls(groups, np.zeros((len(groups), parts[0].rows.shape[1])), totals)
        ends = np.cumsum([len(part.groups) for part in parts])
        for part, at in zip(parts, np.split(places.astype(np.int32), ends[:-1]), strict=True):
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


class _Tally:
    """A block's Sums. A group gets its row when it is first seen, since many never are."""

    def __init__(self, groups: int, shape: tuple[int, int], sparse: bool) -> None:
        count = min(groups, shape[0])
        self._places, self._used = np.full(groups, -1, np.int32), 0
        self._groups, self._totals = np.empty(count, np.intp), np.zeros((count, 3))
        self._rows: Any = 0 if sparse else np.zeros((count, shape[1]))

    def add(self, tile: Tile, groups: np.ndarray, weights: np.ndarray, squares: Any) -> None:
        places, count = self._places[groups], len(self._groups)
        if len(new := np.unique(groups[(places < 0) & (weights > 0)])):
            self._places[new] = np.arange(self._used, self._used + len(new))
            self._groups[self._places[new]] = new
            self._used, places = self._used + len(new), self._places[groups]
        places = np.maximum(places, 0)  # Rows of no weight may go anywhere.
        if isinstance(self._rows, np.ndarray):
            add_rows(tile.raw, places, weights, self._rows)
        else:
            self._rows = sums_by_label(tile.raw, places, weights, count) + self._rows
        for column, values in enumerate((weights, weights * weights, weights * squares)):
            self._totals[:, column] += np.bincount(places, values, count)

    def sums(self) -> Sums:
        return Sums(*(each[: self._used] for each in (self._groups, self._rows, self._totals)))


def _sum_block(start: int, block: Any, weights: Any, assigner: Assigner) -> Summed:
    plan, searches = assigner.plan, assigner.searches
    tallies = [_Tally(2 * len(found.centres), block.shape, plan.sizes.sparse) for found in searches]
    stream, checked = draws(start, plan.seed, Draw.FEW_ROWS), []
    for part, tile in tiles(block, plan.scaler):
        masses = tile_weights(start, part, weights, tile.norms) / plan.unit_weight
        some = np.flatnonzero(stream.random(len(masses)) < plan.sizes.checked_rows / plan.sizes.n)
        their_groups = []
        for found, tally, placed in zip(
            searches, tallies, assigner.place(tile, start + part.start), strict=True
        ):
            labels, squares = placed.labels, placed.squares + placed.outside
            kept = np.where(placed.squares > found.noise_limits[labels], 0, masses)
            groups = labels + np.int32(len(found.centres)) * (squares > found.misfit_limits[labels])
            tally.add(tile, groups, kept, squares)
            their_groups.append(np.where(kept[some] > 0, groups[some], -1))
        checked.append(Checked(tile.standard[some], masses[some], np.array(their_groups).T))
    return Summed([tally.sums() for tally in tallies], _joined(checked))


def _merge(parts: list[Summed]) -> Summed:
    same_k = zip(*(part.sums for part in parts), strict=True)
    return Summed(list(map(Sums.merge, same_k)), _joined([part.checked for part in parts]))


def _bands(edges: np.ndarray, merged: Summed) -> list[Summed]:
    """The groups between these edges. The checked rows go with the first."""
    cut = [
        map(Sums, *(np.split(field, np.searchsorted(sums.groups, edges)) for field in sums))
        for sums in merged.sums
    ]
    none = Checked(*(field[:0] for field in merged.checked))
    return [
        Summed(list(sums), none if i else merged.checked)
        for i, sums in enumerate(zip(*cut, strict=True))
    ]


def _joined(parts: list[Checked]) -> Checked:
    return Checked(*(stacked(list(each)) for each in zip(*parts, strict=True)))
