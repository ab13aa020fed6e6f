"""The step between the two graphs: from counts and a sample to k centres in sketch space."""

from dataclasses import dataclass

import numpy as np

from rpdask.clustering.passes.count import Counted
from rpdask.clustering.passes.pilot import Plan
from rpdask.clustering.passes.sample import Sample
from rpdask.clustering.passes.validity import invalid_row, nothing_to_cluster
from rpdask.clustering.search.clusters import find_clusters, improve_clusters
from rpdask.clustering.search.groups import Groups
from rpdask.clustering.search.noise import outlier_limit, radii_of
from rpdask.clustering.search.partition import Partition
from rpdask.clustering.search.swaps import Search
from rpdask.clustering.settings import Settings
from rpdask.clustering.sizes import seed_count
from rpdask.graphs.events import emit
from rpdask.kernels.jit import frozen
from rpdask.kernels.kmeans.rows import add_rows
from rpdask.nearest.scaling import squared_lengths
from rpdask.nearest.tiles import DenseTile

# Past this many clusters, sending the sample's labels costs less than finding them again.
_MANY = 2048


@dataclass(frozen=True)
class SketchCentres:
    """Arrays only, so that a checkpoint can hold it."""

    centres: np.ndarray
    # For each cluster, the squared distance past which a whole row is a misfit,
    misfit_limits: np.ndarray
    # and that past which a sketch is noise.
    noise_limits: np.ndarray
    # Every row's label, if the sample was the whole data and the clusters are many.
    labels: np.ndarray
    cheapest_merge: np.ndarray
    outlier_limit: np.ndarray
    buckets: np.ndarray
    bucket_counts: np.ndarray
    rounds: np.ndarray
    round_errors: np.ndarray
    error_curve: np.ndarray
    clear_k: np.ndarray


def search_sample(
    counted: Counted, plan: Plan, asked: tuple[Settings, ...], init: np.ndarray | None
) -> list[SketchCentres]:
    """One result for each of the settings, which differ only in k."""
    if counted.first_invalid is not None and asked[0].on_invalid == "raise":
        raise invalid_row(counted.first_invalid, plan.scaler.cosine)
    if not len(counted.sample.points):
        raise nothing_to_cluster(counted.valid)
    shown = counted.counts.heaviest(32)
    emit("buckets", codes=[f"{code:x}" for code in shown.buckets], counts=shown.weights.tolist())
    sample, sources = counted.sample.standing_for_all()
    return [_find(counted, sample, sources, plan, each, init) for each in asked]


def outside_sketch(norms: np.ndarray, sketches: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """The squared length of the part of each row that its sketch leaves out."""
    return np.maximum(norms - squared_lengths(sketches), 0) if len(basis) else np.zeros(len(norms))


def _find(
    counted: Counted,
    sample: Sample,
    sources: np.ndarray,
    plan: Plan,
    settings: Settings,
    init: np.ndarray | None,
) -> SketchCentres:
    points = Groups.of_rows(sample.points, sample.weights)
    outside = outside_sketch(sample.norms, sample.points, plan.basis)
    # The median, because a huge row leaves much outside and yet gets a centre of its own.
    search = Search(settings.seed, settings.max_iter, float(np.median(outside)))
    heavy = counted.counts.heaviest(seed_count(settings))
    if init is None:
        solution = find_clusters(points, _bucket_means(sample, heavy.buckets), settings, search)
        centres = solution.partition.means
    else:
        centres = DenseTile(init, plan.scaler).sketch(plan.basis)
        solution = improve_clusters(points, centres, search)
        centres[solution.numbers] = solution.partition.means
    partition = solution.partition

    limit = outlier_limit(partition)
    misfit_limits, noise_limits = np.full((2, len(centres)), np.inf)
    if settings.outliers:
        noise_limits[solution.numbers] = (limit * radii_of(partition.groups)) ** 2
    elif init is None:
        misfit_limits = _misfit_limits(partition, outside)
    labels = np.empty(0, np.int32)
    if len(centres) > _MANY and partition.points is points and len(sources) == counted.rows:
        labels = solution.numbers.astype(np.int32)[partition.labels[sources]]
    round_errors = np.array(search.errors) / plan.scaler.scale**2
    emit("rounds", errors=round_errors.tolist())
    return SketchCentres(
        centres=centres.astype(np.float32),
        misfit_limits=misfit_limits,
        noise_limits=noise_limits,
        labels=labels,
        cheapest_merge=np.array(partition.merge_worths(1).sum()),
        outlier_limit=np.array(limit),
        buckets=heavy.buckets,
        bucket_counts=heavy.weights,
        rounds=np.array(search.rounds),
        round_errors=round_errors,
        error_curve=solution.curve / plan.scaler.scale**2,
        clear_k=np.array(solution.clear),
    )


def _bucket_means(sample: Sample, buckets: np.ndarray) -> np.ndarray:
    """The candidates: a mean for each of the buckets that the sample reaches, in their order."""
    sums, masses = np.zeros((len(buckets), sample.points.shape[1])), np.zeros(len(buckets))
    ranks = np.full(max(buckets.max(), sample.codes.max()) + 1, -1, np.int32)
    ranks[buckets] = np.arange(len(buckets))
    for codes in sample.codes.T:
        labels = ranks[codes]
        weights = np.where(labels < 0, 0, sample.weights)
        add_rows(frozen(sample.points), labels, weights, sums)
        masses += np.bincount(np.maximum(labels, 0), weights, len(buckets))
    return sums[masses > 0] / masses[masses > 0, None] if masses.any() else sample.points[:1]


def _misfit_limits(partition: Partition, outside: np.ndarray) -> np.ndarray:
    """Tukey's far fence on the whole rows' squared distances, scaled to each cluster's mean."""
    squares = partition.residuals + outside[: len(partition.rows)]
    usual = np.bincount(partition.labels, squares * partition.weights) / partition.masses
    lower, upper = np.quantile(squares / np.maximum(usual, 1e-300)[partition.labels], [0.25, 0.75])
    return usual * max(upper + 3 * (upper - lower), 1)
