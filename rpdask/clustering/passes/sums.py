"""Graph 2: full-width sums for each cluster, with the rows that fit badly summed apart.

A cluster can hide from the sketch in a direction that the pilot never saw. Its rows are then far
from their centre at full width, and their separate sum can still win a centre of its own.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rpdask.clustering.passes.pilot import Plan
from rpdask.clustering.passes.search import SketchCentres, outside_sketch
from rpdask.clustering.passes.validity import tile_weights
from rpdask.clustering.search.groups import Groups, residuals
from rpdask.clustering.search.ward import WARD_NEIGHBOURS, ward
from rpdask.kernels.jit import frozen
from rpdask.kernels.kmeans.rows import add_rows
from rpdask.nearest.centres import Centres
from rpdask.nearest.neighbours import nearest_neighbours
from rpdask.nearest.scaling import squared_lengths
from rpdask.nearest.tiles import DenseTile, Tile, tiles


@dataclass(frozen=True)
class Sums:
    """Group j is cluster j; group k + j is its misfits. Only groups that hold rows travel."""

    groups: np.ndarray
    rows: np.ndarray
    # Columns: weight, squared weight, weighted squared distance to the sketch's centre.
    totals: np.ndarray

    @classmethod
    def zeros(cls, groups: np.ndarray, width: int) -> "Sums":
        return cls(groups, np.zeros((len(groups), width)), np.zeros((len(groups), 3)))

    @classmethod
    def merge(cls, parts: tuple["Sums", ...]) -> "Sums":
        groups = np.unique(np.concatenate([part.groups for part in parts]))
        merged = cls.zeros(groups, parts[0].rows.shape[1])
        for part in parts:
            at = np.searchsorted(groups, part.groups).astype(np.int32)
            add_rows(frozen(part.rows), at, np.ones(len(at)), merged.rows)
            merged.totals[at] += part.totals
        return merged


class _Tally:
    """A block's Sums. A group gets its row when it is first seen, since many never are."""

    def __init__(self, groups: int, shape: tuple[int, int]) -> None:
        self._places, self._used = np.full(groups, -1, np.int32), 0
        self._sums = Sums.zeros(np.empty(min(groups, shape[0]), np.intp), shape[1])

    def add(self, tile: Tile, groups: np.ndarray, weights: np.ndarray, squares: Any) -> None:
        sums, places = self._sums, self._places[groups]
        if len(new := np.unique(groups[(places < 0) & (weights > 0)])):
            self._places[new] = np.arange(self._used, self._used + len(new))
            sums.groups[self._places[new]] = new
            self._used, places = self._used + len(new), self._places[groups]
        places = np.maximum(places, 0)  # Rows of no weight may go anywhere.
        tile.add_to(sums.rows, places, weights)
        for column, values in enumerate((weights, weights * weights, weights * squares)):
            sums.totals[:, column] += np.bincount(places, values, len(sums.groups))

    def sums(self) -> Sums:
        return Sums(*(values[: self._used] for values in vars(self._sums).values()))


@dataclass(frozen=True)
class Clusters(Groups):
    # With the masses, these say how many rows effectively stand behind each mean.
    squared_weights: np.ndarray


class Assigner:
    """The sketch's centres for each k, made ready for blocks of rows where those are."""

    def __init__(self, plan: Plan, searches: list[SketchCentres]) -> None:
        self.plan, self.searches = plan, searches

    @cached_property
    def _centress(self) -> list[Centres]:
        return [Centres(found.centres) for found in self.searches]

    @cached_property
    def _lifted(self) -> list[Centres]:
        """A few centres are cheaper to lift to full width than all rows are to sketch."""
        plan, searches = self.plan, self.searches
        is_few = sum(len(found.centres) for found in searches) <= len(plan.basis)
        lifts = is_few and all(np.isinf(found.noise_limits).all() for found in searches)
        return [Centres(found.centres @ plan.basis) for found in searches if lifts]

    def place(self, tile: Tile, first: int) -> tuple[list[tuple[np.ndarray, np.ndarray]], Any]:
        """For each k, labels and squared distances; and the squares that those leave out."""
        if self._lifted and isinstance(tile, DenseTile):
            return [centres.near(tile.standard) for centres in self._lifted], 0
        sketches = tile.sketch(self.plan.basis)

        def among(found: SketchCentres, centres: Centres) -> tuple[np.ndarray, np.ndarray]:
            if not len(found.labels):
                return centres.near(sketches)
            labels = found.labels[first : first + len(sketches)]
            return labels, squared_lengths(sketches - found.centres[labels])

        outside = outside_sketch(np.nan_to_num(tile.norms), sketches, self.plan.basis)
        return list(map(among, self.searches, self._centress)), outside


