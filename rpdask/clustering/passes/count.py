"""The counting pass: hash and count every row, and keep a bounded sample."""

from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from rpdask.clustering.passes.pilot import Plan
from rpdask.clustering.passes.sample import Sample, are_drawn, draws
from rpdask.clustering.passes.validity import tile_weights
from rpdask.graphs.blocks import map_rows, shared, tree_reduce
from rpdask.hashing.counts import Counts, count_into, densities
from rpdask.nearest.tiles import tiles


class Counted(NamedTuple):
    counts: Counts
    sample: Sample
    valid: int
    # The number of the first invalid row, if there is one.
    invalid: list[int]


def count_graph(
    rows: da.Array, weights: da.Array | None, plan: Plan, earlier: Any = None
) -> da.Array:
    merge = partial(merge_counted, sizes=plan.sampling.sizes)
    return tree_reduce("rpdask-counts", count_blocks(rows, weights, plan, earlier), merge)


def count_blocks(
    rows: da.Array, weights: da.Array | None, plan: Plan, earlier: Any = None
) -> da.Array:
    """With `earlier`, an Assigner, far rows are those far from its first centres."""
    constants = shared((plan, earlier), "rpdask-plan")
    return map_rows("rpdask-sketch", _count_block, rows, weights, constants)


def _count_block(start: int, block: Any, weights: Any, constants: tuple[Plan, Any]) -> Counted:
    plan, earlier = constants
    sampling, table = plan.sampling, np.zeros(plan.hasher.buckets)
    stream = draws(start, plan.seed)
    samples, is_invalid = [], np.empty(block.shape[0], bool)
    for part, tile in tiles(block, plan.scaler):
        is_invalid[part] = np.isnan(tile.norms)
        masses = tile_weights(start, part, weights, tile.norms) / plan.unit_weight
        codes = plan.hasher.codes(tile)
        count_into(table, codes, masses)
        far = tile.norms if earlier is None else earlier.place(tile, start + part.start)[0].squares
        crowded = densities(sampling.counts, codes) + sampling.least_density
        odds = np.array([masses, masses * far, masses / crowded]).T
        chances = 1 - stream.random(len(masses))
        kept = np.flatnonzero(are_drawn(odds, chances, sampling.thresholds))
        rest = (values[kept] for values in (tile.norms, codes, masses, odds, chances))
        points, numbers = tile.sketch(plan.basis, kept), start + part.start + kept
        samples.append(Sample(points, numbers, *rest, sampling.thresholds))  # type: ignore[call-arg]
    invalid, sample = start + np.flatnonzero(is_invalid), Sample.merge(samples, sampling.sizes)
    return Counted(Counts.of(table), sample, len(is_invalid) - len(invalid), invalid[:1].tolist())


def merge_counted(parts: list[Counted], sizes: tuple[int, ...]) -> Counted:
    return Counted(
        Counts.merge([part.counts for part in parts]),
        Sample.merge([part.sample for part in parts], sizes),
        sum(part.valid for part in parts),
        [row for part in parts for row in part.invalid][:1],
    )
