"""Graph 1: hash and count every row, and keep a bounded sample of sketches."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rpdask.clustering.passes.pilot import Plan
from rpdask.clustering.passes.sample import Sample, draws, priorities
from rpdask.clustering.passes.validity import tile_weights
from rpdask.hashing.buckets import Counts
from rpdask.nearest.tiles import tiles


@dataclass(frozen=True)
class Counted:
    counts: Counts
    sample: Sample
    rows: int
    valid: int
    first_invalid: int | None


def count_block(start: int, block: Any, weights: Any, plan: Plan, size: int, seed: int) -> Counted:
    table = np.zeros(plan.hasher.buckets)
    stream = draws(start, seed)
    samples, valid, first_invalid = [], 0, None
    for part, tile in tiles(block, plan.scaler):
        invalid = np.flatnonzero(np.isnan(tile.norms))
        valid += len(tile.norms) - len(invalid)
        if first_invalid is None and len(invalid):
            first_invalid = start + part.start + int(invalid[0])
        masses = tile_weights(start, part, weights, tile.norms)
        codes = plan.hasher.codes(tile)
        for projection in codes.T:
            np.add.at(table, projection, masses)
        chances = 1 - stream.random(len(masses))
        keys = priorities(masses, tile.norms, chances)
        kept = np.flatnonzero((keys > plan.thresholds[:, None]).any(axis=0))
        rest = tile.norms[kept], codes[kept], masses[kept], chances[kept]
        samples.append(Sample(tile.sketch(plan.basis, kept), *rest, plan.thresholds))
    sample = Sample.merge(samples, size)
    return Counted(Counts.of(table), sample, block.shape[0], valid, first_invalid)


def merge_counted(parts: list[Counted], size: int) -> Counted:
    return Counted(
        Counts.merge([part.counts for part in parts]),
        Sample.merge([part.sample for part in parts], size),
        sum(part.rows for part in parts),
        sum(part.valid for part in parts),
        next((part.first_invalid for part in parts if part.first_invalid is not None), None),
    )
