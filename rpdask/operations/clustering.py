"""Finding clusters, and labelling rows with them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import dask.array as da

from rpdask.clustering.columns.notice import warn_of_units
from rpdask.clustering.fit import fit_many
from rpdask.clustering.memory import cached
from rpdask.clustering.model import Model, Totals
from rpdask.clustering.settings import Settings
from rpdask.io import Dataset
from rpdask.io.fingerprints import require_unchanged
from rpdask.operations.comparing import silhouettes
from rpdask.operations.continuing import Start, centres_of, with_changes
from rpdask.operations.labels import KeptLabels
from rpdask.operations.needs import Needs
from rpdask.operations.running import require_columns, running
from rpdask.operations.storing import Destination
from rpdask.results.rasters import check_grid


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
    for output in into[0].outputs if into else ():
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
    needs = replace(into.needs(data.rows, model.settings), held=model.centers.nbytes)
    with running("predict", data, needs):
        return Clustering(
            model, into.store(replace(model, columns=model.columns or data.columns), data)
        )