def sum_block(start: int, block: Any, weights: Any, assigner: Assigner) -> list[Sums]:
    tallies = [_Tally(2 * len(found.centres), block.shape) for found in assigner.searches]
    for part, tile in tiles(block, assigner.plan.scaler):
        counted = tile_weights(start, part, weights, tile.norms)
        places, outside = assigner.place(tile, start + part.start)
        for found, tally, (labels, squares) in zip(assigner.searches, tallies, places, strict=True):
            kept = np.where(squares > found.noise_limits[labels], 0, counted)
            squares = squares + outside
            groups = labels + np.int32(len(found.centres)) * (squares > found.misfit_limits[labels])
            tally.add(tile, groups, kept, squares)
    return [tally.sums() for tally in tallies]


def merge_sums(parts: list[list[Sums]]) -> list[Sums]:
    return [Sums.merge(same_k) for same_k in zip(*parts, strict=True)]


def finish_sums(merged: list[Sums], assigner: Assigner, targets: tuple[int, ...]) -> list[Clusters]:
    plan, searches = assigner.plan, assigner.searches
    triples = zip(merged, searches, targets, strict=True)
    return [_clusters(sums, plan, found, target) for sums, found, target in triples]


def _clusters(sums: Sums, plan: Plan, found: SketchCentres, target: int) -> Clusters:
    scaler, k = plan.scaler, len(found.centres)
    if (np.diff(sums.groups) < 0).any():  # A lone block's, which no merge has sorted.
        sums = Sums.merge((sums,))
    targets = (found.centres @ plan.basis if len(plan.basis) else found.centres).astype(float)
    masses, squared_weights, squares = sums.totals.T
    means, owners = sums.rows / masses[:, None], sums.groups % k
    shifts = residuals(scaler.standard(means), targets, owners.astype(np.int32))
    parts = Groups(means, masses, np.maximum(squares - masses * shifts, 0) / scaler.scale**2)

    # Misfits go back to their cluster unless they could be worth more than two clusters are.
    labels = np.unique(owners, return_inverse=True)[1]
    whole = parts.pooled(labels)
    cost = (whole.errors - np.bincount(labels, parts.errors)) * scaler.scale**2
    floor = found.cheapest_merge if len(whole) >= target else 0
    apart = (sums.groups >= k) & (cost[labels] > floor) & (np.bincount(labels)[labels] > 1)
    targets /= scaler.scale
    targets += scaler.origin
    if apart.any():
        labels[apart] = len(whole) + np.arange(apart.sum())
        groups = parts.pooled(labels).standard(scaler)
        # Sketches tell well enough which merges are worth weighing at full width.
        sketches = groups.means @ plan.basis.T if len(plan.basis) else groups.means
        neighbours = nearest_neighbours(sketches, WARD_NEIGHBOURS)
        labels = ward(groups, target, neighbours).mapping[labels]
        whole = parts.pooled(labels)
        idle = np.delete(targets, owners, axis=0)[: max(k - len(whole), 0)]
        whole = Groups.stack([whole, Groups.of_rows(idle, np.zeros(len(idle)))])
    else:
        # A centre that attracted no row stays where it was, and keeps its number.
        whole, labels = whole.placed(np.unique(owners), targets), owners
    return Clusters(**vars(whole), squared_weights=np.bincount(labels, squared_weights, len(whole)))
