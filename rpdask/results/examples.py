"""The rows that show a clustering best: those nearest each centre, and those that fit worst."""

from dataclasses import dataclass, field
from typing import NamedTuple

import dask.array as da
import numpy as np

from rpdask.graphs.blocks import map_rows, tree_reduce

NEAREST = 10
WORST = 100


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

    def at(self, index: np.ndarray) -> "_Rows":
        return _Rows(*(column[index] for column in self))


def examples(labels: da.Array, distances: da.Array, k: int) -> da.Array:
    """A lazy 0-d array that holds `Examples`. No partial has over NEAREST * k + WORST rows."""
    partials = map_rows("rpdask-example", _of_block, labels[:, None], distances)
    return tree_reduce("rpdask-example", partials, _merged, _laid_out, k)


def _of_block(start: int, labels: np.ndarray, distances: np.ndarray) -> _Rows:
    block = _Rows(np.arange(start, start + len(labels)), labels[:, 0], distances)
    invalid = np.isnan(distances)
    return _kept(block.at(~invalid) if invalid.any() else block)


def _merged(partials: list[_Rows]) -> _Rows:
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
