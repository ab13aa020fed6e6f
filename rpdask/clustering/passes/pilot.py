"""The pilot: a few rows set the origin, the scale, the sketch's directions and the cell size."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import dask.array as da
import numpy as np

from rpdask.clustering.passes.points import distinct
from rpdask.clustering.settings import Draw, Settings
from rpdask.clustering.sizes import COLLISIONS, HASHED_COLUMNS, Sizes
from rpdask.graphs.blocks import map_rows, shared, tree_reduce
from rpdask.hashing.buckets import DIRECTIONS, Hasher
from rpdask.hashing.counts import count_into, densities
from rpdask.nearest.directions import principal_directions
from rpdask.nearest.scaling import Scaler, power_of_two_near
from rpdask.nearest.sparse import folded, is_wide_sparse, sparse_directions, stacked
from rpdask.nearest.tiles import Tile, tile_of, valid_rows

# A guess at a sample's thresholds errs low by this factor.
_SLACK = 1.1
# No row's odds by the pilot's counts pass the usual ones by more. This bounds what blocks send
# where the pilot has missed a large part of the rows.
_MOST_FAVOUR = 64
# Distances past this quantile of the pilot's would make its guess at their sum err high.
_USUAL = 0.99


@dataclass(frozen=True)
class Sampling:
    """How a read draws its sample. Weights are in the plan's units."""

    # The rows that each of the three priorities keeps, of n.
    sizes: tuple[int, ...]
    n: int
    # A guess at the sum of each kind of odds over all rows. It should err low.
    sums: np.ndarray
    # Bucket counts, and what is added to them so that no density is zero.
    counts: np.ndarray
    least_density: float = 1e-30

    @cached_property
    def thresholds(self) -> np.ndarray:
        """Blocks send only rows above these, and merging then trims."""
        return np.where(self.n > np.array(self.sizes), self.sums / self.sizes / _SLACK, 0)


@dataclass(frozen=True)
class Plan:
    scaler: Scaler
    # Weights are divided by this, so that their squares neither overflow nor vanish.
    unit_weight: float
    # Orthonormal rows, or none where the sketch is the whole row.
    basis: np.ndarray
    hasher: Hasher
    sampling: Sampling
    seed: int
    sizes: Sizes

    def at_full_width(self) -> Plan:
        return replace(self, basis=self.basis[:0])


def taken_graph(rows: da.Array, weights: Any, wanted: np.ndarray, finish: Any = None) -> da.Array:
    """The `wanted` rows and their weights. No other block is read."""
    blocks = np.unique(np.searchsorted(np.cumsum(rows.chunks[0]), wanted, side="right"))
    parts = map_rows("rpdask-pilot", _take, rows, weights, shared(wanted, "rpdask-rows"))
    return tree_reduce("rpdask-pilot", parts, _stack, finish, only=blocks)


def _take(start: int, block: Any, weights: Any, wanted: np.ndarray) -> tuple[Any, ...]:
    wanted = wanted[(wanted >= start) & (wanted < start + block.shape[0])] - start
    rows = block[wanted]
    if not isinstance(rows, np.ndarray) and not is_wide_sparse(rows):
        rows = rows.toarray()
    return rows, np.ones(len(wanted)) if weights is None else weights[wanted]


def _stack(parts: list[tuple[Any, ...]]) -> tuple[Any, ...]:
    return tuple(stacked(list(each)) for each in zip(*parts, strict=True))


def plan_from(taken: tuple[Any, ...], settings: Settings, sizes: Sizes) -> Plan:
    cosine, weights = settings.metric == "cosine", taken[1].astype(np.float64)
    rows, valid = valid_rows(taken[0], cosine)
    usable = valid & (weights > 0) & np.isfinite(weights)
    typical = np.median(weights[usable]) if usable.any() else 1.0
    unit = power_of_two_near(typical)
    if not usable.all():
        rows = rows[usable] if usable.any() else _row_of_zeros(rows)
    # Repeats are dropped, so that a weight of two and a row given twice make the same plan.
    kept, places = distinct(rows)
    rows = rows[kept]
    scaler = Scaler.around(rows, cosine)
    # The rows already have length 1.
    tile = tile_of(rows, replace(scaler, cosine=False))

    rng = np.random.default_rng([settings.seed, Draw.PILOT])
    if sizes.sparse:
        points = folded(tile.standard, HASHED_COLUMNS)
        directions = sparse_directions(points, np.ones(len(kept)), DIRECTIONS, rng, steps=1)
        sizes = replace(sizes, nonzeros=max(1, points.nnz // len(kept)))
    elif sizes.is_sketched:
        directions = principal_directions(tile.standard, sizes.width, rng, steps=2)
    else:
        directions = principal_directions(tile.standard, min(sizes.d, DIRECTIONS), rng, steps=1)
    slots = min(sizes.slots, settings.max_buckets or sizes.slots)
    hasher = Hasher.draw(
        tile, directions, settings.lattice, sizes.projections, slots, COLLISIONS, rng
    )
    total = typical / unit * usable.mean() * sizes.n
    sampling = _first_sampling(tile, np.bincount(places).astype(float), hasher, sizes, total)
    basis = directions if sizes.is_sketched else np.empty((0, 0), np.float32)
    return Plan(scaler, unit, basis, hasher, sampling, settings.seed, sizes)


def _row_of_zeros(like: Any) -> Any:
    kind = np.zeros if isinstance(like, np.ndarray) else type(like)
    return kind((1, like.shape[1]), dtype=like.dtype)


def _first_sampling(
    tile: Tile, repeats: np.ndarray, hasher: Hasher, sizes: Sizes, total: float
) -> Sampling:
    """Steered by the pilot's own counts, since no others exist yet. `total` is all the weight."""
    codes, counts = hasher.codes(tile), np.zeros(hasher.buckets)
    count_into(counts, codes, repeats)
    # A row that the pilot lacks does not count itself. Nor then do the pilot's own.
    others = densities(counts, codes) - 1.0
    least = max(1 / codes.shape[1], np.average(others, weights=repeats) / _MOST_FAVOUR)
    usual = np.minimum(tile.norms, np.quantile(tile.norms, _USUAL))
    means = np.average([np.ones(len(usual)), usual, 1 / (others + least)], 1, repeats)
    return Sampling(sizes.sample, sizes.n, total * means, counts.astype(np.float32), least)
