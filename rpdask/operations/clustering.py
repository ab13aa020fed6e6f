"""Finding clusters, and labelling rows with them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import ceil, log2
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from rpdask.clustering.fit import fit_many
from rpdask.clustering.memory import cached
from rpdask.clustering.model import Model, Totals
from rpdask.clustering.passes.buckets import bucket_codes
from rpdask.clustering.passes.labels import assign
from rpdask.clustering.settings import Settings
from rpdask.io import Dataset
from rpdask.io.fingerprints import require_unchanged
from rpdask.operations.labels import KeptLabels
from rpdask.operations.needs import Needs
from rpdask.operations.running import require_columns, running
from rpdask.results import rasters

# A label, a distance and a score.
LABEL_BYTES = 12
CODE_BYTES = 8


@dataclass(frozen=True)
class Destination:
    """Where a clustering is stored, and what is stored with it."""

    path: Any = None
    codes: bool = False
    partition: bool = False
    # Asked when the writing begins, for what the result keeps of the run so far.
    history: Callable[[], dict[str, Any]] = dict

    def needs(self, rows: da.Array, settings: Settings) -> Needs:
        """Of labelling `rows` with a model that has these settings."""
        count, width = map(int, rows.shape)
        projections = settings.n_projections
        projections = ceil(log2(count)) if projections == "log" else projections
        needs = Needs(
            held=min(settings.nominal_k, count) * width * max(4, rows.dtype.itemsize),
            per_row=LABEL_BYTES + self.codes * CODE_BYTES * projections,
        )
        if self.partition:
            from rpdask.results.partitions import BLOCKS_HELD

            return replace(needs, blocks=BLOCKS_HELD)
        return needs


class Clustering(NamedTuple):
    model: Model
    totals: Totals
    # None where they went to a Destination.
    labels: KeptLabels | None = None


def fit(
    data: Dataset,
    settings: Settings,
    ks: Sequence[Any] = (),
    *,
    init: Any = None,
    into: Sequence[Destination] = (),
    checkpoint: Any = None,
) -> list[Clustering]:
    """A clustering for each k, from the same reads. Labels are kept, unless each k goes `into`."""
    ks, centres = ks or [settings.n_clusters], centres_of(init)
    for each in into:
        rasters.check_grid(each.path, data)
    with running("cluster", data, fit_needs(data.rows, settings, ks, *into[:1])):
        rows = cached(data.rows)
        models = fit_many(
            rows, settings, ks, weights=data.weights, init=centres, checkpoint=checkpoint
        )
        models = [replace(model, columns=data.columns) for model in models]
        if not into:
            return [Clustering(model, *KeptLabels.compute(model, data, rows)) for model in models]
        require_unchanged(data.rows, data.weights)
        return [_store(replace(data, rows=rows), *pair) for pair in zip(models, into, strict=True)]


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
        return _store(data, model, into)


def _store(data: Dataset, model: Model, into: Destination) -> Clustering:
    from rpdask.results.clusters import write_clustering

    totals = write_clustering(
        into.path,
        model,
        data,
        assign(data.rows, model, data.weights),
        codes=bucket_codes(data.rows, model) if into.codes else None,
        partition=into.partition,
        run=into.history(),
    )
    return Clustering(model, totals)


def centres_of(init: Any) -> np.ndarray | None:
    """From an array, a file, or a fitted or stored model."""
    if init is None:
        return None
    if hasattr(init, "fit"):
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(init)
        return init.cluster_centers_
    if isinstance(init, str) and init in ("k-means++", "random"):
        raise ValueError(f"init takes centres, not {init!r}; leave it out to start from buckets")
    from rpdask.operations.coding import atoms_of  # It loads the lasso kernels.

    return atoms_of(init, "init")
