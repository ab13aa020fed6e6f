"""A stream's state is a bounded summary, whose groups each lie inside one numbered cluster."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np

from rpdask.clustering.columns.measuring import measure_graph
from rpdask.clustering.columns.scale import ColumnScale, divided, divisors_of
from rpdask.clustering.memory import cached
from rpdask.clustering.model import Model, Summary
from rpdask.clustering.passes.points import row_digests
from rpdask.clustering.passes.validity import nothing_to_cluster, refuse_invalid, tile_weights
from rpdask.clustering.search.clusters import inherited_numbers
from rpdask.clustering.search.groups import Groups
from rpdask.clustering.search.noise import inliers
from rpdask.clustering.search.partition import Partition
from rpdask.clustering.search.splits import subdivided
from rpdask.clustering.settings import Settings
from rpdask.clustering.sizes import UNSKETCHED_VALUES
from rpdask.clustering.summaries.sites import (
    LEAST_GROUPS,
    WIDE,
    Clustered,
    fine_groups,
    joined,
    summary_of,
    summary_size,
)
from rpdask.graphs.blocks import map_rows, shared, tree_reduce
from rpdask.graphs.executor import threads
from rpdask.graphs.run import compute
from rpdask.nearest.centres import Centres
from rpdask.nearest.scaling import as_floats
from rpdask.nearest.sparse import dense
from rpdask.nearest.tiles import valid_rows

# The state is condensed to a summary's size when it has grown so many times over, or is wide.
_SLACK = 4
# It is also condensed when most of its groups are lone rows, which are pooled about so many to one.
_POOLED_ROWS = 4
# A group that holds less than this share of the weight has been forgotten.
_FORGOTTEN = 1e-12


def state_of(model: Model) -> Summary:
    """Where a stream stood, or the clusters of a model that was no stream."""
    if (state := model.stream) is not None:
        if len(state.labels) or not len(state.means):
            return state
        # Format 1 did not store them.
        centres = Centres(model.centers)
        labels = [centres.nearest(tile)[0] for _, tile in centres.tiles(state.means)]
        return replace(state, labels=np.concatenate(labels))
    means, squares = model.scaled_centers.astype(np.float64), model.radii**2
    if model.settings.metric == "cosine":  # A mean of rows of length 1 is shorter than they are.
        lengths = 1 - squares / 2
        means, squares = means * lengths[:, None], 1 - lengths**2
    used = np.flatnonzero(model.masses > 0)
    groups = Groups(means, model.masses, model.masses * squares)[used]
    return summary_of(groups, model.scale, model.settings, labels=used)


def absorb(
    state: Summary | None,
    rows: da.Array,
    settings: Settings,
    *,
    weights: da.Array | None = None,
    half_life: float | None = None,
) -> Summary:
    """The state after one more batch. Older rows lose half their weight every `half_life` rows."""
    if half_life is not None and not half_life > 0:
        raise ValueError(f"half_life must be a number of rows above zero, not {half_life!r}")
    size = max(summary_size(settings, rows.shape[1]), LEAST_GROUPS)
    if rows.size > UNSKETCHED_VALUES:
        groups, scale, _ = fine_groups(cached(rows), settings, min(size, rows.shape[0]), weights)
    else:
        groups, scale = _rows_as_groups(rows, weights, settings)
    labels = np.full(len(groups), -1)
    if state is not None:
        kept = 0.5 ** (rows.shape[0] / half_life) if half_life else 1
        faded = state.scale and replace(state.scale, weight=state.scale.weight * kept)
        older = replace(state, masses=state.masses * kept, errors=state.errors * kept, scale=faded)
        groups, scale = joined([older, summary_of(groups, scale, settings)], settings)
        labels = np.append(state.labels, labels)
        is_remembered = groups.masses > _FORGOTTEN * groups.masses.sum() * bool(half_life)
        groups, labels = groups[is_remembered], labels[is_remembered]
    if not len(groups):
        raise nothing_to_cluster(0)

    made = Clustered(groups, settings)
    with threads():
        labels, is_clear = _numbers(made, labels[made.order])
        groups = groups[made.order]
        # The state is pickled and stored, so it must never be a copy of the rows.
        lone = int(np.count_nonzero(groups.errors == 0))
        is_full = len(groups) > (size if rows.shape[1] > WIDE else _SLACK * size)
        if is_full or 2 * lone > len(groups):
            size = min(size, len(groups) - lone + lone // _POOLED_ROWS)
            cells = subdivided(Partition(made.points, labels + 1), size, made.search.rng).labels
            groups, labels = groups.pooled(cells), labels[np.unique(cells, return_index=True)[1]]
    return summary_of(groups, scale, settings, half_life=half_life, labels=labels, clear_k=is_clear)


def _numbers(made: Clustered, earlier: np.ndarray) -> tuple[np.ndarray, bool]:
    """Each point's cluster, or -1 for noise; and whether k is clear. New points come as -1."""
    points, settings, is_clear = made.points, made.settings, True
    before = Partition(points[earlier >= 0], earlier[earlier >= 0]) if earlier.max() >= 0 else None
    if before is None or settings.outliers or settings.n_clusters == "auto":
        made.find()
        partition, is_clear = made.solution.partition, made.solution.clear
    else:
        start = Partition.around(before.means, points)
        partition = made.search.adjust(start, settings.n_clusters, swap=True)
    labels = partition.labels
    if settings.outliers:
        labels, is_inlier = inliers(points, partition, of_groups=True)
        labels[~is_inlier] = -1
    if before is None:
        return labels.astype(np.int64), is_clear
    used = np.unique(earlier[earlier >= 0])
    numbers = np.append(used, np.setdiff1d(np.arange(len(partition)), used))
    numbers = numbers[inherited_numbers(partition.means, before.means)]
    return np.where(labels < 0, -1, numbers[labels]), is_clear


