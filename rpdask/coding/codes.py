"""The codes of some rows, with the proof of how good each is."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from rpdask.graphs.executor import each

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


class Codes(NamedTuple):
    """CSR arrays, kept bare because a SciPy matrix costs more to make than one code to solve."""

    values: np.ndarray
    indices: np.ndarray
    starts: np.ndarray
    # NaN for a row that was skipped.
    objectives: np.ndarray
    # Duality gaps as shares of the objectives.
    gaps: np.ndarray

    @classmethod
    def skipped(cls, rows: int) -> Codes:
        empty = np.empty(0), np.empty(0, np.int32), np.zeros(rows + 1, np.int64)
        return cls(*empty, np.full(rows, np.nan), np.zeros(rows))

    @classmethod
    def stack(cls, parts: Sequence[Codes]) -> Codes:
        if len(parts) == 1:
            return parts[0]
        values, indices, _, objectives, gaps = zip(*parts, strict=True)
        before = np.cumsum([0, *map(len, values[:-1])])
        starts = [[0], *(part.starts[1:] + at for part, at in zip(parts, before, strict=True))]
        return cls(*each(np.concatenate, (values, indices, starts, objectives, gaps)))

    def matrix(self, n_atoms: int) -> Any:
        shape = len(self.gaps), n_atoms
        # Given wide starts, SciPy would search the indices to learn whether they can be narrow.
        starts = self.starts.astype(np.int32) if len(self.values) < 2**31 else self.starts
        return sparse.csr_matrix((self.values, self.indices, starts), shape)

    def array(self, n_atoms: int) -> np.ndarray:
        """Dense, with NaN in the rows that were skipped."""
        codes = self.matrix(n_atoms).toarray()
        codes[np.isnan(self.objectives)] = np.nan
        return codes

    def missed(self, tol: float) -> np.ndarray:
        return np.flatnonzero(~(self.gaps <= tol))

    def replacing(self, rows: np.ndarray, better: Codes, n_atoms: int) -> Codes:
        if len(rows) == len(self.gaps):
            return better
        order = np.arange(len(self.gaps))
        order[rows] = len(order) + np.arange(len(rows))
        both = Codes.stack([self, better])
        kept = both.matrix(n_atoms)[order]
        return Codes(kept.data, kept.indices, kept.indptr, both.objectives[order], both.gaps[order])


def code_dtype(signal_dtype: Any) -> np.dtype:
    narrow = signal_dtype.kind == "f" and signal_dtype.itemsize <= 4
    return _FLOAT32 if narrow else _FLOAT64
