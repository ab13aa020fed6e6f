"""Graph 2: full-width sums for each cluster, with the rows that fit badly summed apart.

A cluster can hide from the sketch in a direction that the pilot never saw. Its rows are then far
from their centre at full width, and their separate sum can still win a centre of its own.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rpdask.clustering.frame import squared_lengths
from rpdask.clustering.groups import Groups, ward
from rpdask.clustering.nearest import two_nearest
from rpdask.clustering.pilot import Plan
from rpdask.clustering.refine import Found, outside_sketch
from rpdask.clustering.threads import Threads
from rpdask.clustering.tiles import DenseTile, tiles
from rpdask.clustering.validity import tile_weights
from rpdask.kernels.jit import frozen
from rpdask.kernels.rows import add_rows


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

    def used(self) -> "Sums":
        used = self.totals[:, 0] > 0
        return Sums(self.groups[used], self.rows[used], self.totals[used])


@dataclass(frozen=True)
class Clusters(Groups):
    # With the masses, these say how many rows effectively stand behind each mean.
    squared_weights: np.ndarray


def sum_block(start: int, block: Any, weights: Any, plan: Plan, founds: list[Found]) -> list[Sums]:
    results = [Sums.zeros(np.arange(2 * len(found.centres)), block.shape[1]) for found in founds]
    # A few centres are cheaper to lift to full width than all rows are to sketch.
    is_few = sum(len(found.centres) for found in founds) <= len(plan.basis)
    lifts = is_few and all(np.isinf(found.noise_fences).all() for found in founds)
    lifted = [found.centres @ plan.basis for found in founds if lifts]
    for part, tile in tiles(block, plan.frame):
        counted = tile_weights(start, part, weights, tile.norms)
        outside: Any = 0
        if lifted and isinstance(tile, DenseTile):
            places = [_nearest(tile.standard, centres) for centres in lifted]
        else:
            sketches = tile.sketch(plan.basis)
            outside = outside_sketch(np.nan_to_num(tile.norms), sketches, plan.basis)
            places = [_place(sketches, found, start + part.start) for found in founds]
        for found, sums, (labels, squares) in zip(founds, results, places, strict=True):
            kept = np.where(squares > found.noise_fences[labels], 0, counted)
            squares = squares + outside
            groups = labels + np.int32(len(found.centres)) * (squares > found.misfit_fences[labels])
            tile.add_to(sums.rows, groups, kept)
            for column, values in enumerate((kept, kept * kept, kept * squares)):
                sums.totals[:, column] += np.bincount(groups, values, len(sums.groups))
    return [sums.used() for sums in results]


def _place(sketches: np.ndarray, found: Found, first: int) -> tuple[np.ndarray, np.ndarray]:
    if not len(found.labels):
        return _nearest(sketches, found.centres)
    labels = found.labels[first : first + len(sketches)]
    return labels, squared_lengths(sketches - found.centres[labels])


def _nearest(points: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    ids, distances = two_nearest(points, centres)
    return ids[:, 0], np.maximum(distances[:, 0], 0)


def merge_sums(parts: list[list[Sums]]) -> list[Sums]:
    return [Sums.merge(same_k) for same_k in zip(*parts, strict=True)]


def finish_sums(
    merged: list[Sums], plan: Plan, founds: list[Found], targets: tuple[int, ...], cores: int
) -> list[Clusters]:
    with Threads(cores) as threads:
        triples = zip(merged, founds, targets, strict=True)
        return [_clusters(sums, plan, found, target, threads) for sums, found, target in triples]


def _clusters(sums: Sums, plan: Plan, found: Found, target: int, threads: Threads) -> Clusters:
    frame, k = plan.frame, len(found.centres)
    aimed_at = (found.centres @ plan.basis if len(plan.basis) else found.centres).astype(float)
    masses, squared_weights, squares = sums.totals.T
    means, owners = sums.rows / masses[:, None], sums.groups % k
    shifts = squared_lengths(frame.standard(means) - aimed_at[owners])
    parts = Groups(means, masses, np.maximum(squares - masses * shifts, 0) / frame.scale**2)

    # Misfits go back to their cluster unless they could be worth more than two clusters are.
    labels = np.unique(owners, return_inverse=True)[1]
    whole = parts.pooled(labels)
    cost = (whole.errors - np.bincount(labels, parts.errors)) * frame.scale**2
    floor = found.cheapest_merge if len(whole) >= target else 0
    apart = (sums.groups >= k) & (cost[labels] > floor) & (np.bincount(labels)[labels] > 1)
    aimed_at = frame.origin + aimed_at / frame.scale
    if apart.any():
        labels[apart] = len(whole) + np.arange(apart.sum())
        labels = ward(parts.pooled(labels).standard(frame), target, threads).mapping[labels]
        whole = parts.pooled(labels)
        idle = np.delete(aimed_at, owners, axis=0)[: max(k - len(whole), 0)]
        whole = Groups.stack([whole, Groups.of_rows(idle, np.zeros(len(idle)))])
    else:
        # A centre that attracted no row stays where it was, and keeps its number.
        whole, labels = whole.placed(np.unique(owners), aimed_at), owners
    return Clusters(**vars(whole), squared_weights=np.bincount(labels, squared_weights, len(whole)))
