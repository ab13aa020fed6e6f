"""A block, cut into pieces that fit the cache. Dense and sparse pieces answer the same calls."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rpdask.kernels.distances import pairwise
from rpdask.kernels.jit import frozen
from rpdask.kernels.kmeans.rows import LIMIT, add_rows
from rpdask.kernels.memory import padded, slices
from rpdask.nearest.scaling import Scaler, as_floats, squared_lengths

# A tile and its standard form stay in a core's cache.
TILE_VALUES = 2**20
# Whole panels of the GEMM, on any processor.
_ROW_STEP = 64
# Sparse rows that are narrower or fuller than this are quicker through the dense kernels.
_SPARSE_WIDTH, _SPARSE_DENSITY = 1024, 0.05
_SPARSE_ROWS = 8192


class DenseTile:
    def __init__(self, raw: np.ndarray, scaler: Scaler) -> None:
        self.raw = frozen(raw)
        self.standard, self.norms = scaler.float32(raw)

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


class SparseTile:
    def __init__(self, rows: Any, scaler: Scaler) -> None:
        self.raw, self.scaler = rows.astype(np.float64), scaler
        self.owners = np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))
        squares = np.bincount(self.owners, self.raw.data**2, rows.shape[0])
        valid = np.isfinite(squares) & ((squares > 0) | (not scaler.cosine))
        self.raw.data[~valid[self.owners]] = 0
        if scaler.cosine:
            self.raw.data /= np.sqrt(np.where(valid, squares, 1))[self.owners]
        norms = expanded_distances(self.raw, scaler.origin[:, None])[:, 0] * scaler.scale**2
        self.norms = np.where(valid, np.minimum(norms, LIMIT**2), np.nan).astype(np.float32)

    def sketch(self, basis: np.ndarray, which: np.ndarray | None = None) -> np.ndarray:
        rows, scaler = self.raw if which is None else self.raw[which], self.scaler
        if not len(basis):
            return scaler.standard(rows.toarray()).astype(np.float32)
        products = rows.astype(np.float32) @ basis.T - basis @ scaler.origin.astype(np.float32)
        return np.clip(products * scaler.scale, -LIMIT, LIMIT, order="C")

    def project(self, matrix: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(self.sketch(matrix).T)

    def add_to(self, sums: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        cells = labels[self.owners].astype(np.intp) * sums.shape[1] + self.raw.indices
        np.add.at(sums.reshape(-1), cells, self.raw.data * weights[self.owners])


Tile = DenseTile | SparseTile


def tiles(block: Any, scaler: Scaler) -> Iterator[tuple[slice, Tile]]:
    count, width = block.shape
    is_dense = isinstance(block, np.ndarray)
    if not is_dense and width > _SPARSE_WIDTH and block.nnz < _SPARSE_DENSITY * count * width:
        for part in slices(count, _SPARSE_ROWS):
            yield part, SparseTile(block[part], scaler)
        return
    pieces = max(1, round(count * max(width, 32) / TILE_VALUES))
    for part in slices(count, padded(max(1, -(-count // pieces)), _ROW_STEP)):
        rows = block[part] if is_dense else block[part].toarray()
        yield part, DenseTile(as_floats(rows, scaler.cosine), scaler)


def expanded_distances(rows: Any, columns: np.ndarray) -> np.ndarray:
    """Squared distances as |x|^2 - 2 x.c + |c|^2, which float64 can afford."""
    lengths = squared_lengths(rows) if isinstance(rows, np.ndarray) else (rows * rows).sum(axis=1)
    with np.errstate(invalid="ignore"):
        distances = rows @ columns
        distances *= -2
        distances += lengths[:, None]
        distances += squared_lengths(columns.T)
    return np.maximum(distances, 0, out=distances)
