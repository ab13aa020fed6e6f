"""The step between the two graphs: from counts and a sample to k centres in sketch space."""

from dataclasses import dataclass

import numpy as np

from rpdask.clustering.frame import squared_lengths
from rpdask.clustering.groups import Groups
from rpdask.clustering.noise import outlier_limit, radii_of
from rpdask.clustering.partition import Partition
from rpdask.clustering.passes.count import Survey
from rpdask.clustering.passes.pilot import Plan
from rpdask.clustering.passes.sample import Sample
from rpdask.clustering.search import Search
from rpdask.clustering.settings import Settings
from rpdask.clustering.sizes import seed_count
from rpdask.clustering.solve import solve, solve_from
from rpdask.clustering.threads import Threads
from rpdask.clustering.tiles import DenseTile
from rpdask.clustering.validity import invalid_row, nothing_to_cluster
from rpdask.graphs.events import emit
from rpdask.kernels.jit import frozen
from rpdask.kernels.kmeans.rows import add_rows

# Past this many clusters, sending the sample's labels costs less than finding them again.
_MANY = 2048


@dataclass(frozen=True)
class Found:
    """Arrays only, so that a checkpoint can hold it."""

    centres: np.ndarray
    # For each cluster, the squared distance past which a whole row is a misfit,
    misfit_fences: np.ndarray
    # and that past which a sketch is noise.
    noise_fences: np.ndarray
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


def refine(
    survey: Survey, plan: Plan, asked: tuple[Settings, ...], init: np.ndarray | None, cores: int
) -> list[Found]:
    """One result for each of the settings, which differ only in k."""
    if survey.first_invalid is not None and asked[0].on_invalid == "raise":
        raise invalid_row(survey.first_invalid, plan.frame.cosine)
    if not len(survey.sample.points):
        raise nothing_to_cluster(survey.valid)
    shown = survey.counts.heaviest(32)
    emit("buckets", codes=[f"{code:x}" for code in shown.buckets], counts=shown.weights.tolist())
    sample, sources = survey.sample.standing_for_all()
    with Threads(cores) as threads:
        return [_find(survey, sample, sources, plan, each, init, threads) for each in asked]


def outside_sketch(norms: np.ndarray, sketches: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """The squared length of the part of each row that its sketch leaves out."""
    return np.maximum(norms - squared_lengths(sketches), 0) if len(basis) else np.zeros(len(norms))


def _find(
    survey: Survey,
    sample: Sample,
    sources: np.ndarray,
    plan: Plan,
    settings: Settings,
    init: np.ndarray | None,
    threads: Threads,
) -> Found:
    points = Groups.of_rows(sample.points, sample.weights)
    outside = outside_sketch(sample.norms, sample.points, plan.basis)
    # The median, because a huge row leaves much outside and yet gets a centre of its own.
    search = Search(threads, settings.seed, settings.max_iter, float(np.median(outside)))
    heavy = survey.counts.heaviest(seed_count(settings))
    if init is None:
        solution = solve(points, _bucket_means(sample, heavy.buckets), settings, search)
        centres = solution.partition.means
    else:
        centres = DenseTile(init, plan.frame).sketch(plan.basis)
        solution = solve_from(points, centres, search)
        centres[solution.numbers] = solution.partition.means
    partition = solution.partition

    limit = outlier_limit(partition)
    misfit_fences, noise_fences = np.full((2, len(centres)), np.inf)
    if settings.outliers:
        noise_fences[solution.numbers] = (limit * radii_of(partition.groups)) ** 2
    elif init is None:
        misfit_fences = _misfit_fences(partition, outside)
    labels = np.empty(0, np.int32)
    if len(centres) > _MANY and partition.points is points and len(sources) == survey.rows:
        labels = solution.numbers.astype(np.int32)[partition.labels[sources]]
    round_errors = np.array(search.errors) / plan.frame.scale**2
    emit("rounds", errors=round_errors.tolist())
    return Found(
        centres=centres.astype(np.float32),
        misfit_fences=misfit_fences,
        noise_fences=noise_fences,
        labels=labels,
        cheapest_merge=np.array(partition.merge_worths(1).sum()),
        outlier_limit=np.array(limit),
        buckets=heavy.buckets,
        bucket_counts=heavy.weights,
        rounds=np.array(search.rounds),
        round_errors=round_errors,
        error_curve=solution.curve / plan.frame.scale**2,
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


def _misfit_fences(partition: Partition, outside: np.ndarray) -> np.ndarray:
    """Tukey's far fence on the whole rows' squared distances, scaled to each cluster's mean."""
    squares = partition.residuals + outside[: len(partition.rows)]
    usual = np.bincount(partition.labels, squares * partition.weights) / partition.masses
    lower, upper = np.quantile(squares / np.maximum(usual, 1e-300)[partition.labels], [0.25, 0.75])
    return usual * max(upper + 3 * (upper - lower), 1)
