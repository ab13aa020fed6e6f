"""What a model says of each row: its exact nearest centre, and its distances."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from rpdask.clustering.columns.scale import divided
from rpdask.clustering.model import Model, Totals
from rpdask.clustering.passes.validity import refuse_invalid, tile_weights
from rpdask.clustering.search.noise import model_radii
from rpdask.graphs.blocks import map_rows, pick, shared, tree_reduce
from rpdask.graphs.events import emit
from rpdask.graphs.executor import over, threads
from rpdask.nearest.centres import Centres
from rpdask.nearest.scaling import float_type
from rpdask.nearest.sparse import is_wide_sparse, on_used_columns

# Of inexact labels, about so many are checked, which tells their agreement to a tenth of a percent.
_CHECKED_ROWS = 4096
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Assignment:
    """Lazy. Computed together, the three share one read."""

    labels: da.Array
    # Euclidean, and NaN for an invalid row. An outlier keeps the distance to its nearest centre.
    distances: da.Array
    # Distance over the nearest cluster's radius.
    scores: da.Array
    # A 0-d array that holds Totals.
    totals: da.Array


class _Tally(NamedTuple):
    """Totals as they travel: never longer than the rows behind them, however large k is."""

    # Label + 1, so that the first bin takes the rows that are in no cluster.
    bins: np.ndarray
    sizes: np.ndarray
    errors: np.ndarray
    # Rows that were invalid, that were checked against their exact label, and that had it.
    counts: np.ndarray

    @classmethod
    def of(cls, k: int, bins: np.ndarray, sizes: Any, errors: Any, counts: Any) -> _Tally:
        used, places = (
            np.unique(bins, return_inverse=True) if len(bins) < k else (np.arange(k + 1), bins)
        )
        sums = (np.bincount(places, values, len(used)) for values in (sizes, errors))
        return cls(used, next(sums), next(sums), np.asarray(counts))


class Labeller:
    """A model, made ready for blocks of rows. `start` is a block's first row."""

    def __init__(self, model: Model, rows: da.Array | None = None) -> None:
        """Made for these `rows` alone, it checks a sample of any inexact labels."""
        self.settings = model.settings
        centres, columns = np.ascontiguousarray(model.scaled_centers), None
        if rows is not None and is_wide_sparse(rows):
            centres, columns = on_used_columns(centres)
        self.centres = Centres(centres, model.settings.metric == "cosine", columns, model.radii)
        self.radii = model_radii(centres, model.radii, model.masses, self.centres.cosine)
        self.outlier_limit, self.divisors = model.outlier_limit, model.divisors
        self._is_exact = model.settings.exact_labels or not self.centres.is_grouped
        self._checked_share = (
            0 if self._is_exact or rows is None else _CHECKED_ROWS / (len(rows) or 1)
        )

    def label(self, start: int, block: Any, weights: np.ndarray | None = None) -> tuple[Any, ...]:
        """A block's labels, distances, scores and tally."""
        block = divided(block, self.divisors)
        labels, squares = np.empty(block.shape[0], np.int32), np.empty(block.shape[0])
        for part, tile in self.centres.tiles(block):
            labels[part], squares[part] = self.centres.nearest(tile, self._is_exact)
            squares[part][np.isnan(tile.norms)] = np.nan
        is_bad, roots = np.isnan(squares), np.sqrt(squares)
        refuse_invalid(start + np.flatnonzero(is_bad), self.settings)
        counts = np.count_nonzero(is_bad), *self._check(start, block, labels, squares)
        with np.errstate(over="ignore"):
            distances, scores = roots.astype("f4"), (roots / self.radii[labels]).astype("f4")
        labels[is_bad] = -1
        if self.settings.outliers:
            labels[scores > self.outlier_limit] = -1
        if weights is not None:
            squares *= tile_weights(start, slice(0, len(labels)), weights, roots)
        tally = _Tally.of(len(self.radii), labels + np.intp(1), None, squares, counts)
        return labels, distances, scores, tally

    def _check(self, start: int, block: Any, labels: np.ndarray, squares: np.ndarray) -> Any:
        """How many rows are in the sample, and how many of those have their exact label."""
        if not self._checked_share:
            return 0, 0
        # Steps of the golden ratio fall in with no period that the rows may have.
        draws = np.arange(start, start + len(labels)) * _GOLDEN % 1
        some = np.flatnonzero((draws < self._checked_share) & ~np.isnan(squares))
        tiles = self.centres.tiles(block[some])
        agreed = (self.centres.nearest(tile)[0] == labels[some[part]] for part, tile in tiles)
        return len(some), sum(map(np.count_nonzero, agreed))

    def takes(self, rows: np.ndarray) -> bool:
        is_plain = type(rows) is np.ndarray and rows.dtype.kind in "biuf" and rows.size > 0
        return is_plain and rows.shape[1:] == self.centres.given.shape[1:]

    def label_here(self, rows: np.ndarray) -> np.ndarray:
        """The labels alone, with no graph, whose cost would dwarf that of a few rows."""
        is_plain = self._is_exact and not self.settings.outliers and not self.settings.scale
        if is_plain and (few := self.centres.nearest_at_once(rows)) is not None:
            return few
        labels = np.empty(len(rows), np.int32)

        def fill(part: slice) -> None:
            labels[part] = self.label(part.start, rows[part])[0]

        with threads():
            over(len(rows), rows.size * len(self.radii), fill)
        return labels


