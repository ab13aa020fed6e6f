"""Cells that cover the space of the rows evenly, and the share of it that each stands for."""

from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np

from rpdask.clustering.passes.count import Counted, count_graph
from rpdask.clustering.passes.pilot import Plan, plan_from, taken_graph
from rpdask.clustering.passes.points import distinct
from rpdask.clustering.passes.validity import refuse_invalid
from rpdask.clustering.search.groups import Groups, residuals
from rpdask.clustering.search.partition import Partition
from rpdask.clustering.settings import Draw, Settings
from rpdask.clustering.sizes import Sizes
from rpdask.curation.settings import SubsetSettings
from rpdask.graphs.blocks import lone_task, map_rows, pick, shared
from rpdask.graphs.run import compute
from rpdask.hashing.counts import densities
from rpdask.kernels.distances import pairwise
from rpdask.kernels.kmeans.rows import LIMIT
from rpdask.kernels.nearest.exact import UNDERFLOW, float_rounding
from rpdask.nearest.centres import Centres
from rpdask.nearest.neighbours import nearest_neighbours
from rpdask.nearest.scaling import Scaler, squared_lengths
from rpdask.nearest.tiles import tiles

# Rows that the first read keeps by number, by distance and by the pilot's guess at their density.
_SAMPLE = (2**13, 2**11, 2**15)
# Of those, the rows that cells are found on, and the share of them that is drawn uniformly.
_POOL, _UNIFORM = 2**14, 0.25
# Beside as many principal ones.
_RANDOM_DIRECTIONS = 32
_HASHING = Settings(1, lattice="leech", n_projections=4, rare=True)
# A cell for so many picked rows, within limits, while the pool has so many points for each.
_ROWS_IN_A_CELL, _CELLS, _POINTS_IN_A_CELL = 2, (256, 1024), 20
# Seeds are drawn by this power of their squared distance: between k-means++ and k-centres.
_POWER, _SEEDING_ROUNDS, _LLOYD_ROUNDS = 2, 16, 2
# Cells overlap within this many times their mean squared radius.
_OVERLAP, _BALANCING_ROUNDS = 0.7, 4
# At the edge of the data a cell has fewer neighbours within the first, and gains by this power.
_SURROUNDINGS, _EDGE = 8, 0.5
# A row's gap is the distance to its third neighbour. Noise has gaps past each of these quantiles
# times its factor: it is little, it stands out from the bulk, and its gaps are all much alike.
_NEIGHBOUR, _NOISE_QUANTILES, _NOISE_FACTORS = 3, (0.98, 0.9, 0.999), (1, 1.3, 0.4)
# Where a tenth of such gaps are this many times the median, they are the data's own heavy tail.
_HEAVY_TAIL = 2
# Cells reach this factor past this quantile of the squared distances to their centres.
_REACH, _MOST_POINTS = 1.5, 0.997


