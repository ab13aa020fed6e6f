"""The fit: a pilot and two reads, in order."""

from collections.abc import MutableMapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from rpdask.clustering.model import Model
from rpdask.clustering.passes.count import count_block, merge_counted
from rpdask.clustering.passes.pilot import Plan, plan_graph
from rpdask.clustering.passes.search import SketchCentres, search_sample
from rpdask.clustering.passes.sums import Assigner, Clusters, finish_sums, merge_sums, sum_block
from rpdask.clustering.settings import Settings
from rpdask.clustering.sizes import Sizes
from rpdask.graphs.blocks import lone_task, map_rows, shared, tree_reduce
from rpdask.graphs.events import emit
from rpdask.graphs.run import compute
from rpdask.nearest.scaling import as_floats, float_type

Checkpoint = MutableMapping[str, dict[str, np.ndarray]]


def fit(rows: da.Array, settings: Settings, **options: Any) -> Model:
    return fit_many(rows, settings, [settings.n_clusters], **options)[0]


def fit_many(
    rows: da.Array,
    settings: Settings,
    ks: Sequence[Any],
    *,
    weights: da.Array | None = None,
    init: np.ndarray | None = None,
    checkpoint: Checkpoint | None = None,
) -> list[Model]:
    """A model for each k, from the same reads. `checkpoint` keeps each pass that finishes."""
    if init is not None:
        init = checked_init(init, rows.shape[1], settings, ks)
        ks = [len(init)]
    asked = tuple(replace(settings, n_clusters=k) for k in ks)
    for each in asked:
        if each.n_clusters != "auto" and each.n_clusters > rows.shape[0]:
            raise ValueError(
                f"n_clusters={each.n_clusters} is more than the rows: n_samples={rows.shape[0]}"
            )
    plan, searches, clusters = run_passes(rows, asked, weights, init, checkpoint)
    results = zip(asked, searches, clusters, strict=True)
    return [_model(plan, *result, init, float_type(rows.dtype)) for result in results]


def run_passes(
    rows: da.Array,
    asked: tuple[Settings, ...],
    weights: da.Array | None,
    init: np.ndarray | None,
    checkpoint: Checkpoint | None = None,
) -> tuple[Plan, list[SketchCentres], list[Clusters]]:
    sizes = Sizes.of(rows.shape, asked)
    pilot = plan_graph(rows, weights, asked[0], sizes)
    plan = compute("pilot", pilot)[0].item()

    def run(phase: str, kind: type, graph: da.Array) -> list[Any]:
        names = [f"{phase}-{i}" for i in range(len(asked))]
        if checkpoint is not None and all(name in checkpoint for name in names):
            emit("resumed", passes=[phase])
            return [kind(**checkpoint[name]) for name in names]
        results = compute(phase, graph, rows=sizes.n)[0].item()
        if checkpoint is not None:
            checkpoint.update(zip(names, map(vars, results), strict=True))
        return results

    searches = run("sketch", SketchCentres, sketch_graph(rows, weights, plan, asked, init, sizes))
    return (
        plan,
        searches,
        run("sums", Clusters, sums_graph(rows, weights, plan, asked, searches)),
    )


def sketch_graph(
    rows: da.Array,
    weights: da.Array | None,
    plan: Plan,
    asked: tuple[Settings, ...],
    init: np.ndarray | None,
    sizes: Sizes,
) -> da.Array:
    args = shared(plan, "rpdask-plan"), sizes.sample, asked[0].seed
    counted = map_rows("rpdask-sketch", count_block, rows, weights, *args)
    combine = partial(merge_counted, size=sizes.sample)
    merged = tree_reduce("rpdask-counts", counted, combine)
    return lone_task("rpdask-search", search_sample, merged, plan, asked, init)


def sums_graph(
    rows: da.Array,
    weights: da.Array | None,
    plan: Plan,
    asked: tuple[Settings, ...],
    searches: list[SketchCentres],
) -> da.Array:
    assigner = shared(Assigner(plan, searches), "rpdask-aims")
    sums = map_rows("rpdask-sums", sum_block, rows, weights, assigner)
    targets = tuple(
        len(found.centres) if settings.n_clusters == "auto" else settings.n_clusters
        for settings, found in zip(asked, searches, strict=True)
    )
    merged = tree_reduce("rpdask-sums", sums, merge_sums)
    return lone_task("rpdask-centres", finish_sums, merged, assigner, targets)


def checked_init(init: Any, width: int, settings: Settings, ks: Sequence[Any]) -> np.ndarray:
    centres = as_floats(np.asarray(init, np.float64), cosine=False)
    if centres.ndim != 2 or centres.shape[1] != width or not len(centres):
        raise ValueError(
            f"init has shape {centres.shape}; it needs a row of {width} for each centre"
        )
    if list(ks) not in (["auto"], [len(centres)]):
        raise ValueError(
            f"init has {len(centres)} centres, but n_clusters is {', '.join(map(str, ks))}"
        )
    centres = as_floats(centres, settings.metric == "cosine")
    if len(bad := np.flatnonzero(~np.isfinite(centres).all(axis=1))):
        raise ValueError(f"centre {bad[0]} of init holds NaN or inf, or is all zeros under cosine")
    return centres


def _model(
    plan: Plan,
    settings: Settings,
    found: SketchCentres,
    clusters: Clusters,
    init: np.ndarray | None,
    dtype: np.dtype,
) -> Model:
    if init is not None:
        clusters.means[clusters.masses == 0] = init[clusters.masses == 0]
    return Model.of(
        settings,
        clusters,
        dtype,
        outlier_limit=float(found.outlier_limit),
        clear_k=bool(found.clear_k),
        rounds=int(found.rounds),
        round_errors=found.round_errors,
        error_curve=found.error_curve,
        buckets=found.buckets.astype(np.uint64),
        bucket_counts=found.bucket_counts,
        hash_origin=plan.scaler.origin,
        hash_scale=plan.scaler.scale,
        hash_matrices=plan.hasher.matrices,
        hash_offsets=plan.hasher.offsets,
        hash_slots=plan.hasher.slots,
    )
