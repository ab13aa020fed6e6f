"""Wide sparse rows, at a cost in their non-zeros and never in their width."""

from collections.abc import Iterator
from typing import Any

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from scipy.sparse import csr_array, issparse, vstack

from rpdask.graphs.executor import over
from rpdask.kernels.jit import frozen
from rpdask.kernels.kmeans.sparse import multiply
from rpdask.kernels.memory import slices

# Narrower sparse rows are quicker through the dense kernels.
_DENSE_WIDTH = 1024
# Distances held at a time, so that they stay in the cache.
_DISTANCES = 2**16
# |x|^2 - 2 x.c + |c|^2 loses the other columns beside one that dwarfs them, such as a date. So up
# to this many columns are subtracted directly, if they reach this multiple of the next greatest.
_DIRECT_COLUMNS, _DWARFING = 16, 100
# A non-zero reads a table that is far from the core, at this cost in multiply-adds of a GEMM.
_TABLE_COST = 8
# Rows longer than this share of all are pulled in, or they would own every direction.
USUAL_ROWS = 0.99


def is_wide_sparse(rows: Any) -> bool:
    """Of a block, or of a Dask array's blocks."""
    block = meta_from_array(rows) if isinstance(rows, da.Array) else rows
    return hasattr(block, "indptr") and rows.shape[1] > _DENSE_WIDTH


def csr(values: np.ndarray, columns: np.ndarray, pointers: np.ndarray, width: int) -> Any:
    return csr_array((values, columns, pointers), shape=(len(pointers) - 1, width))


def dense(rows: Any) -> np.ndarray:
    return rows.toarray() if issparse(rows) else rows


def stacked(parts: list[Any]) -> Any:
    """Dense or sparse rows, end to end."""
    return vstack(parts, "csr") if issparse(parts[0]) else np.concatenate(parts)


def kernel_arrays(rows: Any) -> tuple[np.ndarray, ...]:
    pointers, columns = rows.indptr.astype(np.int64), rows.indices.astype(np.int32, copy=False)
    return frozen(pointers), frozen(columns), frozen(rows.data)


def row_sums(rows: Any, values: np.ndarray) -> np.ndarray:
    """The sum over each row of `values`, one for each non-zero."""
    sums, filled = np.zeros(rows.shape[0]), np.diff(rows.indptr) > 0
    sums[filled] = np.add.reduceat(values, rows.indptr[:-1][filled], dtype=np.float64)
    return sums


def sparse_norms(rows: Any) -> np.ndarray:
    return row_sums(rows, np.square(rows.data, dtype=np.float64))


def product(rows: Any, table: np.ndarray) -> np.ndarray:
    """rows @ table, in the rows' type."""
    pointers, *entries = kernel_arrays(rows)
    table, out = frozen(table), np.empty((rows.shape[0], table.shape[1]), rows.dtype)

    def fill(part: slice) -> None:
        multiply((pointers[part.start : part.stop + 1], *entries), table, out[part])

    over(len(out), _TABLE_COST * rows.nnz * table.shape[1], fill)
    return out


def folded(rows: Any, width: int) -> Any:
    """The rows in fewer columns, each the sum of those with its remainder: feature hashing."""
    if rows.shape[1] <= width:
        return rows
    if isinstance(rows, np.ndarray):
        whole = np.pad(rows, ((0, 0), (0, -rows.shape[1] % width)))
        return whole.reshape(len(rows), -1, width).sum(axis=1)
    return csr(rows.data, rows.indices % width, rows.indptr, width)


def used_columns(rows: Any) -> np.ndarray:
    is_used = np.zeros(rows.shape[1], bool)
    is_used[rows.indices] = True
    return np.flatnonzero(is_used)


def sums_by_label(rows: Any, labels: np.ndarray, weights: np.ndarray, count: int) -> Any:
    """The weighted float64 sum of the rows with each label, still sparse."""
    members = csr(weights.astype(np.float64), labels, np.arange(len(labels) + 1), count)
    return members.T.tocsr() @ rows


