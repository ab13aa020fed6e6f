"""Centres judged where there are too many to meet every row: by error, and as an index."""

import faiss
import numpy as np
from faiss.contrib.ivf_tools import add_preassigned

from benchmarks.quality import errors

_CHECKED_ROWS, _QUERIES = 20_000, 2000
_NEIGHBOURS, _RECALL = 10, 0.9
# Squared distances this close are a tie, which float32 may break either way.
_TIE = 1 + 1e-4


class Judge:
    """Of float32 rows. Every tool is judged on the same checked rows and queries."""

    def __init__(self, rows: np.ndarray) -> None:
        order = np.random.default_rng(0).permutation(len(rows))
        self.rows, self._checked = rows, order[:_CHECKED_ROWS]
        self._queries = rows[order[:_QUERIES]]
        # Each query is a row, so its first neighbour is itself, and does not count.
        self._neighbours = faiss.knn(self._queries, rows, _NEIGHBOURS + 1)[1]
        self._reach = self._squares(self._neighbours).max(axis=1, keepdims=True) * _TIE

    def error(self, centers: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
        """The MSE to the nearest centre, and the share of rows whose label is the nearest.

        The labels' error over all rows, less what a full search saves on the checked ones.
        """
        some, wide = self.rows[self._checked], centers.astype(np.float64)
        given = errors(self.rows, wide, labels)
        own = given[self._checked]
        least = np.minimum(own, errors(some, wide, _nearest(some, centers)))
        return given.mean() - (own - least).mean(), np.mean(own <= least * _TIE)

    def rows_scanned(self, centers: np.ndarray, labels: np.ndarray) -> float:
        """By a query of a faiss IVF index on these centres, at a recall@10 of 0.9."""
        index = faiss.index_factory(centers.shape[1], f"IVF{len(centers)},Flat")
        index.quantizer.add(centers)
        index.is_trained = True
        # The rows that are sought go to their nearest centre's list, whatever their label.
        lists, sought = labels.astype(np.int64), np.unique(self._neighbours)
        lists[sought] = _nearest(self.rows[sought], centers)
        add_preassigned(index, self.rows, lists)
        recalls, scanned, stats = [0.0], [0.0], faiss.cvar.indexIVF_stats
        while recalls[-1] < _RECALL:
            stats.reset()
            found = index.search(self._queries, _NEIGHBOURS + 1)[1]
            hits = ((self._squares(found) <= self._reach) & (found >= 0)).sum(axis=1)
            recalls.append((hits.mean() - 1) / _NEIGHBOURS)
            scanned.append(stats.ndis / len(found))
            index.nprobe += max(1, index.nprobe // 3)
        return float(np.interp(_RECALL, recalls, scanned))

    def _squares(self, found: np.ndarray) -> np.ndarray:
        return np.square(self.rows[found] - self._queries[:, None]).sum(axis=2)


def _nearest(rows: np.ndarray, centers: np.ndarray) -> np.ndarray:
    return faiss.knn(rows, centers, 1)[1][:, 0]
