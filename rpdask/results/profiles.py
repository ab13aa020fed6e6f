"""What each cluster's rows are like: their weight and column means, the nearest and the worst."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from scipy import sparse

from rpdask.graphs.blocks import map_rows, tree_reduce
from rpdask.io.dataset import Dataset
from rpdask.nearest.sparse import dense

# Every block holds a table of clusters by columns. Past this size the report uses the centres.
MOST_MEANS = 2**21
# A column's deviation only sets the scale of a colour, so this many values of a block will do.
_SAMPLED_VALUES = 2**17
NEAREST = 10
WORST = 100


@dataclass(frozen=True)
class Profile:
    cluster_weights: np.ndarray | None = field(default=None, metadata={"dimensions": ("cluster",)})
    # In the input's units, also under cosine. NaN for a cluster without rows.
    column_means: np.ndarray | None = field(
        default=None, metadata={"dimensions": ("cluster", "feature")}
    )
    # The standard deviation of each column within clusters.
    column_spreads: np.ndarray | None = field(default=None, metadata={"dimensions": ("feature",)})


class _Sums(NamedTuple):
    weights: Any
    columns: Any = 0
    # Of the sampled rows: squares about the means of their clusters, and degrees of freedom.
    squares: Any = 0
    freedom: float = 0


def profile(dataset: Dataset, labels: da.Array, k: int) -> da.Array | None:
    width = dataset.rows.shape[1]
    # A column of vectors has one name for many features.
    has_means = len(dataset.columns or ()) == width and k * width <= MOST_MEANS
    if not has_means and dataset.weights is None:
        return None
    rows = dataset.rows if has_means else None
    partials = map_rows("rpdask-profile", _of_block, labels[:, None], dataset.weights, rows, k)
    return tree_reduce("rpdask-profile", partials, _merged, _finished, dataset.weights is not None)


def _of_block(start: int, labels: np.ndarray, weights: Any, block: Any, k: int) -> _Sums:
    members = np.flatnonzero(labels[:, 0] >= 0)
    clusters = labels[members, 0]
    weights = np.ones(len(members)) if weights is None else weights[members].astype(np.float64)
    totals = np.bincount(clusters, weights, k)
    if block is None:
        return _Sums(totals)
    sums = dense(sparse.coo_array((weights, (clusters, members)), (k, len(labels))) @ block)
    counts = np.bincount(clusters[weights > 0], minlength=k)[clusters]
    usable = np.flatnonzero((counts > 1) & (weights > 0))
    taken = usable[:: 1 + len(usable) * block.shape[1] // _SAMPLED_VALUES]
    residuals = dense(block[members[taken]]) - sums[clusters[taken]] / totals[clusters[taken], None]
    freedom = weights[taken] @ (1 - 1 / counts[taken])
    return _Sums(totals, sums, weights[taken] @ np.square(residuals), freedom)


def _merged(partials: list[_Sums]) -> _Sums:
    return _Sums(*map(sum, zip(*partials, strict=True)))


def _finished(sums: _Sums, weighted: bool) -> Profile:
    weights = sums.weights if weighted else None
    if not np.ndim(sums.columns):
        return Profile(weights)
    means = sums.columns / np.where(sums.weights > 0, sums.weights, np.nan)[:, None]
    return Profile(weights, means, np.sqrt(sums.squares / (sums.freedom or 1)))


@dataclass(frozen=True)
class Examples:
    # Nearest first. A cluster with too few rows is padded with -1 and NaN.
    nearest_rows: np.ndarray = field(metadata={"dimensions": ("cluster", "rank")})
    nearest_distances: np.ndarray = field(metadata={"dimensions": ("cluster", "rank")})
    # Farthest first.
    worst_rows: np.ndarray = field(metadata={"dimensions": ("worst",)})
    worst_labels: np.ndarray = field(metadata={"dimensions": ("worst",)})
    worst_distances: np.ndarray = field(metadata={"dimensions": ("worst",)})


class _Rows(NamedTuple):
    """In row order, so that stable sorts settle ties by row."""

    rows: np.ndarray
    labels: np.ndarray
    distances: np.ndarray

    def at(self, index: np.ndarray) -> _Rows:
        return _Rows(*(column[index] for column in self))


def examples(labels: da.Array, distances: da.Array, k: int) -> da.Array:
    """A lazy 0-d array that holds `Examples`. No partial has over NEAREST * k + WORST rows."""
    partials = map_rows("rpdask-example", _block_examples, labels[:, None], distances)
    return tree_reduce("rpdask-example", partials, _merged_examples, _laid_out, k)


def _block_examples(start: int, labels: np.ndarray, distances: np.ndarray) -> _Rows:
    block = _Rows(np.arange(start, start + len(labels)), labels[:, 0], distances)
    invalid = np.isnan(distances)
    return _kept(block.at(~invalid) if invalid.any() else block)


def _merged_examples(partials: list[_Rows]) -> _Rows:
    return _kept(_Rows(*map(np.concatenate, zip(*partials, strict=True))))


def _kept(found: _Rows) -> _Rows:
    return found.at(np.union1d(_nearest(found)[0], farthest(found.distances, WORST)))


def _nearest(found: _Rows) -> tuple[np.ndarray, np.ndarray]:
    """The positions of each cluster's nearest rows, and their ranks."""
    if not len(found.rows):
        return found.rows, found.rows
    # One plain sort orders by label and distance: floats of one sign order as their bits do.
    slots = found.labels.astype(np.int64) + 1
    keys = slots << 32 | np.abs(found.distances, dtype=np.float32).view(np.int32)
    counts = np.bincount(slots)
    limits = np.sort(keys)[np.cumsum(counts) - counts + np.minimum(counts, NEAREST) - 1]
    limits[0] = -1  # Outliers are in no cluster.
    close = np.flatnonzero(keys <= limits[slots])
    close = close[np.argsort(keys[close], kind="stable")]
    ranks = np.arange(len(close)) - np.searchsorted(slots[close], slots[close])
    return close[ranks < NEAREST], ranks[ranks < NEAREST]


def farthest(distances: np.ndarray, count: int) -> np.ndarray:
    """The positions of the largest distances, largest first. NaN is none."""
    limit = -np.partition(-distances, count)[count] if len(distances) > count else 0
    far = np.flatnonzero(distances >= np.nan_to_num(limit))
    return far[np.argsort(-distances[far], kind="stable")[:count]]


def _laid_out(found: _Rows, k: int) -> Examples:
    positions, ranks = _nearest(found)
    nearest = found.at(positions)
    rows, distances = np.full((k, NEAREST), -1), np.full((k, NEAREST), np.nan, np.float32)
    rows[nearest.labels, ranks] = nearest.rows
    distances[nearest.labels, ranks] = nearest.distances
    return Examples(rows, distances, *found.at(farthest(found.distances, WORST)))