def sparse_directions(
    rows: Any, weights: np.ndarray, count: int, rng: np.random.Generator, steps: int
) -> np.ndarray:
    """As `principal_directions`, for float32 rows that centring would fill in."""
    norms = sparse_norms(rows)
    usual = np.quantile(norms, USUAL_ROWS) or 1
    shares = (weights / weights.sum() * usual / np.maximum(norms, usual)).astype(np.float32)
    columns, total = rows.T.tocsr(), shares.sum()
    sketches = rng.standard_normal((len(shares), count), np.float32)
    for step in range(steps + 1):
        sketches -= shares @ sketches / total
        basis = _orthonormal(product(columns, sketches * shares[:, None]))
        if step < steps:
            sketches = product(rows, basis)
    return basis.T


def _orthonormal(vectors: np.ndarray) -> np.ndarray:
    """Strongest first. By the Gram matrix, since QR is slow on tall columns; lost ones are zero."""
    vectors /= np.abs(vectors).max() or 1
    squares, rotation = np.linalg.eigh((vectors.T @ vectors).astype(np.float64))
    is_sound = squares > np.finfo(np.float32).eps * squares[-1]
    factors = np.where(is_sound, squares, np.inf) ** -0.5
    return vectors @ (rotation * factors)[:, ::-1].astype(np.float32)


def on_used_columns(centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Dense centres less the columns in which all are zero, and the columns that are left."""
    is_used: Any = centres.any(axis=0)
    is_used[0] = True  # So that some column is left.
    return centres[:, is_used], np.flatnonzero(is_used)


class SparseCentres:
    """The form of `Centres` for sparse rows. They are given on `columns`, and zero elsewhere."""

    def __init__(self, centres: np.ndarray, columns: np.ndarray) -> None:
        self._table, self._columns = np.ascontiguousarray(centres.T), columns
        peaks = np.maximum(self._table.max(axis=1), -self._table.min(axis=1))
        usual = np.sort(np.append(peaks, np.zeros(_DIRECT_COLUMNS)))[-_DIRECT_COLUMNS - 1]
        self._is_direct = peaks > _DWARFING * usual
        terms = self._table, self._table, ~self._is_direct
        self._lengths = np.einsum("ij,ij,i->j", *terms, dtype=np.float64)

    def distances(self, rows: Any) -> Iterator[tuple[slice, np.ndarray]]:
        """Squared, to every centre, in the rows' type, for a few rows at a time."""
        places, is_direct = np.full(rows.shape[1], -1, np.int32), self._is_direct
        places[self._columns] = np.arange(len(self._columns))
        places, direct = places[rows.indices], rows[:, self._columns[is_direct]].toarray()
        values = np.where(np.append(is_direct, False)[places], 0, rows.data)
        norms = row_sums(rows, np.square(values, dtype=np.float64))
        pointers = rows.indptr.astype(np.int64)
        entries = frozen(np.maximum(places, 0)), frozen(np.where(places < 0, 0, -2 * values))
        for part in slices(len(norms), max(1, _DISTANCES // len(self._lengths))):
            squares = np.empty((part.stop - part.start, len(self._lengths)), rows.dtype)
            multiply((frozen(pointers[part.start :]), *entries), frozen(self._table), squares)
            squares += self._lengths
            squares += norms[part, None]
            for ours, theirs in zip(direct[part].T, self._table[is_direct], strict=True):
                squares += np.subtract.outer(ours, theirs) ** 2
            yield part, np.maximum(squares, 0, out=squares)

    def nearest(self, rows: Any) -> tuple[np.ndarray, np.ndarray]:
        labels, least = np.empty(rows.shape[0], np.int32), np.empty(rows.shape[0])
        for part, squares in self.distances(rows):
            labels[part] = squares.argmin(axis=1)
            least[part] = squares[np.arange(len(squares)), labels[part]]
        return labels, least
