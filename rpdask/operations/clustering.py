"""Finding clusters, comparing those of several k, and labelling rows with them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from rpdask.clustering.columns.measuring import sample_graph, warn_of_units
from rpdask.clustering.columns.scale import divided
from rpdask.clustering.fit import fit_many
from rpdask.clustering.memory import cached
from rpdask.clustering.model import Model, Totals
from rpdask.clustering.passes.labels import Labeller
from rpdask.clustering.settings import Settings
from rpdask.graphs.run import compute
from rpdask.io import Dataset
from rpdask.io.fingerprints import require_unchanged
from rpdask.nearest.scaling import Scaler
from rpdask.nearest.tiles import tile_of, valid_rows
from rpdask.operations.continuing import Start, centres_of, with_changes
from rpdask.operations.labels import KeptLabels
from rpdask.operations.running import Needs, require_columns, running
from rpdask.operations.storing import Destination

# A silhouette compares every pair of the sample, and needs a few rows of each cluster.
_LEAST_ROWS, _ROWS_PER_CLUSTER, _MOST_ROWS = 2048, 8, 8192


class Clustering(NamedTuple):
    model: Model
    # None where no row was labelled.
    totals: Totals | None = None
    # None where they went to a Destination.
    labels: KeptLabels | None = None
    silhouette: float | None = None


def fit(
    data: Dataset,
    settings: Settings,
    ks: Sequence[Any] = (),
    *,
    start: Start = None,
    into: Sequence[Destination] = (),
    checkpoint: Any = None,
) -> list[Clustering]:
    """A clustering for each k, from the same reads. Labels are kept, unless each k goes `into`."""
    ks, options = ks or [settings.n_clusters], {"init": centres_of(start), "checkpoint": checkpoint}
    if isinstance(start, Model):
        require_columns(data, start.centers.shape[1], start.columns, "init")
        options["scale"] = start.scale if start.settings.scale == settings.scale else None
    if into:
        from rpdask.results.rasters import check_grid  # It loads zarr.

        for output in into[0].outputs:
            check_grid(output, data)
            if output.target.suffix == ".csv":
                from rpdask.results.tables import check_kept

                check_kept(output.target, data, features=into[0].partition)
    with running("cluster", data, fit_needs(data.rows, settings, ks, *into[:1])):
        held = replace(data, rows=cached(data.rows))
        models = fit_many(held.rows, settings, ks, weights=data.weights, **options)
        models = [with_changes(replace(model, columns=data.columns), start) for model in models]
        warn_of_units(held.rows, data.weights, models[-1], data.columns)
        if not into:
            return [Clustering(m, *KeptLabels.compute(m, data, held.rows)) for m in models]
        scores = silhouettes(held, models) if len(models) > 1 else [None]
        require_unchanged(data.rows, data.weights)
        return [
            Clustering(model, place.store(model, held), silhouette=score)
            for model, place, score in zip(models, into, scores, strict=True)
        ]


def fit_needs(
    rows: da.Array, settings: Settings, ks: Sequence[Any], into: Destination | None = None
) -> Needs:
    if len(ks) > 1:  # Their sums are held side by side.
        settings = replace(settings, n_clusters=min(sum(ks), len(rows)))
    return replace((into or Destination()).needs(rows, settings), fit=settings)


def predict(data: Dataset, model: Model, into: Destination) -> Clustering:
    require_columns(data, model.centers.shape[1], model.columns)
    with running("predict", data, predict_needs(data.rows, model, into)):
        named = replace(model, columns=model.columns or data.columns)
        return Clustering(model, into.store(named, data))


def predict_needs(rows: da.Array, model: Model, into: Destination) -> Needs:
    return replace(into.needs(rows, model.settings), held=model.centers.nbytes)


def silhouettes(data: Dataset, models: Sequence[Model]) -> list[float | None]:
    """Rousseeuw's (1987), on one uniform sample. None for one cluster, or for one for each row."""
    from sklearn.metrics import silhouette_score

    first, k = models[0], max(len(model.centers) for model in models)
    count = min(max(_LEAST_ROWS, _ROWS_PER_CLUSTER * k), _MOST_ROWS)
    graph = sample_graph(data.rows, data.weights, count)
    rows, _ = compute("sample", graph, rows=len(data.rows))[0].item()
    points, valid = valid_rows(divided(rows, first.divisors), first.settings.metric == "cosine")
    if not valid.any():
        return [None] * len(models)
    # In standard coordinates, since the pairs' distances come from products.
    rows, points = rows[valid], tile_of(points[valid], Scaler.around(points[valid])).standard
    scores: list[float | None] = []
    for model in models:
        labels = Labeller(model).label(0, rows)[0]
        labels = labels[kept := labels >= 0]
        is_defined = 1 < len(np.unique(labels)) < len(labels)
        scores.append(float(silhouette_score(points[kept], labels)) if is_defined else None)
    return scores
