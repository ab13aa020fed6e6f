"""What the rows of each cluster weigh, and their mean in each named column."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import dask.array as da
import numpy as np
from scipy import sparse

from rpdask.clustering.model import Model
from rpdask.graphs.blocks import map_rows, tree_reduce
from rpdask.io.dataset import Dataset
from rpdask.results.texts import cluster_texts

if TYPE_CHECKING:
    from rpdask.clustering.passes.labels import Assignment

# Every block holds a table of clusters by columns. Past this size the report uses the centres.
MOST_MEANS = 2**21
# A column's deviation only sets the scale of a colour, so this many values of a block will do.
_SAMPLED_VALUES = 2**17


@dataclass(frozen=True)
class Profile:
    cluster_weights: np.ndarray | None = field(default=None, metadata={"dimensions": ("cluster",)})
    # In the input's units, also under cosine. NaN for a cluster without rows.
    column_means: np.ndarray | None = field(
        default=None, metadata={"dimensions": ("cluster", "feature")}
    )
    # The standard deviation of each column within clusters.
    column_spreads: np.ndarray | None = field(default=None, metadata={"dimensions": ("feature",)})


class _Sums(NamedTuple):
    weights: Any
    columns: Any = 0
    # Of the sampled rows: squares about the means of their clusters, and degrees of freedom.
    squares: Any = 0
    freedom: float = 0


def descriptions(dataset: Dataset, assignment: "Assignment", model: Model) -> list[da.Array]:
    """Lazy 0-d arrays of the records that say what each cluster holds, as far as the input can."""
    lazy = [
        _profile(dataset, assignment.labels, len(model.centers)),
        cluster_texts(dataset, assignment.labels, assignment.distances, model.masses),
    ]
    return [record for record in lazy if record is not None]


def _profile(dataset: Dataset, labels: da.Array, k: int) -> da.Array | None:
    width = dataset.rows.shape[1]
    # A column of vectors has one name for many features.
    has_means = len(dataset.columns or ()) == width and k * width <= MOST_MEANS
    if not has_means and dataset.weights is None:
        return None
    rows = dataset.rows if has_means else None
    partials = map_rows("rpdask-profile", _of_block, labels[:, None], dataset.weights, rows, k)
    return tree_reduce("rpdask-profile", partials, _merged, _finished, dataset.weights is not None)


def _of_block(start: int, labels: np.ndarray, weights: Any, block: Any, k: int) -> _Sums:
    members = np.flatnonzero(labels[:, 0] >= 0)
    clusters = labels[members, 0]
    weights = np.ones(len(members)) if weights is None else weights[members].astype(np.float64)
    totals = np.bincount(clusters, weights, k)
    if block is None:
        return _Sums(totals)
    sums = _dense(sparse.coo_array((weights, (clusters, members)), (k, len(labels))) @ block)
    counts = np.bincount(clusters[weights > 0], minlength=k)[clusters]
    usable = np.flatnonzero((counts > 1) & (weights > 0))
    taken = usable[:: 1 + len(usable) * block.shape[1] // _SAMPLED_VALUES]
    residuals = (
        _dense(block[members[taken]]) - sums[clusters[taken]] / totals[clusters[taken], None]
    )
    freedom = weights[taken] @ (1 - 1 / counts[taken])
    return _Sums(totals, sums, weights[taken] @ np.square(residuals), freedom)


def _dense(block: Any) -> np.ndarray:
    return block.toarray() if sparse.issparse(block) else block


def _merged(partials: list[_Sums]) -> _Sums:
    return _Sums(*map(sum, zip(*partials, strict=True)))


def _finished(sums: _Sums, weighted: bool) -> Profile:
    weights = sums.weights if weighted else None
    if not np.ndim(sums.columns):
        return Profile(weights)
    means = sums.columns / np.where(sums.weights > 0, sums.weights, np.nan)[:, None]
    return Profile(weights, means, np.sqrt(sums.squares / (sums.freedom or 1)))
