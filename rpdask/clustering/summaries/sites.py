"""Separate sites: each boils its rows down to groups, and the groups of all are clustered."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np

from rpdask.clustering.columns.reads import ScaledReads, scaled_centres
from rpdask.clustering.columns.scale import ColumnScale
from rpdask.clustering.fit import checked_init, widened
from rpdask.clustering.model import Model, Summary
from rpdask.clustering.search.clusters import Solution, find_clusters, improve_clusters
from rpdask.clustering.search.groups import Groups, components
from rpdask.clustering.search.noise import outlier_limit
from rpdask.clustering.search.partition import Partition
from rpdask.clustering.search.swaps import Search
from rpdask.clustering.settings import Draw, Settings
from rpdask.graphs.executor import threads
from rpdask.nearest.neighbours import nearest_neighbours
from rpdask.nearest.scaling import Scaler, power_of_two_near

# Enough groups that few of them straddle a border between the final clusters.
_GROUPS_PER_CLUSTER = 8
# With k unknown: the most clusters that `choose_k` tries.
_GROUPS_FOR_AUTO = 2048
# Groups are dense, so past this width they are fewer: this many values in all, unless k needs more.
WIDE, _WIDE_VALUES = 2**14, 2**24
LEAST_GROUPS = 64
# Joining small groups is worth a warning if it adds this share to the error of k clusters.
_COSTLY = 0.1
# Of a column's variance. Rounding, or quartiles in place of moments, can leave less than none.
_LEAST_WITHIN = 1e-6


def summarize(
    rows: da.Array, settings: Settings, *, min_rows: int = 10, weights: da.Array | None = None
) -> Summary:
    """A fit with several groups for each cluster, none of them of fewer than `min_rows` rows."""
    if min_rows < 1:
        raise ValueError(f"min_rows must be at least 1, not {min_rows}")
    count = min(summary_size(settings, rows.shape[1]), max(rows.shape[0] // min_rows, 1))
    fine, scale, sizes = fine_groups(rows, settings, count, weights)
    groups, unit = fine, power_of_two_near(fine.masses.max())
    squares = (fine.masses / unit) ** 2 / sizes
    while (small := (groups.masses / unit) ** 2 < min_rows * squares * (1 - 1e-9)).any():
        if len(groups) == 1:
            raise ValueError(f"a summary needs min_rows={min_rows} valid rows of similar weight")
        links = nearest_neighbours(Scaler.around(groups.means).standard(groups.means), 2)[small]
        labels = components(links[:, 0], links[:, 1], len(groups))
        groups, squares = groups.pooled(labels), np.bincount(labels, squares)
    if groups is not fine:
        _warn_if_costly(fine, groups, settings, min_rows)
    return summary_of(groups, scale, settings, min_rows=min_rows)


def summary_of(
    groups: Groups, scale: ColumnScale | None, settings: Settings, **facts: Any
) -> Summary:
    """From groups in the units of `scale`."""
    means = groups.means * scale.divisors if scale else groups.means.astype(np.float64, copy=False)
    return Summary(means, groups.masses, groups.errors, settings.metric, scale=scale, **facts)


def joined(summaries: Sequence[Summary], settings: Settings) -> tuple[Groups, ColumnScale | None]:
    """The groups of all the summaries, in the units of the scale of all their rows."""
    for summary in summaries:
        for name, made in summary.geometry.items():
            if made != (asked := getattr(settings, name)):
                what = "the stream began" if len(summary.labels) else "a summary was made"
                raise ValueError(f"{what} with {name} {made!r}, not {asked!r}")
    if not (scales := [summary.scale for summary in summaries if summary.scale]):
        return Groups.stack(summaries), None
    scale = ColumnScale.pooled(scales)
    parts = [_rescaled(*pair, scale) for pair in zip(summaries, scales, strict=True)]
    return Groups.stack(parts), scale


def _rescaled(summary: Summary, old: ColumnScale, new: ColumnScale) -> Groups:
    ratios, masses = old.divisors / new.divisors, summary.masses
    own = summary.means / old.divisors
    if summary.metric == "cosine":  # A mean's length tells its group's spread, which stays.
        lengths = np.linalg.norm(means := own * ratios, axis=1)
        means *= (np.linalg.norm(own, axis=1) / np.where(lengths > 0, lengths, 1))[:, None]
        return Groups(means, masses, summary.errors)
    # Errors are not kept by column. Each column's part is the variance that the means leave.
    between = masses @ np.square(own - old.middles / old.divisors) / (masses.sum() or 1)
    within = np.maximum(1 - between, _LEAST_WITHIN) * (old.deviations > 0)
    return Groups(own * ratios, masses, summary.errors * (within @ ratios**2 / (within.sum() or 1)))


def summary_size(settings: Settings, width: int) -> int:
    k = settings.n_clusters
    size = _GROUPS_FOR_AUTO if k == "auto" else _GROUPS_PER_CLUSTER * k
    if width <= WIDE:
        return size
    return min(size, max(_WIDE_VALUES // width, LEAST_GROUPS if k == "auto" else k))


def fine_groups(
    rows: da.Array, settings: Settings, count: int, weights: da.Array | None
) -> tuple[Groups, ColumnScale | None, np.ndarray]:
    """About `count` groups that hold every valid row, their scale, and the rows each is worth."""
    plain = replace(settings, n_clusters=count, outliers=False, rare=False)
    reads = ScaledReads(rows, weights, (plain,))
    clusters, unit = reads.fit(thorough=False)[0].clusters, reads.plan.unit_weight
    used = clusters[clusters.masses > 0]
    means = widened(used.means, clusters.columns, reads.plan.sizes.d)
    sizes = used.masses**2 / clusters.squared_weights[clusters.masses > 0]
    return Groups(means, used.masses * unit, used.errors * unit), reads.scale, sizes


def _warn_if_costly(fine: Groups, joined: Groups, settings: Settings, min_rows: int) -> None:
    if joined.errors.sum() <= (1 + _COSTLY) * fine.errors.sum():
        return
    plain = replace(settings, n_clusters=settings.nominal_k, outliers=False)
    before, after = (Clustered(each, plain).find().errors.sum() for each in (fine, joined))
    if after > (1 + _COSTLY) * before:
        warnings.warn(
            f"min_rows={min_rows} pools far rows with others, which causes "
            f"{1 - before / after:.0%} of this site's error; min_rows=1 would keep them apart",
            stacklevel=2,
        )


class Clustered:
    """Groups as shuffled points for a search, with weights near 1."""

    def __init__(self, groups: Groups, settings: Settings) -> None:
        self._width = groups.means.shape[1]
        self._columns: Any = slice(None)
        if self._width > WIDE:  # The means of sparse rows leave most columns at zero.
            self._columns = np.union1d(np.flatnonzero(groups.means.any(axis=0)), [0])
            groups = replace(groups, means=np.take(groups.means, self._columns, axis=1))
        self.settings, self.scaler = settings, Scaler.around(groups.means)
        self.scaler.require_squares()
        self.order = np.random.default_rng([settings.seed, Draw.GROUPS]).permutation(len(groups))
        self._unit = power_of_two_near(float(np.median(groups.masses)))
        scaled = Groups(groups.means, groups.masses / self._unit, groups.errors / self._unit)
        self.points = scaled[self.order].as_points(self.scaler)
        self.search = Search(settings.seed, settings.max_iter)

    def find(self, init: np.ndarray | None = None) -> Groups:
        """The clusters, in the order of their numbers. Also sets `solution`."""
        settings, points = self.settings, self.points
        with threads():
            if init is None:
                return self.adopt(find_clusters(points, points.means, settings, self.search))
            k = len(init) if settings.n_clusters == "auto" else settings.n_clusters
            centres = self.scaler.float32(init[:, self._columns])[0]
            clusters = self.adopt(improve_clusters(points, centres, k, self.search))
        numbers = self.solution.numbers
        added = max(numbers.max() + 1 - len(init), 0)
        return clusters.placed(numbers, np.pad(init, ((0, added), (0, 0))))

    def adopt(self, solution: Solution) -> Groups:
        self.solution, clusters, scaler = solution, solution.partition.groups, self.scaler
        errors = clusters.errors * self._unit / scaler.scale**2
        means = widened(scaler.given(clusters.means), self._columns, self._width)
        return Groups(means, clusters.masses * self._unit, errors)


def merge(
    summaries: Sequence[Summary], settings: Settings, init: Any = None, **facts: Any
) -> Model:
    """One model from the groups of all the summaries. A stream's are in their clusters already."""
    if len(widths := {summary.means.shape[1] for summary in summaries}) != 1:
        raise ValueError(f"summaries must have one number of columns, not {sorted(widths)}")
    named = [summary.columns for summary in summaries if summary.columns]
    if any(columns != named[0] for columns in named):
        raise ValueError("the summaries have different columns, or the same in another order")
    groups, scale = joined(summaries, settings)
    if init is not None:
        init = checked_init(init, widths.pop(), settings, [settings.n_clusters])
    made, stream = Clustered(groups, settings), facts.get("stream")
    if init is None and stream and len(stream.labels):
        labels = stream.labels[made.order]
        partition = Partition(made.points[labels >= 0], labels[labels >= 0])
        clusters = made.adopt(Solution(partition, np.arange(len(partition)), stream.clear_k))
    else:
        clusters = made.find(scaled_centres(init, scale, settings))
    squared_scale = made.scaler.scale**2
    return Model.of(
        settings,
        clusters,
        np.float64,
        outlier_limit=outlier_limit(made.solution.partition, of_groups=True),
        rounds=made.search.rounds,
        round_errors=np.array(made.search.errors) / squared_scale,
        error_curve=made.solution.curve / squared_scale,
        clear_k=made.solution.clear,
        columns=named[0] if named else None,
        **facts,
    ).in_units_of(scale)
