"""The step between the passes: from counts and a sample to k centres."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from rpdask.clustering.passes.count import Counted
from rpdask.clustering.passes.pilot import Plan
from rpdask.clustering.passes.points import weighted
from rpdask.clustering.passes.sample import BY_DENSITY
from rpdask.clustering.passes.validity import nothing_to_cluster, refuse_invalid
from rpdask.clustering.search.clusters import Solution, find_clusters, improve_clusters
from rpdask.clustering.search.groups import Groups
from rpdask.clustering.search.noise import inliers, outlier_limit, radii_of
from rpdask.clustering.search.partition import Partition
from rpdask.clustering.search.rare import Apart, groups_apart, with_groups, within
from rpdask.clustering.search.sparse import SparsePartition
from rpdask.clustering.search.swaps import Search
from rpdask.clustering.settings import Draw, Settings
from rpdask.clustering.sizes import SKETCHED_COLUMNS, seed_count
from rpdask.graphs.events import emit
from rpdask.graphs.progress import SECONDS_BETWEEN_EVENTS
from rpdask.hashing.counts import densities
from rpdask.nearest.centres import Centres
from rpdask.nearest.scaling import squared_lengths
from rpdask.nearest.sparse import folded, product, sparse_directions, used_columns
from rpdask.nearest.tiles import DenseTile

# Past this many values in the centres, sending a row's label costs less than finding it again.
_MANY = 2**13
# Seeds for each cluster that stand by for places which the first ones miss, up to a limit.
_SPARE_SEEDS, _MOST_SPARE_SEEDS = 16, 2**13
_SHOWN_BUCKETS = 32
# With k unknown, a group with less than this share of the weight is too light for choose_k to see.
_SMALL = 0.01
# A row lies far outside the sketch at this many times the usual squared distance.
_FAR_OUTSIDE = 4
# In interquartile ranges above the upper quartile, as Tukey has it.
_FAR_FENCE = 3
_NONE = np.empty(0, np.int32)


@dataclass(frozen=True)
class SampleCentres:
    """In standard coordinates. Arrays and numbers only, so that a checkpoint can hold it."""

    # Sketches, or whole centres. Those of sparse rows are given on `columns`.
    centres: np.ndarray
    # For each cluster, the squared distance past which a whole row is a misfit,
    misfit_limits: np.ndarray
    # and that past which a sketch is noise.
    noise_limits: np.ndarray
    columns: np.ndarray = field(default_factory=_NONE.copy)
    # Where labels are dear, the sampled rows' numbers, rising; their labels; and their squared
    # distances at full width.
    labelled: np.ndarray = field(default_factory=_NONE.copy)
    labels: np.ndarray = field(default_factory=_NONE.copy)
    squares: np.ndarray = field(default_factory=_NONE.copy)
    cheapest_merge: float = np.inf
    outlier_limit: float = 0.0
    # The error at full width that the sample foretells, and the points behind that.
    error: float = np.inf
    points: int = 0
    # What clusters of their own would save for rows that lie far outside the sketch.
    hidden: float = 0.0
    buckets: np.ndarray = field(default_factory=_NONE.copy)
    bucket_counts: np.ndarray = field(default_factory=_NONE.copy)
    rounds: int = 0
    round_errors: np.ndarray = field(default_factory=_NONE.copy)
    error_curve: np.ndarray = field(default_factory=_NONE.copy)
    clear_k: bool = True

    @classmethod
    def at(cls, centres: np.ndarray, **facts: Any) -> SampleCentres:
        limits = np.full(len(centres), np.inf)
        facts = {"misfit_limits": limits, "noise_limits": limits} | facts
        return cls(centres.astype(np.float32, copy=False), **facts)


def require_rows(counted: Counted, settings: Settings) -> None:
    refuse_invalid(counted.invalid, settings)
    if not len(counted.counts.buckets):
        raise nothing_to_cluster(counted.valid)


def announce_counts(counted: Counted, plan: Plan, settings: Settings) -> None:
    require_rows(counted, settings)
    shown = counted.counts.heaviest(_SHOWN_BUCKETS)
    counts = (shown.weights * plan.unit_weight).tolist()
    emit("buckets", codes=[f"{code:x}" for code in shown.buckets], counts=counts)


def search_sample(
    counted: Counted,
    plan: Plan,
    asked: tuple[Settings, ...],
    start: np.ndarray | None,
    role: Literal["init", "earlier"] = "init",
) -> list[SampleCentres]:
    """One result for each of the settings, which differ only in k.

    `start` is in the rows' units: a user's centres, or those of an earlier search.
    """
    announce_counts(counted, plan, asked[0])
    sample = _Searched(counted, plan)
    found = [sample.centres(settings, start, role) for settings in asked]
    buckets, weights = counted.counts.buckets, counted.counts.weights
    return [replace(each, buckets=buckets, bucket_counts=weights) for each in found]


def outside_sketch(norms: np.ndarray, sketches: np.ndarray, is_sketch: bool) -> np.ndarray:
    """The squared length of the part of each row that its sketch leaves out."""
    return np.maximum(norms - squared_lengths(sketches), 0) if is_sketch else np.zeros(len(norms))


def lone_gains(weights: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """What a centre of its own would save each row that lies far outside the sketch, falling."""
    return -np.sort(-(weights * outside)[outside > _FAR_OUTSIDE * np.median(outside)])


class _Searched:
    """The sample as points for a search: equal rows joined, and weighted to stand for all."""

    def __init__(self, counted: Counted, plan: Plan) -> None:
        sample, self.plan = counted.sample, plan
        joined, kept, self.places = weighted(sample.points, sample.stands_for)
        self.rows, self.numbers, self.basis = joined.means, sample.numbers, plan.basis
        weights, sketches = joined.masses, self.rows
        if plan.sizes.sparse:
            narrow, rng = (
                folded(self.rows, SKETCHED_COLUMNS),
                np.random.default_rng([plan.seed, Draw.DIRECTIONS]),
            )
            self.basis = sparse_directions(narrow, weights, plan.sizes.width, rng, steps=2)
            sketches = product(narrow, self.basis.T)
        self.points = Groups.of_rows(sketches, weights)
        self.own_weights = np.bincount(self.places, sample.weights)
        self.outside = outside_sketch(sample.norms[kept], sketches, len(self.basis) > 0)
        self.densities = densities(counted.counts.table(plan.hasher.buckets), sample.codes[kept])
        self.apart = None
        if plan.sizes.settings.rare:
            even = sample.drawn_by(BY_DENSITY)
            drawn, repeats = np.unique(self.places[even], return_counts=True)
            chances = sample.odds[even, BY_DENSITY] / max(sample.thresholds[BY_DENSITY], 1e-300)
            masses = np.bincount(self.places[even], sample.weights[even] / np.minimum(chances, 1))
            self.apart = groups_apart(Groups.of_rows(sketches[drawn], masses[drawn]), repeats)

    def centres(self, settings: Settings, start: np.ndarray | None, role: str) -> SampleCentres:
        plan, is_init = self.plan, start is not None and role == "init"
        # The median, because a huge row leaves much outside and yet gets a centre of its own.
        unexplained = float(np.median(self.outside))
        search = Search(settings.seed, settings.max_iter, unexplained, _announcer(plan))
        if plan.sizes.sparse:
            solution, centres, columns = self._sparse_solution(settings, start, search)
        else:
            sketched = None if start is None else DenseTile(start, plan.scaler).sketch(self.basis)
            solution = self._solution(settings, sketched, is_init, search)
            centres, columns = _numbered(solution, sketched if is_init else None), np.empty(0, int)
        partition, numbers = solution.partition, solution.numbers

        limit = outlier_limit(partition)
        misfit_limits, noise_limits = np.full((2, len(centres)), np.inf)
        if settings.outliers:
            noise_limits[numbers] = (limit * radii_of(partition)) ** 2
        if solution.limits is not None:
            noise_limits[numbers] = np.minimum(noise_limits[numbers], solution.limits)
        facts: dict[str, Any] = {}
        # Else the partition is of sparse rows, or leaves some points out.
        if partition.points is self.points:
            facts["error"] = partition.error + self.outside @ partition.weights
            if not is_init:
                misfit_limits = _misfit_limits(partition, self.outside)
                gains = lone_gains(self.own_weights, self.outside)[: len(partition) - 1]
                costs = partition.merge_worths(max(len(gains), 1))
                facts["cheapest_merge"] = costs[:1].sum()
                facts["hidden"] = np.maximum(gains - costs[: len(gains)], 0).sum()
            is_settled = search.rounds < search.max_rounds and np.isinf(noise_limits).all()
            if centres.size > _MANY and is_settled:
                facts["labelled"] = self.numbers
                facts["labels"] = numbers.astype(np.int32)[partition.labels[self.places]]
                facts["squares"] = (partition.residuals + self.outside).astype("f4")[self.places]
        round_errors = np.array(search.errors) / plan.scaler.scale**2
        emit("rounds", errors=round_errors.tolist())
        return SampleCentres.at(
            centres,
            columns=columns,
            misfit_limits=misfit_limits,
            noise_limits=noise_limits,
            outlier_limit=limit,
            points=len(self.places),
            rounds=search.rounds,
            round_errors=round_errors,
            error_curve=solution.curve / plan.scaler.scale**2,
            clear_k=solution.clear,
            **facts,
        )

    def _solution(
        self, settings: Settings, start: np.ndarray | None, is_init: bool, search: Search
    ) -> Solution:
        points, k = self.points, settings.nominal_k
        if start is not None and is_init:
            return improve_clusters(points, start, k, search)
        if start is not None and not settings.outliers:
            partition = search.settle(Partition.around(start, points), k)
            solution = Solution(partition, np.arange(len(partition)))
        elif self.apart is not None and settings.n_clusters == "auto":
            solution, k = self._counting_groups(self.apart, settings, search)
        else:
            solution = find_clusters(points, self._seeds(settings), settings, search)
        return (
            solution if self.apart is None else with_groups(solution, points, self.apart, k, search)
        )

    def _counting_groups(
        self, apart: Apart, settings: Settings, search: Search
    ) -> tuple[Solution, int]:
        """k is that of the bulk of the points, and one more for each small group."""
        small = Apart(*(each[apart.masses < _SMALL * self.points.masses.sum()] for each in apart))
        is_bulk = ~within(self.points.means, small)
        if self.points.masses[is_bulk].sum() < _SMALL * self.points.masses.sum():
            partition = Partition.around(small.means, self.points)
            return Solution(partition, np.arange(len(partition))), len(small.means)
        bulk = self.points[is_bulk] if len(small.means) else self.points
        solution = find_clusters(bulk, self._seeds(settings, is_bulk), settings, search)
        return solution, len(solution.partition) + len(small.means)

    def _seeds(self, settings: Settings, among: Any = True) -> np.ndarray:
        """Points drawn by 1 / density, so that small clusters get them as large ones do."""
        count = seed_count(settings) + min(_SPARE_SEEDS * settings.nominal_k, _MOST_SPARE_SEEDS)
        rng = np.random.default_rng([settings.seed, Draw.SEEDS])
        waits = rng.exponential(size=len(self.points)) * self.densities / self.points.masses
        waits = np.where(among, waits, np.inf)
        first = np.argpartition(waits, min(count, len(waits)) - 1)[:count]
        return self.points.means[first[np.argsort(waits[first])]]

    def _sparse_solution(
        self, settings: Settings, init: np.ndarray | None, search: Search
    ) -> tuple[Solution, np.ndarray, np.ndarray]:
        """The sketches settle the clusters roughly, and rounds on the rows themselves follow."""
        rows, weights, columns = self.rows, self.points.masses, used_columns(self.rows)
        kept: Any = slice(None)
        if init is not None:
            init = self.plan.scaler.standard(init).astype(np.float32)
            columns = np.union1d(columns, np.flatnonzero(init.any(axis=0)))
        if init is not None and len(init) == settings.n_clusters:
            rough, labels = Solution(None, np.empty(0)), Centres(init).near(rows)[0]
        else:
            sketched = None if init is None else folded(init, self.basis.shape[1]) @ self.basis.T
            rough = self._solution(settings, sketched, init is not None, search)
            labels, is_inlier = inliers(self.points, rough.partition)
            labels, kept = rough.numbers[labels], is_inlier if settings.outliers else kept
        columns = columns if len(columns) else np.arange(1)
        partition = SparsePartition(rows[kept][:, columns], weights[kept], labels[kept])
        whole = search.anew()
        whole.unexplained = 0
        partition.improve()
        whole.polish(partition)
        search.rounds, search.errors = max(search.rounds, whole.rounds), whole.errors
        numbers = np.arange(len(partition)) if init is None else partition.numbers
        solution = rough._replace(partition=partition, numbers=numbers, limits=None)
        return solution, _numbered(solution, None if init is None else init[:, columns]), columns


def _numbered(solution: Solution, init: np.ndarray | None) -> np.ndarray:
    """The centres in the order of their numbers. One of `init` that has no point stays put."""
    means = solution.partition.means
    if init is None:
        return means
    centres = np.zeros((max(len(init), solution.numbers.max() + 1), means.shape[1]), np.float32)
    centres[: len(init)], centres[solution.numbers] = init, means
    return centres


def _announcer(plan: Plan) -> Callable[[list[float]], None]:
    told, done = time.monotonic(), 0

    def announce(errors: list[float]) -> None:
        nonlocal told, done
        done += 1
        if time.monotonic() - told > SECONDS_BETWEEN_EVENTS:
            emit("rounds", errors=[error / plan.scaler.scale**2 for error in errors], more=done)
            told, done = time.monotonic(), 0

    return announce


def _misfit_limits(partition: Partition, outside: np.ndarray) -> np.ndarray:
    """Tukey's far fence on the whole rows' squared distances, scaled to each cluster's mean."""
    squares = partition.residuals + outside
    usual = np.bincount(partition.labels, squares * partition.weights) / partition.masses
    lower, upper = np.quantile(squares / np.maximum(usual, 1e-300)[partition.labels], [0.25, 0.75])
    return usual * max(upper + _FAR_FENCE * (upper - lower), 1)
