"""The one way to ask which centre is nearest."""

import threading
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from rpdask.graphs.blas import one_blas_thread
from rpdask.kernels.jit import frozen
from rpdask.kernels.kmeans.rows import LIMIT, label_few, measure
from rpdask.kernels.memory import slices
from rpdask.nearest.ranking import Nearest, two_nearest
from rpdask.nearest.scaling import Scaler
from rpdask.nearest.screens import (
    TRIAL_ROWS,
    Screen,
    float_rounding,
    most_directions,
    screening_pays,
)
from rpdask.nearest.tiles import TILE_VALUES, DenseTile, Tile, expanded_distances, tiles

# Finding the centres' directions costs about as much as ranking this many rows for each.
_ROWS_FOR_A_DIRECTION = 8
# Up to this many rows, or multiply-adds, plain loops finish before the GEMM is set up.
_FEW_ROWS, _LITTLE_WORK = 4, 2e5
# Squared distances below this may have underflowed in float32.
_UNDERFLOW = 1e-30


class Centres:
    """Each form of the centres is made on first use, in the process that needs it."""

    def __init__(self, centres: np.ndarray, cosine: bool = False) -> None:
        self.given, self.cosine = centres, cosine
        self._rows_seen, self._trial = 0, threading.Lock()
        self._narrow: Screen | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Centres, (self.given, self.cosine)

    def tiles(self, block: Any) -> Iterator[tuple[slice, Tile]]:
        """A dense or sparse block, in the pieces that `nearest` and `distances` take."""
        return tiles(block, self._scaler)

    def nearest(self, tile: Tile) -> tuple[np.ndarray, np.ndarray]:
        """Exact labels and squared distances: float64 decides what float32 leaves in doubt."""
        if not isinstance(tile, DenseTile):
            count, step = tile.raw.shape[0], max(1, 2 * TILE_VALUES // len(self.given))
            labels, squares = np.empty(count, np.int32), np.empty(count)
            for part in slices(count, step):
                distances = expanded_distances(tile.raw[part], self._columns)
                labels[part], squares[part] = distances.argmin(axis=1), distances.min(axis=1)
            return labels, squares
        width = tile.raw.shape[1]
        ids, found = self._rank(tile.standard, tile.norms)
        doubt = float_rounding(width) * (tile.norms + found[:, 0]) + _UNDERFLOW
        unsure = found[:, 1] - found[:, 0] < doubt
        unsure |= tile.norms >= LIMIT**2 / width / 2
        labels, squares = ids[:, 0].copy(), np.empty(len(ids))
        measure(tile.raw, self._exact, labels, unsure, squares)
        return labels, squares

    def near(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `nearest`, for the fit's own float32 points, where a near tie may go either way.

        No point's result depends on the others.
        """
        if not screening_pays(*self.given.shape):
            ids, distances = two_nearest(points, self.given)
            return ids[:, 0], np.maximum(distances[:, 0], 0)
        found = [self.nearest(tile) for _, tile in self.tiles(points)]
        labels, squares = map(np.concatenate, zip(*found, strict=True))
        return labels, squares

    def nearest_at_once(self, rows: np.ndarray) -> np.ndarray | None:
        """The labels of `nearest` with no preparation, if the rows are few and none is in doubt."""
        if len(rows) > _FEW_ROWS and rows.size * len(self.given) > _LITTLE_WORK:
            return None
        labels = np.empty(len(rows), np.int32)
        floats = rows if rows.dtype == np.float32 else rows.astype(np.float64)
        return labels if label_few(frozen(floats), self.given, labels) else None

    def distances(self, tile: Tile) -> np.ndarray:
        """Squared, to every centre."""
        if not isinstance(tile, DenseTile):
            return expanded_distances(tile.raw, self._columns)
        origin = self._scaler.origin
        return expanded_distances(tile.raw - origin, (self._exact - origin).T)

    @cached_property
    def _scaler(self) -> Scaler:
        return Scaler.around(self.given, self.cosine)

    @cached_property
    def _exact(self) -> np.ndarray:
        return self.given.astype(np.float64)

    @cached_property
    def _columns(self) -> np.ndarray:
        return np.ascontiguousarray(self._exact.T)

    def _rank(self, points: np.ndarray, norms: np.ndarray) -> Nearest:
        """In standard coordinates. A second distance may be overstated unless it is a near tie.

        Each way of ranking takes the points that the cheaper one before it gave up on.
        """
        ids, distances = found = Nearest.empty(len(points))
        done, norms = 0, np.fmax(norms, 0)
        for screen in self._screens(points):
            done += screen.rank(points[done:], norms[done:], (ids[done:], distances[done:]))
            if done == len(points):
                return found
        centres, lengths = self._standard
        ids[done:], distances[done:] = two_nearest(points[done:], centres, norms=lengths)
        return found

    def _screens(self, points: np.ndarray) -> Iterator[Screen]:
        if not screening_pays(*self.given.shape):
            return
        self._rows_seen += len(points)
        is_due = self._rows_seen >= _ROWS_FOR_A_DIRECTION * most_directions(*self.given.shape)
        # Never released, so there is one trial, and other threads go on without its result.
        if is_due and len(points) >= TRIAL_ROWS and self._trial.acquire(blocking=False):
            with one_blas_thread:
                self._narrow = Screen.narrow(*self._standard, points)
        if self._narrow:
            yield self._narrow
        yield self._whole

    @cached_property
    def _standard(self) -> tuple[np.ndarray, np.ndarray]:
        return self._scaler.float32(self.given)

    @cached_property
    def _whole(self) -> Screen:
        return Screen(*self._standard)
