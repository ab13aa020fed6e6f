"""A block, cut into pieces that fit the cache. Dense and sparse pieces answer the same calls."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rpdask.clustering.centres import Centres
from rpdask.clustering.frame import Frame, as_floats, squared_lengths
from rpdask.clustering.nearest import two_nearest
from rpdask.clustering.screens import float_rounding, screening_pays
from rpdask.kernels.distances import pairwise
from rpdask.kernels.jit import frozen
from rpdask.kernels.kmeans.rows import LIMIT, add_rows, measure
from rpdask.kernels.memory import padded, slices

_TILE_VALUES = 2**20
_ROW_STEP = 64
# Sparse rows that are narrower or fuller than this are quicker through the dense kernels.
_SPARSE_WIDTH, _SPARSE_DENSITY = 1024, 0.05
_SPARSE_ROWS = 8192


class DenseTile:
    def __init__(self, raw: np.ndarray, frame: Frame) -> None:
        self.raw = frozen(raw)
        self.standard, self.norms = frame.narrowed(raw)

    def sketch(self, basis: np.ndarray, which: np.ndarray | None = None) -> np.ndarray:
        """A row for each row, or for those numbered. An empty basis keeps every column."""
        if len(basis):
            return np.ascontiguousarray(pairwise(basis, self.standard, False, which))
        return self.standard if which is None else self.standard[which]

    def project(self, matrix: np.ndarray) -> np.ndarray:
        """A column for each row."""
        return pairwise(self.standard, matrix, False)

    def add_to(self, sums: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        add_rows(self.raw, labels, weights, sums)

    def nearest(self, centres: Centres) -> tuple[np.ndarray, np.ndarray]:
        """Exact labels and squared distances: float64 decides what float32 leaves in doubt."""
        width = self.raw.shape[1]
        ids, found = centres.rank(self.standard, self.norms)
        # The last term is for squares that underflow.
        doubt = float_rounding(width) * (self.norms + found[:, 0]) + 1e-30
        unsure = found[:, 1] - found[:, 0] < doubt
        unsure |= self.norms >= LIMIT**2 / width / 2
        labels, squares = ids[:, 0].copy(), np.empty(len(ids))
        measure(self.raw, centres.exact, labels, unsure, squares)
        return labels, squares

    def distances(self, centres: Centres) -> np.ndarray:
        """Squared, to every centre."""
        origin = centres.frame.origin
        return _expanded(self.raw - origin, (centres.exact - origin).T)


class SparseTile:
    def __init__(self, rows: Any, frame: Frame) -> None:
        self.raw, self.frame = rows.astype(np.float64), frame
        self.owners = np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))
        squares = np.bincount(self.owners, self.raw.data**2, rows.shape[0])
        valid = np.isfinite(squares) & ((squares > 0) | (not frame.cosine))
        self.raw.data[~valid[self.owners]] = 0
        if frame.cosine:
            self.raw.data /= np.sqrt(np.where(valid, squares, 1))[self.owners]
        norms = _expanded(self.raw, frame.origin[:, None])[:, 0] * frame.scale**2
        self.norms = np.where(valid, np.minimum(norms, LIMIT**2), np.nan).astype(np.float32)

    def sketch(self, basis: np.ndarray, which: np.ndarray | None = None) -> np.ndarray:
        rows, frame = self.raw if which is None else self.raw[which], self.frame
        if not len(basis):
            return frame.standard(rows.toarray()).astype(np.float32)
        products = rows.astype(np.float32) @ basis.T - basis @ frame.origin.astype(np.float32)
        return np.clip(products * frame.scale, -LIMIT, LIMIT, order="C")

    def project(self, matrix: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(self.sketch(matrix).T)

    def add_to(self, sums: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        cells = labels[self.owners].astype(np.intp) * sums.shape[1] + self.raw.indices
        np.add.at(sums.reshape(-1), cells, self.raw.data * weights[self.owners])

    def nearest(self, centres: Centres) -> tuple[np.ndarray, np.ndarray]:
        count, step = self.raw.shape[0], max(1, 2 * _TILE_VALUES // len(centres.exact))
        labels, squares = np.empty(count, np.int32), np.empty(count)
        for part in slices(count, step):
            distances = _expanded(self.raw[part], centres.columns)
            labels[part], squares[part] = distances.argmin(axis=1), distances.min(axis=1)
        return labels, squares

    def distances(self, centres: Centres) -> np.ndarray:
        return _expanded(self.raw, centres.columns)


Tile = DenseTile | SparseTile


def tiles(block: Any, frame: Frame) -> Iterator[tuple[slice, Tile]]:
    count, width = block.shape
    is_dense = isinstance(block, np.ndarray)
    if not is_dense and width > _SPARSE_WIDTH and block.nnz < _SPARSE_DENSITY * count * width:
        for part in slices(count, _SPARSE_ROWS):
            yield part, SparseTile(block[part], frame)
        return
    pieces = max(1, round(count * max(width, 32) / _TILE_VALUES))
    for part in slices(count, padded(max(1, -(-count // pieces)), _ROW_STEP)):
        rows = block[part] if is_dense else block[part].toarray()
        yield part, DenseTile(as_floats(rows, frame.cosine), frame)


class Finder:
    """The nearest of some centres, for float32 points in standard coordinates."""

    def __init__(self, centres: np.ndarray) -> None:
        self.centres = centres
        self.screened = Centres(centres, False) if screening_pays(*centres.shape) else None

    def nearest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Labels and squared distances. No point's result depends on the others."""
        if self.screened is None:
            ids, distances = two_nearest(points, self.centres)
            return ids[:, 0], np.maximum(distances[:, 0], 0)
        found = [tile.nearest(self.screened) for _, tile in tiles(points, self.screened.frame)]
        labels, squares = map(np.concatenate, zip(*found, strict=True))
        return labels, squares


def _expanded(rows: Any, columns: np.ndarray) -> np.ndarray:
    """Squared distances as |x|^2 - 2 x.c + |c|^2, which float64 can afford."""
    lengths = squared_lengths(rows) if isinstance(rows, np.ndarray) else (rows * rows).sum(axis=1)
    with np.errstate(invalid="ignore"):
        distances = rows @ columns
        distances *= -2
        distances += lengths[:, None]
        distances += squared_lengths(columns.T)
    return np.maximum(distances, 0, out=distances)
