"""The pass that measures columns: exact moments, and quartiles of a uniform sample."""

import warnings
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np

from rpdask.clustering.columns.scale import ColumnScale, mean_and_deviation
from rpdask.clustering.model import Model, Summary
from rpdask.clustering.passes.pilot import taken_graph
from rpdask.clustering.passes.validity import tile_weights
from rpdask.clustering.settings import Scale, Settings
from rpdask.clustering.sizes import SMALL_VALUES, Sizes
from rpdask.graphs.blocks import lone_task, map_rows, tree_reduce
from rpdask.graphs.executor import is_in_process
from rpdask.graphs.run import compute
from rpdask.kernels.memory import slices
from rpdask.nearest.sparse import dense, is_wide_sparse
from rpdask.nearest.tiles import valid_rows

# A piece and its float64 copies stay in a core's cache.
_PIECE_VALUES, _LEAST_ROWS = 2**16, 64
# Quartiles of this many rows are right to half a percent. Wide rows get fewer, down to 3%.
_MOST_SAMPLED, _LEAST_SAMPLED, _SAMPLED_VALUES = 2**16, 2**11, 2**22
# The interquartile range of N(0, 1).
_NORMAL_RANGE = 1.3489795003921634
# A column decides alone if it holds this share of the variance.
_DOMINANT = 0.9
# Centres spread along such a column too. Below this share of their spread, no row is looked at.
_SUSPECT = 0.5


def is_at_hand(rows: da.Array) -> bool:
    """Whether the rows are in memory once they are cached, so that a pass reads nothing."""
    return rows.size <= SMALL_VALUES or is_in_process()


def measure_graph(rows: da.Array, weights: da.Array | None, method: Scale) -> da.Array:
    """A 0-d array that holds the ColumnScale."""
    parts = map_rows("rpdask-columns", _of_block, rows, weights)
    moments = tree_reduce("rpdask-columns", parts, ColumnScale.pooled)
    if method == "standard":
        return moments
    count = int(np.clip(_SAMPLED_VALUES // rows.shape[1], _LEAST_SAMPLED, _MOST_SAMPLED))
    return lone_task("rpdask-quartiles", _by_quartiles, moments, sample_graph(rows, weights, count))


def guessed(taken: tuple[Any, np.ndarray], method: Scale = "standard") -> ColumnScale:
    """From a few rows and their weights."""
    scale = _moments(*(sample := _usable(taken)))
    return scale if method == "standard" else _by_quartiles(scale, sample)


def sample_graph(rows: da.Array, weights: Any, count: int) -> da.Array:
    """A 0-d array that holds a uniform sample and its weights, less the rows that do not count."""
    wanted = np.sort(np.random.default_rng(0).choice(len(rows), min(count, len(rows)), False))
    return taken_graph(rows, weights, wanted, _usable)


def _usable(taken: tuple[Any, np.ndarray]) -> tuple[Any, np.ndarray]:
    (rows, valid), weights = valid_rows(taken[0], False), taken[1].astype(np.float64)
    usable = valid & (weights > 0) & np.isfinite(weights)
    return rows[usable], weights[usable]


def _of_block(start: int, block: Any, weights: Any) -> ColumnScale:
    count, width = block.shape
    is_wide, pieces = is_wide_sparse(block), []
    for part in slices(count, count if is_wide else max(_LEAST_ROWS, _PIECE_VALUES // width)):
        rows, valid = valid_rows(block[part] if is_wide else dense(block[part]), False)
        masses = tile_weights(start, part, weights, np.where(valid, 0, np.nan))
        used = slice(None) if masses.all() else masses > 0
        pieces.append(_moments(rows[used], masses[used]))
    return ColumnScale.pooled(pieces)


def _moments(rows: Any, masses: np.ndarray) -> ColumnScale:
    width, total = rows.shape[1], float(masses.sum())
    if not total:
        return ColumnScale("standard", 0.0, *np.zeros((2, width)))
    shares = masses / total
    if isinstance(rows, np.ndarray):
        return ColumnScale("standard", total, *mean_and_deviation(rows, shares))
    columns, each = rows.indices, np.repeat(shares, np.diff(rows.indptr))
    means = np.bincount(columns, each * rows.data, width)
    squares = np.bincount(columns, each * (rows.data - means[columns]) ** 2, width)
    zeros = np.maximum(1 - np.bincount(columns, each, width), 0)
    deviations = np.sqrt(squares + zeros * means**2)
    # Rounding would make a constant column seem to vary.
    if len(full := np.flatnonzero(np.bincount(columns) == len(shares))):
        means[full], deviations[full] = mean_and_deviation(rows[:, full].toarray(), shares)
    return ColumnScale("standard", total, means, deviations)


def _by_quartiles(scale: ColumnScale, sample: tuple[Any, np.ndarray]) -> ColumnScale:
    """A column whose quartiles coincide, such as a rare flag, keeps its standard deviation."""
    rows, weights = sample
    middles, deviations = scale.middles.copy(), scale.deviations.copy()
    columns = np.arange(rows.shape[1])
    if not isinstance(rows, np.ndarray):  # The quartiles of the other columns are zeros.
        filled = np.bincount(rows.indices, np.repeat(weights, np.diff(rows.indptr)))
        rows = rows[:, columns := np.flatnonzero(4 * filled >= weights.sum())].toarray()
    if rows.size:
        how: Any = {"weights": weights, "method": "inverted_cdf"} if np.ptp(weights) else {}
        lower, median, upper = np.quantile(rows.astype(np.float64), [0.25, 0.5, 0.75], 0, **how)
        apart = upper > lower
        middles[columns[apart]] = median[apart]
        deviations[columns[apart]] = (upper - lower)[apart] / _NORMAL_RANGE
    return replace(scale, method="robust", middles=middles, deviations=deviations)


def warn_of_units(
    rows: da.Array, weights: da.Array | None, found: Model | Summary, names: list[str] | None
) -> None:
    """Warn if one column of a table decides the clusters alone."""
    if found.scale or not names or len(names) < 2:
        return
    means = (found.centers if isinstance(found, Model) else found.means).astype(np.float64)
    shares = found.masses / found.masses.sum()
    if found.geometry["metric"] != "cosine":  # There, such a column is most of each centre.
        means -= shares @ means
    spreads = shares @ np.square(means / (np.abs(means).max() or 1))
    if spreads.max() < _SUSPECT * spreads.sum():
        return
    if is_at_hand(rows):
        graph = measure_graph(rows, weights, "standard")
    else:
        graph = taken_graph(rows, weights, Sizes.of(rows, [Settings()]).pilot_rows, guessed)
    deviations = compute("scale", graph)[0].item().deviations
    variances = np.square(deviations / (deviations.max() or 1))
    if variances.max() > _DOMINANT * variances.sum():
        warnings.warn(
            f"column {names[variances.argmax()]!r} holds {1 / variances.sum():.1%} of the "
            "variance, so the others hardly count; if their units differ, set scale to 'standard' "
            "or 'robust' (--scale)",
            stacklevel=2,
        )
