"""The pilot: a few rows set the origin, the scale, the sketch's directions and the cell size."""

from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np

from rpdask.clustering.passes.sample import distinct
from rpdask.clustering.settings import Settings
from rpdask.clustering.sizes import Sizes
from rpdask.graphs.blocks import lone_task, map_rows, shared, tree_reduce
from rpdask.hashing.buckets import Hasher, draw_hasher
from rpdask.nearest.directions import principal_directions
from rpdask.nearest.scaling import Scaler, as_floats
from rpdask.nearest.tiles import DenseTile

# The pilot's guess at the sample's thresholds errs low by this factor; merging then trims.
_SLACK = 1.1


@dataclass(frozen=True)
class Plan:
    scaler: Scaler
    # Orthonormal rows, or none where the sketch is the whole row.
    basis: np.ndarray
    hasher: Hasher
    thresholds: np.ndarray


def plan_graph(
    rows: da.Array, weights: da.Array | None, settings: Settings, sizes: Sizes
) -> da.Array:
    wanted = sizes.pilot_rows
    ends = np.cumsum(rows.chunks[0])
    blocks = np.unique(np.searchsorted(ends, wanted, side="right"))
    parts = map_rows("rpdask-pilot", _take, rows, weights, shared(wanted, "rpdask-rows"))
    taken = tree_reduce("rpdask-pilot", parts, _stack, only=blocks)
    return lone_task("rpdask-plan", _plan, taken, settings, sizes)


def _take(start: int, block: Any, weights: Any, wanted: np.ndarray) -> tuple[np.ndarray, ...]:
    wanted = wanted[(wanted >= start) & (wanted < start + block.shape[0])] - start
    rows = block[wanted] if isinstance(block, np.ndarray) else block[wanted].toarray()
    return rows, np.ones(len(wanted)) if weights is None else weights[wanted]


def _stack(parts: list[tuple[np.ndarray, ...]]) -> tuple[np.ndarray, ...]:
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def _plan(taken: tuple[np.ndarray, ...], settings: Settings, sizes: Sizes) -> Plan:
    cosine = settings.metric == "cosine"
    rows, weights = as_floats(taken[0], cosine), taken[1]
    usable = np.isfinite(rows).all(axis=1) & (weights > 0)
    if not usable.all():
        rows = rows[usable] if usable.any() else np.zeros((1, sizes.d), rows.dtype)
    # Repeats are dropped, so that a weight of two and a row given twice make the same plan.
    order, firsts = distinct(rows)
    rows = rows[order[firsts]]
    scaler = Scaler.around(rows, cosine)
    tile = DenseTile(rows, scaler)
    points = tile.standard

    rng = np.random.default_rng([settings.seed, 0])
    sketched = sizes.width < sizes.d
    count, steps = (sizes.width, 2) if sketched else (min(sizes.d, 32), 1)
    directions = principal_directions(points, count, rng, steps)
    count = (
        (sizes.n - 1).bit_length() or 1
        if settings.n_projections == "log"
        else settings.n_projections
    )
    hasher = draw_hasher(
        points,
        directions,
        settings.lattice,
        count,
        min(sizes.k, 1024),
        settings.max_buckets,
        settings.seed,
    )

    thresholds = np.zeros(2)
    if sizes.n > sizes.sample and usable.any():
        weight = np.median(weights[usable]) * usable.mean() * sizes.n / sizes.sample / _SLACK
        norms = np.repeat(tile.norms, np.diff(firsts, append=len(order)))
        thresholds[:] = weight, weight * np.minimum(norms, np.quantile(norms, 0.99)).mean()
    return Plan(scaler, directions if sketched else directions[:0], hasher, thresholds)
