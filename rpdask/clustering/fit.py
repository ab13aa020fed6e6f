"""The fit: from rows to a model for each k."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np

from rpdask.clustering.columns.reads import ScaledReads
from rpdask.clustering.columns.scale import ColumnScale
from rpdask.clustering.model import Model
from rpdask.clustering.passes.reads import Checkpoint, Fitted
from rpdask.clustering.search.groups import Groups
from rpdask.clustering.settings import Settings
from rpdask.clustering.sizes import seed_count
from rpdask.nearest.scaling import as_floats, float_type


def fit(rows: da.Array, settings: Settings, **options: Any) -> Model:
    return fit_many(rows, settings, [settings.n_clusters], **options)[0]


def fit_many(
    rows: da.Array,
    settings: Settings,
    ks: Sequence[Any],
    *,
    weights: da.Array | None = None,
    init: np.ndarray | None = None,
    scale: ColumnScale | None = None,
    checkpoint: Checkpoint | None = None,
) -> list[Model]:
    """A model for each k, from the same reads. `checkpoint` keeps each pass that finishes."""
    if init is not None:
        init = checked_init(init, rows.shape[1], settings, ks)
        ks = [len(init) if k == "auto" else k for k in ks]
    asked = tuple(replace(settings, n_clusters=k) for k in ks)
    for each in asked:
        if each.n_clusters != "auto" and each.n_clusters > rows.shape[0]:
            raise ValueError(
                f"n_clusters={each.n_clusters} is more than the rows: n_samples={rows.shape[0]}"
            )
    reads = ScaledReads(rows, weights, asked, checkpoint, scale)
    return [_model(reads, *pair, init) for pair in zip(asked, reads.fit(init), strict=True)]


def checked_init(init: Any, width: int, settings: Settings, ks: Sequence[Any]) -> np.ndarray:
    centres = np.asarray(init, np.float64)
    if centres.ndim != 2 or centres.shape[1] != width or not len(centres):
        raise ValueError(
            f"init has shape {centres.shape}; it needs a row of {width} for each centre"
        )
    if len(ks) > 1 or (ks[0] != "auto" and ks[0] < len(centres)):
        raise ValueError(
            f"init has {len(centres)} centres, but n_clusters is {', '.join(map(str, ks))}"
        )
    centres = as_floats(centres, settings.metric == "cosine")
    if len(bad := np.flatnonzero(~np.isfinite(centres).all(axis=1))):
        raise ValueError(f"centre {bad[0]} of init holds NaN or inf, or is all zeros under cosine")
    return centres


def widened(means: np.ndarray, columns: np.ndarray, width: int) -> np.ndarray:
    """Means of sparse rows, with the zeros that were left out."""
    if means.shape[1] == width:
        return means
    wide = np.zeros((len(means), width), means.dtype)
    wide[:, columns] = means
    return wide


def _model(
    reads: ScaledReads, settings: Settings, fitted: Fitted, init: np.ndarray | None
) -> Model:
    plan, (found, clusters), unit = reads.plan, fitted, reads.plan.unit_weight
    heavy = reads.counts.heaviest(seed_count(settings))
    model = Model.of(
        settings,
        Groups(clusters.means, clusters.masses, clusters.errors),
        float_type(reads.rows.dtype),
        outlier_limit=float(found.outlier_limit),
        clear_k=bool(found.clear_k),
        rounds=int(found.rounds),
        reads=len(reads.done),
        round_errors=found.round_errors,
        error_curve=found.error_curve,
        buckets=heavy.buckets.astype(np.uint64),
        bucket_counts=heavy.weights * unit,
        hash_origin=plan.scaler.origin,
        hash_scale=plan.scaler.scale,
        hash_basis=plan.hasher.basis,
        hash_matrices=plan.hasher.matrices,
        hash_offsets=plan.hasher.offsets,
        hash_slots=plan.hasher.slots,
        hash_counts=reads.counts.table(plan.hasher.buckets),
        hash_unit=unit,
    )
    centres = widened(model.centers, clusters.columns, plan.sizes.d)
    model = reads.in_given_units(replace(model, centers=centres, masses=model.masses * unit))
    if init is not None:
        is_idle = clusters.masses[: len(init)] == 0
        model.centers[: len(init)][is_idle] = init[is_idle]
    return model
