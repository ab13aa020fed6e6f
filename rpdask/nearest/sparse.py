"""Wide sparse rows, at a cost in their non-zeros and never in their width."""

from functools import cached_property
from typing import Any

import numpy as np

from rpdask.graphs.executor import over
from rpdask.kernels.jit import frozen
from rpdask.kernels.kmeans.sparse import multiply
from rpdask.kernels.memory import slices

# Narrower sparse rows are quicker through the dense kernels.
_DENSE_WIDTH = 1024
# Distances held at a time.
_DISTANCES = 2**19
# A non-zero reads a table that is far from the core, at this cost in multiply-adds of a GEMM.
_TABLE_COST = 8


def is_wide_sparse(block: Any, width: int | None = None) -> bool:
    return hasattr(block, "indptr") and (width or block.shape[1]) > _DENSE_WIDTH


def csr(values: np.ndarray, columns: np.ndarray, pointers: np.ndarray, width: int) -> Any:
    from scipy.sparse import csr_array

    return csr_array((values, columns, pointers), shape=(len(pointers) - 1, width))


def stacked(parts: list[Any]) -> Any:
    """Dense or sparse rows, end to end."""
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    from scipy.sparse import vstack

    return vstack(parts, "csr")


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


def on_columns(rows: Any, columns: np.ndarray) -> Any:
    """The rows on these sorted columns, and one last column for all the others."""
    places = np.full(rows.shape[1], len(columns), np.int32)
    places[columns] = np.arange(len(columns))
    return csr(rows.data, places[rows.indices], rows.indptr, len(columns) + 1)


def sums_by_label(rows: Any, labels: np.ndarray, weights: np.ndarray, count: int) -> Any:
    """The weighted float64 sum of the rows with each label, still sparse."""
    members = csr(weights.astype(np.float64), labels, np.arange(len(labels) + 1), count)
    return members.T.tocsr() @ rows


def sparse_directions(
    rows: Any, weights: np.ndarray, count: int, rng: np.random.Generator, steps: int
) -> np.ndarray:
    """As `principal_directions`, for float32 rows that centring would fill in."""
    norms = sparse_norms(rows)
    # Huge rows are pulled in, or they would own every direction.
    usual = np.quantile(norms, 0.99) or 1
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


class SparseCentres:
    """Centres for sparse rows. With `columns`, they are given on those alone and zero elsewhere."""

    def __init__(self, centres: np.ndarray, columns: np.ndarray | None = None) -> None:
        self._centres, self._given_columns = centres, columns

    def distances(self, rows: Any) -> np.ndarray:
        """Squared, to every centre, in the rows' type."""
        return self._distances(on_columns(rows, self._form[0]), sparse_norms(rows))

    def nearest(self, rows: Any) -> tuple[np.ndarray, np.ndarray]:
        """Labels and squared distances."""
        norms, rows = sparse_norms(rows), on_columns(rows, self._form[0])
        labels, squares = np.empty(len(norms), np.int32), np.empty(len(norms))
        for part in slices(len(norms), max(1, _DISTANCES // len(self._centres))):
            distances = self._distances(rows[part], norms[part])
            labels[part], squares[part] = distances.argmin(axis=1), distances.min(axis=1)
        return labels, squares

    def _distances(self, rows: Any, norms: np.ndarray) -> np.ndarray:
        _, table, lengths = self._form
        distances = product(rows, table)
        distances *= -2
        distances += lengths
        distances += norms[:, None]
        return np.maximum(distances, 0, out=distances)

    @cached_property
    def _form(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The columns in use, the centres' table on them, and the centres' squared lengths."""
        centres, given = self._centres, self._given_columns
        used = np.flatnonzero(centres.any(axis=0))
        table = np.zeros((len(used) + 1, len(centres)), centres.dtype)
        for part in slices(len(used), max(1, _DISTANCES // len(centres))):
            table[part] = centres[:, used[part]].T
        lengths = np.einsum("ij,ij->j", table, table, dtype=np.float64)
        return used if given is None else given[used], table, lengths