def _rows_as_groups(
    rows: da.Array, weights: da.Array | None, settings: Settings
) -> tuple[Groups, ColumnScale | None]:
    measuring = settings.scale and measure_graph(rows, weights, settings.scale)
    block, given, measured = compute("read", rows, weights, measuring, rows=rows.shape[0])
    scale = measured.item() if settings.scale else None
    block, cosine = divided(block, divisors_of(scale)), settings.metric == "cosine"
    block, valid = valid_rows(dense(block), cosine)
    refuse_invalid(np.flatnonzero(~valid), settings)
    masses = tile_weights(0, slice(0, len(block)), given, np.where(valid, 0, np.nan))
    return Groups.of_rows(block, masses)[masses > 0], scale


def seen_rows(rows: da.Array, earlier: Sequence[str]) -> tuple[int, str, str | None]:
    """How many of the first rows were an earlier input, the digest of this input, and of that.

    A digest holds a count and a sum over rows, so neither their order nor their chunks change it.
    """
    counts = [int(digest.partition(":")[0]) for digest in earlier]
    ends = np.unique(np.minimum([len(rows), *counts], len(rows)))
    parts = map_rows("rpdask-digest", _sums_before, rows, shared(ends, "rpdask-rows"))
    (sums,) = compute("digest", tree_reduce("rpdask-digest", parts, sum), rows=len(rows))
    totals = zip(ends.tolist(), sums.item(), strict=True)
    digests = {end: f"{end}:{total:016x}" for end, total in totals}
    seen = max((end for end, digest in digests.items() if digest in earlier), default=0)
    return seen, digests[len(rows)], digests.get(seen)


def _sums_before(start: int, block: Any, ends: np.ndarray) -> np.ndarray:
    if not isinstance(block, np.ndarray):  # A row is the sum of the digests of its entries.
        entries = _running_sums(np.column_stack([block.indices, block.data]))
        block = np.diff(entries[block.indptr]).view(np.uint32).reshape(-1, 2)
    return _running_sums(block)[np.clip(ends - start, 0, len(block))]


def _running_sums(rows: np.ndarray) -> np.ndarray:
    return np.cumsum(np.append(np.uint64(0), row_digests(as_floats(rows, False))))