@dataclass(frozen=True)
class Cells:
    scaler: Scaler
    basis: np.ndarray
    centres: Centres
    # The squared distance past which a row is a stray, in no cell.
    limit: float
    shares: np.ndarray

    @classmethod
    def find(cls, rows: da.Array, settings: SubsetSettings, picked: int, name: str) -> Cells:
        """From one read, which hashes and counts every row."""
        hashing = replace(_HASHING, metric=settings.metric, seed=settings.seed)
        sizes = Sizes.of(rows, [hashing])
        taken = taken_graph(rows, None, sizes.pilot_rows)
        pilot = lone_task("rpdask-plan", plan_from, taken, hashing, sizes)
        plan = compute("pilot", pilot)[0].item()
        sampling = replace(plan.sampling, sizes=_SAMPLE)
        plan = replace(plan, basis=_widened(plan.hasher.basis, settings.seed), sampling=sampling)
        count = int(np.clip(picked // _ROWS_IN_A_CELL, *_CELLS))
        args = count_graph(rows, None, plan), plan, settings, count, name
        return compute("sketch", lone_task("rpdask-cells", _cells, *args), rows=len(rows))[0].item()

    def labels(self, rows: da.Array) -> da.Array:
        """Each row's cell. That of a stray is one past the last, and of an invalid row -1."""
        labels = map_rows("rpdask-labels", _label, rows, shared(self, "rpdask-cells"))
        return pick("rpdask-label", labels, 0, np.int32)


def _widened(principal: np.ndarray, seed: int) -> np.ndarray:
    """Rare kinds own no principal direction, so random ones stand for all that those leave out."""
    count, width = principal.shape
    if count == width:
        return principal
    rng = np.random.default_rng([seed, Draw.WIDENING])
    random = rng.standard_normal((_RANDOM_DIRECTIONS, width), np.float32)
    random -= random @ principal.T @ principal
    return np.vstack([principal, random / _RANDOM_DIRECTIONS**0.5])


def _label(start: int, block: Any, cells: Cells) -> tuple[np.ndarray]:
    labels = np.empty(block.shape[0], np.int32)
    for part, tile in tiles(block, cells.scaler):
        nearest, squares = cells.centres.near(tile.sketch(cells.basis))
        nearest[squares > cells.limit] = len(cells.shares)
        labels[part] = np.where(np.isnan(tile.norms), -1, nearest)
    return (labels,)


def _cells(counted: Counted, plan: Plan, settings: SubsetSettings, count: int, name: str) -> Cells:
    refuse_invalid(counted.invalid, settings, name)
    settings.count(counted.valid)
    rng = np.random.default_rng([settings.seed, Draw.FEW_ROWS])
    points, weights = _pool(counted, plan, rng)
    points = points[~_is_noise(points, weights)]
    count = min(count, len(points) // _POINTS_IN_A_CELL)
    means, unweighted = _seeds(points, count, rng), Groups.of_rows(points, np.ones(len(points)))
    for _ in range(_LLOYD_ROUNDS):
        partition = Partition.around(means, unweighted)
        means = partition.means.astype(np.float32)
    # Cells of one point each have no radius, but rounding must not put that point outside.
    rounding = float_rounding(points.shape[1]) * squared_lengths(points) + UNDERFLOW
    squares = np.maximum(partition.residuals, rounding)
    limit = _REACH * float(np.quantile(squares, _MOST_POINTS))
    shares = _shares(means, squares.mean())
    return Cells(plan.scaler, plan.basis, Centres(means), limit, shares)


def _pool(counted: Counted, plan: Plan, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Distinct rows, most of them drawn by 1 / density, and the rows that each stands for."""
    kept = distinct(counted.sample.points)[0]
    sample = counted.sample[kept]
    weights = sample.stands_for
    if len(kept) <= _POOL:
        return sample.points, weights
    even = weights / densities(counted.counts.table(plan.hasher.buckets), sample.codes)
    odds = (1 - _UNIFORM) * even / even.sum() + _UNIFORM * weights / weights.sum()
    priorities = odds / (1 - rng.random(len(kept)))
    threshold = np.partition(priorities, -_POOL)[-_POOL]
    is_drawn = priorities >= threshold
    return sample.points[is_drawn], (weights * np.maximum(threshold / odds, 1))[is_drawn]


def _is_noise(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    wide, neighbours = points.astype(np.float64), nearest_neighbours(points, _NEIGHBOUR + 1)
    gaps = np.sqrt(np.max([residuals(points, wide, each.copy()) for each in neighbours.T], axis=0))
    quantiles = np.quantile(gaps, _NOISE_QUANTILES, weights=weights, method="inverted_cdf")
    is_apart = gaps > (quantiles * _NOISE_FACTORS).max()
    middle, high = np.quantile(gaps[is_apart], [0.5, 0.9]) if is_apart.any() else (0, 0)
    return is_apart & (high < _HEAVY_TAIL * middle)


def _seeds(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """In rounds, each far from those before."""
    squares, seeds = np.full(len(points), LIMIT**2), []
    for _ in range(_SEEDING_ROUNDS):
        keys = squares**_POWER / rng.exponential(size=len(points))
        seeds.append(points[np.argsort(-keys)[: max(1, count // _SEEDING_ROUNDS)]])
        squares = np.minimum(squares, Centres(seeds[-1]).near(points)[1])
    return np.concatenate(seeds)


def _shares(means: np.ndarray, radius_squared: float) -> np.ndarray:
    """Cells that overlap divide one share among them, as in Leinster and Meckes (2016)."""
    gaps = pairwise(means, means, True).astype(np.float64) / radius_squared
    overlaps, shares = np.exp(-gaps / _OVERLAP), np.ones(len(means))
    for _ in range(_BALANCING_ROUNDS):
        shares /= overlaps @ shares
    return shares * (np.exp(-gaps / _SURROUNDINGS) @ shares) ** -_EDGE
