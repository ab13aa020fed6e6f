"""What a model says of each row: its exact nearest centre, and its distances."""

from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np

from rpdask.clustering.model import Model, Totals
from rpdask.clustering.passes.validity import invalid_row, require_width, tile_weights
from rpdask.clustering.search.noise import score_radii
from rpdask.graphs.blocks import map_rows, pick, shared, tree_reduce
from rpdask.graphs.events import emit
from rpdask.graphs.executor import over, threads
from rpdask.nearest.centres import Centres
from rpdask.nearest.scaling import float_type
from rpdask.nearest.tiles import Tile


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


class Labeller:
    """A model, made ready for blocks of rows. `start` is a block's first row."""

    def __init__(self, model: Model) -> None:
        self.settings = model.settings
        self.centres = Centres(
            np.array(model.centers, order="C"), model.settings.metric == "cosine"
        )
        self.radii = score_radii(model.radii, model.masses)
        self.outlier_limit = model.outlier_limit

    def label(self, start: int, block: Any, weights: np.ndarray | None = None) -> tuple[Any, ...]:
        """A block's labels, distances, scores and Totals."""
        count, k = block.shape[0], len(self.radii)
        labels, (distances, scores) = np.empty(count, np.int32), np.empty((2, count), np.float32)
        # Counted by label + 1, so that the first bin takes the rows that are in no cluster.
        sizes, errors, invalid = np.zeros(k + 1, np.int64), np.zeros(k + 1), 0
        for part, tile in self.centres.tiles(block):
            nearest, squares = self.centres.nearest(tile)
            roots = np.sqrt(squares)
            if len(bad := self._invalid(start + part.start, tile)):
                roots[bad], squares[bad], invalid = np.nan, 0, invalid + len(bad)
            with np.errstate(over="ignore"):
                distances[part], scores[part] = roots, roots / self.radii[nearest]
            nearest[bad] = -1
            if self.settings.outliers:
                nearest[scores[part] > self.outlier_limit] = -1
            if weights is not None:
                squares *= tile_weights(start, part, weights, tile.norms)
            labels[part], bins = nearest, nearest + np.intp(1)
            sizes += np.bincount(bins, minlength=k + 1)
            errors += np.bincount(bins, squares, k + 1)
        totals = Totals(sizes[1:], errors[1:], invalid, int(sizes[0]) - invalid)
        return labels, distances, scores, totals

    def takes(self, rows: np.ndarray) -> bool:
        is_plain = type(rows) is np.ndarray and rows.dtype.kind in "biuf" and rows.size > 0
        return is_plain and rows.shape[1:] == self.centres.given.shape[1:]

    def label_here(self, rows: np.ndarray) -> np.ndarray:
        """The labels alone, with no graph, whose cost would dwarf that of a few rows."""
        if not self.settings.outliers and (few := self.centres.nearest_at_once(rows)) is not None:
            return few
        labels = np.empty(len(rows), np.int32)

        def fill(part: slice) -> None:
            labels[part] = self.label(part.start, rows[part])[0]

        with threads():
            over(len(rows), rows.size * len(self.radii), fill)
        return labels

    def transform(self, start: int, block: Any) -> tuple[np.ndarray]:
        """A block's distances to every centre."""
        out = np.empty((block.shape[0], len(self.radii)), float_type(block.dtype))
        for part, tile in self.centres.tiles(block):
            bad = self._invalid(start + part.start, tile)
            out[part] = np.sqrt(self.centres.distances(tile))
            out[part][bad] = np.nan
        return (out,)

    def _invalid(self, first: int, tile: Tile) -> np.ndarray:
        bad = np.flatnonzero(np.isnan(tile.norms))
        if len(bad) and self.settings.on_invalid == "raise":
            raise invalid_row(first + bad[0], self.centres.cosine)
        return bad


def assign(rows: da.Array, model: Model, weights: da.Array | None = None) -> Assignment:
    results = map_rows("rpdask-labels", _label, rows, weights, _labeller(rows, model))
    return Assignment(
        pick("rpdask-label", results, 0, np.int32),
        pick("rpdask-distances", results, 1, np.float32),
        pick("rpdask-score", results, 2, np.float32),
        _totals(results),
    )


def labels_and_totals(
    rows: da.Array, model: Model, weights: da.Array | None, dtype: Any
) -> tuple[da.Array, da.Array]:
    """As in `assign`, but each block's distances are dropped at once, and never wait in memory."""
    results = map_rows("rpdask-labels", _label_only, rows, weights, _labeller(rows, model), dtype)
    return pick("rpdask-label", results, 0, dtype), _totals(results)


def centre_distances(rows: da.Array, model: Model) -> da.Array:
    results = map_rows("rpdask-transform", _transform, rows, _labeller(rows, model))
    return pick("rpdask-transformed", results, 0, float_type(rows.dtype), len(model.centers))


def _labeller(rows: da.Array, model: Model) -> Any:
    require_width(int(rows.shape[1]), model.centers.shape[1])
    return shared(Labeller(model), "rpdask-model")


def _label(start: int, block: Any, weights: Any, labeller: Labeller) -> tuple[Any, ...]:
    return labeller.label(start, block, weights)


def _label_only(start: int, block: Any, weights: Any, labeller: Labeller, dtype: Any) -> Any:
    labels, *_, totals = labeller.label(start, block, weights)
    return labels.astype(dtype, copy=False), totals


def _transform(start: int, block: Any, labeller: Labeller) -> tuple[np.ndarray]:
    return labeller.transform(start, block)


def _totals(results: da.Array) -> da.Array:
    each = pick("rpdask-total", results, -1, object)
    return tree_reduce("rpdask-totals", each, _add_totals, _announce)


def _add_totals(parts: list[Totals]) -> Totals:
    sums: dict[str, Any] = {
        name: sum(vars(part)[name] for part in parts) for name in vars(parts[0])
    }
    return Totals(**sums)


def _announce(totals: Totals) -> Totals:
    emit("sizes", sizes=totals.sizes.tolist())
    return totals
