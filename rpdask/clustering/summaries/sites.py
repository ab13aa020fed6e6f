"""Clustering by way of summaries: from separate sites, or from a stream of batches."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np

from rpdask.clustering.fit import checked_init, run_passes
from rpdask.clustering.model import Model, Summary
from rpdask.clustering.search.clusters import find_clusters, improve_clusters
from rpdask.clustering.search.groups import Groups
from rpdask.clustering.search.noise import outlier_limit
from rpdask.clustering.search.swaps import Search
from rpdask.clustering.settings import Settings
from rpdask.clustering.sizes import seed_count
from rpdask.graphs.executor import threads
from rpdask.nearest.neighbours import nearest_neighbours
from rpdask.nearest.scaling import Scaler

GROUPS_PER_CLUSTER = 8


def summarize(
    rows: da.Array,
    settings: Settings,
    *,
    min_rows: int = 10,
    weights: da.Array | None = None,
) -> Summary:
    """A fit with several groups for each cluster, none of them of fewer than `min_rows` rows."""
    if min_rows < 2:
        raise ValueError(
            f"min_rows must be at least 2, or a row would be published; not {min_rows}"
        )
    count = min(summary_size(settings), max(rows.shape[0] // min_rows, 1))
    groups, squared_weights = fine_groups(rows, settings, count, weights)
    while (small := groups.masses**2 < min_rows * squared_weights * (1 - 1e-9)).any():
        if len(groups) == 1:
            raise ValueError(f"a summary needs min_rows={min_rows} valid rows of similar weight")
        labels = _joined_to_neighbours(groups, small)
        groups, squared_weights = groups.pooled(labels), np.bincount(labels, squared_weights)
    return Summary(groups.means, groups.masses, groups.errors, settings.metric, min_rows)


def summary_size(settings: Settings) -> int:
    return 2048 if settings.n_clusters == "auto" else GROUPS_PER_CLUSTER * settings.n_clusters


def fine_groups(
    rows: da.Array, settings: Settings, count: int, weights: da.Array | None
) -> tuple[Groups, np.ndarray]:
    """About `count` groups that hold every valid row, and the sums of their squared weights."""
    fine = replace(settings, n_clusters=count, outliers=False)
    clusters = run_passes(rows, (fine,), weights, None)[2][0]
    used = clusters.masses > 0
    return clusters[used], clusters.squared_weights[used]


def _joined_to_neighbours(groups: Groups, small: np.ndarray) -> np.ndarray:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    means = Scaler.around(groups.means).standard(groups.means)
    links = nearest_neighbours(means, 2)[small].T
    graph = coo_array((np.ones(small.sum()), tuple(links)), shape=(len(groups), len(groups)))
    return connected_components(graph, directed=False)[1]


def merge(
    summaries: Sequence[Summary], settings: Settings, init: Any = None, **facts: Any
) -> Model:
    """One model from the groups of all the summaries."""
    if len(widths := {summary.means.shape[1] for summary in summaries}) != 1:
        raise ValueError(f"summaries must have one number of columns, not {sorted(widths)}")
    if other := {summary.metric for summary in summaries} - {settings.metric}:
        raise ValueError(f"a summary was made with metric {other.pop()!r}, not {settings.metric!r}")
    named = [summary.columns for summary in summaries if summary.columns]
    if any(columns != named[0] for columns in named):
        raise ValueError("the summaries have different columns, or the same in another order")
    groups = Groups.stack(summaries)
    scaler = Scaler.around(groups.means)
    order = np.random.default_rng([settings.seed, 4]).permutation(len(groups))
    points = groups[order].as_points(scaler)
    with threads():
        search = Search(settings.seed, settings.max_iter)
        if init is None:
            seeds = points.means[: seed_count(settings)]
            solution = find_clusters(points, seeds, settings, search)
        else:
            init = checked_init(init, widths.pop(), settings, [settings.n_clusters])
            solution = improve_clusters(points, scaler.standard(init), search)
        partition = solution.partition
        clusters = partition.groups
        limit = outlier_limit(partition)
    clusters = Groups(
        scaler.origin + clusters.means / scaler.scale,
        clusters.masses,
        clusters.errors / scaler.scale**2,
    )
    if init is not None:
        clusters = clusters.placed(solution.numbers, init)
    return Model.of(
        settings,
        clusters,
        np.float64,
        outlier_limit=limit,
        rounds=search.rounds,
        round_errors=np.array(search.errors) / scaler.scale**2,
        error_curve=solution.curve / scaler.scale**2,
        clear_k=solution.clear,
        columns=named[0] if named else None,
        **facts,
    )
