"""The steps that fit a clustering or label rows with one."""

from dataclasses import replace

import numpy as np

from rpdask.clustering.fit import fit_many
from rpdask.clustering.memory import cached
from rpdask.clustering.model import Model
from rpdask.clustering.passes.labels import assign, bucket_codes
from rpdask.io import Dataset
from rpdask.io.location import Location
from rpdask.jobs.actions.job import Facts, Job, described, found, open_input, require_same_columns
from rpdask.jobs.steps.clustering import Cluster, Labelling, Predict
from rpdask.results.clusters import load_model, write_clustering
from rpdask.results.staging import Output


def cluster(step: Cluster, job: Job) -> Facts:
    init = _centers_at(step.locate(step.init)) if step.init else None
    dataset = open_input(step)
    dataset = replace(dataset, rows=cached(dataset.rows))
    models = fit_many(
        dataset.rows,
        step.settings(),
        step.ks,
        weights=dataset.weights,
        init=init,
        checkpoint=job.checkpoint,
    )
    each = [_label(step, job, *pair, dataset) for pair in zip(job.outputs, models, strict=True)]
    several = {name: [facts[name] for facts in each] for name in each[0]}
    return described(dataset) | (several if len(each) > 1 else each[0])


def predict(step: Predict, job: Job) -> Facts:
    model = load_model(step.locate(step.model))
    chosen: Facts = {"on_invalid": step.on_invalid, "outliers": step.outliers}
    changes = {name: value for name, value in chosen.items() if value is not None}
    model = replace(model, settings=replace(model.settings, **changes))
    dataset = open_input(step, model.centers.nbytes)
    require_same_columns(dataset, model)
    return described(dataset) | _label(step, job, job.output, model, dataset)


def _label(step: Labelling, job: Job, output: Output, model: Model, dataset: Dataset) -> Facts:
    totals = write_clustering(
        output,
        model,
        dataset,
        assign(dataset.rows, model, dataset.weights),
        codes=bucket_codes(dataset.rows, model) if step.codes else None,
        partition=step.partition,
        run=job.history,
    )
    facts = {**found(model, totals.sizes), "inertia": totals.inertia}
    if model.settings.on_invalid == "skip":
        facts["invalid_rows"] = int(totals.invalid)
    if model.settings.outliers:
        facts["outliers"] = int(totals.outliers)
    return facts


def _centers_at(source: Location) -> np.ndarray:
    from rpdask.dictionaries import atoms_of  # It loads the lasso kernels.

    return atoms_of(source, "init")
