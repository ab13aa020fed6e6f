"""A block, cut into pieces that fit the cache. Dense and sparse pieces answer the same calls."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from rpdask.kernels.distances import pairwise
from rpdask.kernels.jit import frozen
from rpdask.kernels.kmeans.rows import LIMIT
from rpdask.kernels.memory import padded, slices
from rpdask.nearest.scaling import Scaler, as_floats
from rpdask.nearest.sparse import (
    csr,
    dense,
    folded,
    is_wide_sparse,
    product,
    row_sums,
    sparse_norms,
)

# A tile and its standard form stay in the shared cache. Smaller ones hold the GIL for longer.
TILE_VALUES = 2**21
# Whole panels of the GEMM, on any processor.
_ROW_STEP = 64
# A narrower row still costs this many values, in its label, distance and codes.
_LEAST_WIDTH = 32
# A sparse tile has fixed costs in its width, so it takes many rows.
_SPARSE_ROWS = 2**15


class DenseTile:
    """`standard` is float32, in the scaler's coordinates. `norms` are its squared lengths, and
    NaN for an invalid row."""

    def __init__(self, raw: np.ndarray, scaler: Scaler) -> None:
        self.raw = frozen(raw)
        self.standard, self.norms = scaler.float32(raw)

    def sketch(self, basis: np.ndarray, which: np.ndarray | None = None) -> np.ndarray:
        """A row for each row, or for those numbered. An empty basis keeps every column."""
        if len(basis):
            rows = folded(self.standard, basis.shape[1])
            return np.ascontiguousarray(pairwise(basis, rows, False, which))
        return self.standard if which is None else self.standard[which]

    def project(self, matrix: np.ndarray, part: slice) -> np.ndarray:
        """A column for each row of `part`."""
        return pairwise(folded(self.standard[part], matrix.shape[1]), matrix, False)


class SparseTile:
    """The same in CSR, for a scaler whose origin is zero in all but a few columns."""

    def __init__(self, rows: Any, scaler: Scaler) -> None:
        self.raw, self._valid = valid_rows(rows, scaler.cosine)
        self._scaler = scaler

    @cached_property
    def standard(self) -> Any:
        rows, (count, width) = self.raw, self.raw.shape
        if self._scaler.origin.any():
            rows = rows - self._scaler.origins(count)
        limit = LIMIT / np.sqrt(width)
        values = np.clip(rows.data * self._scaler.scale, -limit, limit).astype(np.float32)
        return csr(values, rows.indices, rows.indptr, width)

    @cached_property
    def norms(self) -> np.ndarray:
        return np.where(self._valid, sparse_norms(self.standard), np.nan).astype(np.float32)

    def sketch(self, basis: np.ndarray, which: Any = None) -> Any:
        rows = self.standard if which is None else self.standard[which]
        return product(folded(rows, basis.shape[1]), basis.T) if len(basis) else rows

    def project(self, matrix: np.ndarray, part: slice) -> np.ndarray:
        return np.ascontiguousarray(self.sketch(matrix, part).T)


Tile = DenseTile | SparseTile


def tiles(block: Any, scaler: Scaler) -> Iterator[tuple[slice, Tile]]:
    count, width = block.shape
    pieces = max(1, round(count * max(width, _LEAST_WIDTH) / TILE_VALUES))
    step = _SPARSE_ROWS if is_wide_sparse(block) else padded(max(1, -(-count // pieces)), _ROW_STEP)
    for part in slices(count, step):
        yield part, tile_of(block[part], scaler)


def tile_of(rows: Any, scaler: Scaler) -> Tile:
    if is_wide_sparse(rows):
        return SparseTile(rows, scaler)
    return DenseTile(as_floats(dense(rows), scaler.cosine), scaler)


def valid_rows(rows: Any, cosine: bool) -> tuple[Any, np.ndarray]:
    """The rows as floats, at length 1 under cosine, and which of them are valid."""
    if isinstance(rows, np.ndarray):
        rows = as_floats(rows, cosine)
        return rows, np.isfinite(rows).all(axis=1)
    values, counts = rows.data.astype(np.float64), np.diff(rows.indptr)
    with np.errstate(all="ignore"):
        sums = row_sums(rows, np.abs(values))
        valid = np.isfinite(sums) & ((sums > 0) | (not cosine))
        if cosine:  # In two steps, since the squares could overflow.
            values /= np.repeat(sums, counts)
            values /= np.repeat(np.sqrt(row_sums(rows, values**2)), counts)
    if not valid.all():
        values[np.repeat(~valid, counts)] = 0
    return csr(values, rows.indices, rows.indptr, rows.shape[1]), valid
