"""The reads of a fit, in order: two, and more only where a check finds them wanting."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from rpdask.clustering.passes.cells import count_runs, search_cells
from rpdask.clustering.passes.count import Counted, count_graph
from rpdask.clustering.passes.means import Clusters, clusters_from
from rpdask.clustering.passes.pilot import Plan, Sampling, plan_from, taken_graph
from rpdask.clustering.passes.sample import BY_DENSITY
from rpdask.clustering.passes.search import SampleCentres, require_rows, search_sample
from rpdask.clustering.passes.sums import Assigner, sums_graph
from rpdask.clustering.search.noise import SUM_ROUNDING, score_radii
from rpdask.clustering.settings import Settings
from rpdask.clustering.sizes import Sizes
from rpdask.graphs.blocks import lone_task, shared
from rpdask.graphs.events import emit
from rpdask.graphs.run import compute
from rpdask.hashing.counts import Counts, densities
from rpdask.nearest.scaling import squared_lengths

# Dicts of arrays by name, as a dict or a folder keeps them.
Checkpoint = Any

# A fit goes on while labelling again would save this share of the error; with few rounds or many
# clusters, the second.
_ERROR_LEFT, _ERROR_LEFT_IN_HASTE = 0.005, 0.04
# Faint clusters settle slowly, so one step shows little of what is left. With c as the variance
# explained over the error, the share is at most the greater of these times c^2 and c^3.
_FAINT = 0.1, 2.0
# It also goes on if lone rows that the sketch hides hold this share of the error.
_HIDDEN = 0.002
# Once it has gone on, it stops at this part of those shares, or after so many steps of Lloyd's.
_THOROUGH, _MOST_STEPS = 0.1, 30
# The sample missed something if the error is this many times what it foretold, besides the
# overfitting of a few points to each cluster.
_SURPRISE, _OVERFIT_POINTS = 1.1, 8
# Where there is no error, rounding still makes this share of the variance.
_ROUNDING = 1e-12
# A user's centres are left after one step, with nearly all their rows, unless a search saves more
# than these shares of the error or of the variance explained.
_WORTH_MOVING = 0.01, 0.05
# Under `rare`, the first read's sample only tells how sparse the rows are.
_TRIAL_SAMPLE, _THRESHOLD_STEPS = 4096, 8


class Fitted(NamedTuple):
    found: SampleCentres
    clusters: Clusters


@dataclass(frozen=True)
class _Densities:
    counts: np.ndarray
    # Over all rows, of weight and of weight over density.
    sums: np.ndarray


@dataclass
class Reads:
    """A subclass may change the rows' units, in `pilot` and `first_search`."""

    rows: da.Array
    weights: da.Array | None
    asked: tuple[Settings, ...]
    # Keeps each pass that finishes.
    checkpoint: Checkpoint | None = None

    def __post_init__(self) -> None:
        self.done: list[str] = []
        sizes = Sizes.of(self.rows, self.asked)
        self.plan = self.pilot(taken_graph(self.rows, self.weights, sizes.pilot_rows), sizes)

    def pilot(self, taken: da.Array, sizes: Sizes) -> Plan:
        graph = lone_task("rpdask-plan", plan_from, taken, self.asked[0], sizes)
        return compute("pilot", graph)[0].item()

    def fit(self, init: np.ndarray | None = None, thorough: bool = True) -> list[Fitted]:
        """The clusters for each k. Unless `thorough`, a small shortfall is put up with."""
        self.plan.scaler.require_squares()
        if self.asked[0].rare:
            self._count_first()
        searches, init = self.first_search(init)
        self.counts = Counts(searches[0].buckets, searches[0].bucket_counts)
        counts = [
            len(f.centres) if s.n_clusters == "auto" else s.n_clusters
            for s, f in zip(self.asked, searches, strict=True)
        ]
        stays = init is not None and [len(init)] == counts and not self.asked[0].outliers
        given = (
            [self._at(init, np.flatnonzero(init.any(axis=0)), True)]
            if init is not None and stays
            else []
        )
        clusters = self._sums(self.plan, searches + given, counts + counts[: len(given)])
        fits = [
            self._go_on(
                Fitted(found, each), replace(settings, n_clusters=count), init is not None, thorough
            )
            for settings, count, found, each in zip(
                self.asked, counts, searches, clusters, strict=False
            )
        ]
        if given and not _saves(fits[0].clusters, clusters[1], *_WORTH_MOVING, self.asked[0]):
            return [Fitted(fits[0].found, clusters[1])]
        return fits

    def first_search(self, init: Any) -> tuple[list[SampleCentres], Any]:
        """Also returns `init` in the units of the reads that follow."""
        return self._search(self.plan, self.asked, init), init

    def _go_on(self, fitted: Fitted, settings: Settings, is_init: bool, thorough: bool) -> Fitted:
        """At full width: a new sample and search where that can help, then Lloyd's steps."""
        (found, clusters), sizes = fitted, self.plan.sizes
        in_haste = sizes.has_few_rounds or sizes.cells > 1 or not thorough
        is_surprised = _is_surprised(fitted, self.plan.scaler.scale)
        is_anchored = not settings.outliers and np.isfinite(found.noise_limits).any()
        is_wanting = is_surprised or _is_short(clusters, in_haste)
        if not settings.max_iter or is_anchored or not is_wanting:
            return fitted
        if is_surprised or (sizes.is_sketched and sizes.cells == 1):
            fitted = self._search_again(fitted, settings, "init" if is_init else "earlier")
        for _ in range(min(_MOST_STEPS, settings.max_iter)):
            if not _is_short(fitted.clusters, in_haste, 1 if in_haste else _THOROUGH):
                break
            fitted = self._lloyd_step(fitted, settings)
        return fitted

    def _search_again(self, fitted: Fitted, settings: Settings, role: str) -> Fitted:
        """On whole rows, of which those far from the centres so far are favoured."""
        (found, clusters), plan = fitted, self.plan.at_full_width()
        sums = clusters.masses.sum(), clusters.error * plan.scaler.scale**2, plan.sampling.sums[2]
        sampling = replace(plan.sampling, sizes=plan.sizes.whole_sample, sums=np.array(sums))
        earlier = Assigner(plan, [self._at(clusters.means, clusters.columns)])
        resampled = replace(plan, sampling=sampling)
        (again,) = self._search(resampled, (settings,), clusters.means, role, earlier)
        (better,) = self._sums(plan, [again], [settings.nominal_k])
        if settings.outliers or better.error < clusters.error:
            again = replace(again, error_curve=found.error_curve, clear_k=found.clear_k)
            return Fitted(again, better)
        return fitted

    def _lloyd_step(self, fitted: Fitted, settings: Settings) -> Fitted:
        (found, clusters), scaler = fitted, self.plan.scaler
        centres = self._at(clusters.means, clusters.columns)
        if settings.outliers:
            radii = np.sqrt(clusters.errors / clusters.masses.clip(1e-300)) * scaler.scale
            radii += SUM_ROUNDING * np.linalg.norm(scaler.origin * scaler.scale)
            limits = (found.outlier_limit * score_radii(radii, clusters.masses)) ** 2
            centres = replace(centres, noise_limits=limits)
        return Fitted(found, *self._sums(self.plan.at_full_width(), [centres], [len(clusters)]))

    def _at(self, means: np.ndarray, columns: np.ndarray, is_wide: bool = False) -> SampleCentres:
        """Whole centres for a pass. For sparse rows they are on `columns`, unless `is_wide`."""
        scaler = self.plan.scaler
        if not self.plan.sizes.sparse:
            return SampleCentres.at(scaler.float32(means)[0])
        if is_wide:
            columns = np.union1d(np.append(columns, 0), np.flatnonzero(scaler.origin))
            means = means[:, columns]
        return SampleCentres.at(scaler.on(columns).float32(means)[0], columns=columns)

    def _count_first(self) -> None:
        """One more read, so that the counts of all rows steer the sample."""
        plan = self.plan
        trial = replace(plan, sampling=replace(plan.sampling, sizes=(_TRIAL_SAMPLE,) * 3))
        counted = count_graph(self.rows, self.weights, trial)
        graph = lone_task("rpdask-densities", _densities, counted, plan)
        (made,) = self.run("count", [_Densities], graph)
        sums = made.sums[0], plan.sampling.sums[1], made.sums[1]
        self.plan = replace(
            plan, sampling=Sampling(plan.sizes.sample, plan.sizes.n, np.array(sums), made.counts)
        )

    def _search(
        self,
        plan: Plan,
        asked: tuple[Settings, ...],
        start: Any,
        role: str = "init",
        earlier: Any = None,
    ) -> list[SampleCentres]:
        if is_in_cells(plan, asked, start if role == "init" else None):
            runs = count_runs(self.rows, self.weights, plan, earlier)
            start = None if start is None else plan.scaler.float32(start)[0]
            return self.kept("sketch", [SampleCentres], lambda: search_cells(runs, plan, start))
        counted = count_graph(self.rows, self.weights, plan, earlier)
        graph = lone_task("rpdask-search", search_sample, counted, plan, asked, start, role)
        return self.run("sketch", [SampleCentres] * len(asked), graph)

    def _sums(self, plan: Plan, searches: list[SampleCentres], counts: list[int]) -> list[Clusters]:
        assigner = shared(Assigner(plan, searches), "rpdask-assigner")
        summed = sums_graph(self.rows, self.weights, assigner, plan.sizes)
        graph = lone_task("rpdask-centres", clusters_from, summed, assigner, tuple(counts))
        return self.run("sums", [Clusters] * len(searches), graph)

    def run(self, phase: str, kinds: list[Any], graph: da.Array) -> list[Any]:
        rows = self.plan.sizes.n
        return self.kept(phase, kinds, lambda: compute(phase, graph, rows=rows)[0].item())

    def kept(self, phase: str, kinds: list[Any], read: Callable[[], Any]) -> list[Any]:
        """What `read` gives: a dataclass of each of these kinds."""
        repeat = self.done.count(phase) or ""
        names = [f"{phase}{repeat}-{i}" for i in range(len(kinds))]
        self.done.append(phase)
        if self.checkpoint is None:
            return read()
        if all(found := [self.checkpoint.get(name) for name in names]):
            emit("resumed", passes=[phase])
            return [kind(**arrays) for kind, arrays in zip(kinds, found, strict=True)]
        for name, result in zip(names, results := read(), strict=True):
            self.checkpoint[name] = vars(result)
        return results


