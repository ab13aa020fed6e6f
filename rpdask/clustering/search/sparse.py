"""A partition of sparse rows at full width, which a search on their sketches leads up to."""

from typing import Any

import numpy as np

from rpdask.clustering.search.groups import Groups
from rpdask.kernels.kmeans.sparse import move_sparse_rows
from rpdask.nearest.sparse import kernel_arrays, sparse_norms, sums_by_label


class SparsePartition:
    """As `Partition`, for rounds alone. The rows are float32, and use most of their columns.

    A row is much of its own cluster's mean in its rarer columns, so Lloyd's rule would seldom
    move it. Hartigan's discounts that.
    """

    def __init__(self, rows: Any, weights: np.ndarray, labels: np.ndarray) -> None:
        self.points, self.weights = Groups.of_rows(rows, weights), weights
        self.numbers, labels = np.unique(labels, return_inverse=True)
        self.labels = labels.astype(np.int32)
        self.masses = np.bincount(self.labels, weights)
        self._arrays, self._norms = kernel_arrays(rows), sparse_norms(rows)
        sums = self._sums()
        self._lengths = sparse_norms(sums)
        self._table = sums.astype(np.float32).T.toarray(order="C")
        self.error = max(float(self._norms @ weights - self._lengths @ (1 / self.masses)), 0)
        whole = self._table.sum(axis=1, dtype=np.float64)
        self.variance = float(self._norms @ weights - whole @ whole / self.masses.sum())
        # Each as of its own turn in the last round.
        self.residuals = np.zeros(len(weights))

    def __len__(self) -> int:
        return len(self.masses)

    def improve(self, far: float = 0.0) -> float:
        """One round, in which every row looks at every cluster. Returns the error saved."""
        state = self.labels, self._table, self.masses, self._lengths, self.residuals
        saved = move_sparse_rows(self._arrays, self._norms, self.weights, *state)
        self.error = max(self.error - saved, 0)
        return saved

    @property
    def means(self) -> np.ndarray:
        sums = self._sums()
        sums.data /= np.repeat(self.masses, np.diff(sums.indptr))
        return sums.astype(np.float32).toarray()

    @property
    def errors(self) -> np.ndarray:
        return np.bincount(self.labels, self.residuals * self.weights)

    def _sums(self) -> Any:
        return sums_by_label(self.points.means, self.labels, self.weights, len(self))