def assign(rows: da.Array, model: Model, weights: da.Array | None = None) -> Assignment:
    results = map_rows("rpdask-labels", _label, rows, weights, _labeller(rows, model))
    return Assignment(
        pick("rpdask-label", results, 0, np.int32),
        pick("rpdask-distances", results, 1, np.float32),
        pick("rpdask-score", results, 2, np.float32),
        _totals(results, len(model.centers)),
    )


def labels_and_totals(
    rows: da.Array, model: Model, weights: da.Array | None, dtype: Any
) -> tuple[da.Array, da.Array]:
    """As in `assign`, but each block's distances are dropped at once, and never wait in memory."""
    results = map_rows("rpdask-labels", _label_only, rows, weights, _labeller(rows, model), dtype)
    return pick("rpdask-label", results, 0, dtype), _totals(results, len(model.centers))


def centre_distances(rows: da.Array, model: Model) -> da.Array:
    results = map_rows("rpdask-transform", _transform, rows, _labeller(rows, model))
    return pick("rpdask-transformed", results, 0, float_type(rows.dtype), len(model.centers))


def _labeller(rows: da.Array, model: Model) -> Any:
    return shared(Labeller(model, rows), "rpdask-model")


def _label(start: int, block: Any, weights: Any, labeller: Labeller) -> tuple[Any, ...]:
    return labeller.label(start, block, weights)


def _label_only(start: int, block: Any, weights: Any, labeller: Labeller, dtype: Any) -> Any:
    labels, *_, tally = labeller.label(start, block, weights)
    return labels.astype(dtype, copy=False), tally


def _transform(start: int, block: Any, labeller: Labeller) -> tuple[np.ndarray]:
    """A block's distances to every centre."""
    out = np.empty((block.shape[0], len(labeller.radii)), float_type(block.dtype))
    for part, tile in labeller.centres.tiles(divided(block, labeller.divisors)):
        out[part] = np.sqrt(labeller.centres.distances(tile.raw))
        out[part][np.isnan(tile.norms)] = np.nan
    refuse_invalid(start + np.flatnonzero(np.isnan(out[:, 0])), labeller.settings)
    return (out,)


def _totals(results: da.Array, k: int) -> da.Array:
    each = pick("rpdask-total", results, -1, object)
    return tree_reduce("rpdask-totals", each, partial(_add_tallies, k), _announce, k)


def _add_tallies(k: int, parts: list[_Tally]) -> _Tally:
    bins, sizes, errors, counts = map(np.concatenate, zip(*parts, strict=True))
    return _Tally.of(k, bins, sizes, errors, counts.reshape(len(parts), -1).sum(axis=0))


def _announce(tally: _Tally, k: int) -> Totals:
    sizes, errors = np.zeros(k + 1, np.int64), np.zeros(k + 1)
    sizes[tally.bins], errors[tally.bins] = tally.sizes, tally.errors
    invalid, checked, agreed = tally.counts.tolist()
    emit("sizes", sizes=sizes[1:].tolist())
    agreement = agreed / checked if checked else 1.0
    return Totals(sizes[1:], errors[1:], invalid, int(sizes[0]) - invalid, agreement)