def is_in_cells(plan: Plan, asked: tuple[Settings, ...], init: Any) -> bool:
    """A user's centres keep their numbers only in a search that sees them all."""
    return plan.sizes.cells > 1 and asked == (plan.sizes.settings,) and init is None


def _densities(counted: Counted, plan: Plan) -> list[_Densities]:
    require_rows(counted, plan.sizes.settings)
    counts, sample = counted.counts.table(plan.hasher.buckets), counted.sample
    total = counted.counts.weights.sum() / plan.sizes.projections
    odds, threshold = sample.weights / densities(counts, sample.codes), np.inf
    # A row is drawn once at most, so odds past the threshold do not count.
    for _ in range(_THRESHOLD_STEPS):
        sparseness = (sample.stands_for / sample.weights) @ np.minimum(odds, threshold)
        threshold = sparseness / plan.sizes.sample[BY_DENSITY]
    # Halved, since an estimate that errs high would leave the sample short.
    return [_Densities(counts, np.array([total, sparseness / 2]))]


def _is_surprised(fitted: Fitted, scale: float) -> bool:
    """Whether the sample missed something, or the sketch hides it."""
    found, clusters = fitted
    overfit = 1 + _OVERFIT_POINTS * len(found.centres) / found.points
    foretold = _SURPRISE * overfit * found.error / scale**2
    is_above = clusters.error > max(foretold, _ROUNDING * clusters.explained)
    return bool(is_above or found.hidden / scale**2 > _HIDDEN * clusters.error)


def _is_short(clusters: Clusters, in_haste: bool, part: float = 1) -> bool:
    if in_haste:
        return bool(clusters.unsaved > _ERROR_LEFT_IN_HASTE)
    clarity = min(clusters.explained / (clusters.error or 1), 1)
    if_faint = max(_FAINT[0] * clarity**2, _FAINT[1] * clarity**3)
    return bool(clusters.unsaved > part * min(_ERROR_LEFT, if_faint))


def _saves(
    new: Clusters, old: Clusters, of_error: float, of_explained: float, settings: Settings
) -> bool:
    errors = [each.error for each in (new, old)]
    if settings.metric == "cosine":  # The centres will have length 1.
        errors = [2 * c.masses @ (1 - np.sqrt(squared_lengths(c.means))) for c in (new, old)]
    return errors[1] - errors[0] > min(of_error * errors[1], of_explained * old.explained)
