"""A stored clustering: the model, and what the labelling pass found."""

import time
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import dask.array as da
import numpy as np

from rpdask.clustering.model import Model, Totals
from rpdask.graphs.run import compute
from rpdask.io.dataset import Dataset
from rpdask.io.extras import require
from rpdask.io.fingerprints import Fingerprint, attach, guarded
from rpdask.io.location import Location
from rpdask.io.zarr.arrays import refuse_absent_rows
from rpdask.results import rasters
from rpdask.results.profiles import examples, profile
from rpdask.results.records import apart_from, load_record, read_record, write_record
from rpdask.results.staging import location_of, staged
from rpdask.results.stores import (
    in_long_runs,
    open_result,
    row_writes,
    seal,
    staged_group,
    write_array,
    write_coordinates,
)
from rpdask.results.texts import cluster_texts

if TYPE_CHECKING:
    from rpdask.clustering.passes.labels import Assignment

KIND = "clusters"
_TABLES = (".csv", ".parquet")


def save_model(
    path: Any,
    model: Model,
    overwrite: bool = False,
    run: dict[str, Any] | None = None,
    totals: Totals | None = None,
) -> None:
    with staged_group(path, overwrite=overwrite) as group:
        facts = _write_totals(group, totals) if totals else {}
        seal(group, KIND, {**write_record(group, model), **facts, "run": run or {}})


def load_model(path: Any) -> Model:
    return load_record(KIND, Model, path)


def load_clustering(stored: Location) -> tuple[Model, Totals | None, da.Array | None]:
    """The labels are lazy, and refuse a result that has been replaced. A model alone has none."""
    fingerprint, group = Fingerprint.of([stored]), open_result(stored, KIND)
    model: Model = read_record(group, Model)
    totals = read_record(group, Totals) if "sizes" in group else None
    labels: Any = group.get("labels")
    if labels is not None:
        refuse_absent_rows(labels, f"{stored}/labels", None)
        labels = da.from_array(labels, labels.chunks, name=False, meta=np.empty(0, labels.dtype))
        attach(labels, fingerprint)
        labels = guarded(labels)
    fingerprint.require_unchanged()
    return model, totals, labels


def _write_totals(group: Location, totals: Totals, taken: Collection[str] = ()) -> dict[str, Any]:
    write_array(group / "sizes", totals.sizes, apart_from(taken, "cluster"))
    write_array(group / "errors", totals.errors, apart_from(taken, "cluster"))
    counts = {"invalid": int(totals.invalid), "outliers": int(totals.outliers)}
    return {**counts, "inertia": totals.inertia, "agreement": totals.agreement}


def check_clustering_output(path: Any, *, partition: bool) -> None:
    """Refuse what the output's format cannot hold. Cheap, so call it before the fit."""
    if (target := location_of(path)).suffix in _TABLES:
        require("pyarrow")
        if partition and not target.local:
            raise ValueError(
                f"{target}: partition needs a local output; at a URL it could be left half-written"
            )


class Labelled(NamedTuple):
    """Rows, their model and their lazy labels, with what else is to be stored."""

    model: Model
    dataset: Dataset
    assignment: Assignment
    codes: da.Array | None = None
    density: da.Array | None = None
    partition: bool = False
    run: Mapping[str, Any] = {}


def write_clustering(paths: list[Any], labelled: Labelled) -> Totals:
    """Label the rows in one read, and store them at each path in the format that it names."""
    dataset, assignment = labelled.dataset, labelled.assignment
    with ExitStack() as stack:
        writers = []
        # Groups are put in place last, so that a failed run leaves an earlier model as it was.
        for path in sorted(paths, key=lambda path: location_of(path).suffix != ".zarr"):
            new = stack.enter_context(staged(path, inputs=dataset.locations))
            writers.append(_WRITERS[location_of(path).suffix](new, labelled))
        lazy, finishers = zip(*writers, strict=True)
        totals, done = compute("labels", assignment.totals, lazy, rows=dataset.rows.shape[0])
        for finish, computed in zip(finishers, done, strict=True):
            finish(totals.item(), computed)
    return totals.item()


# What to compute with the labels, and what to call with the Totals and its result.
_Writer = tuple[Any, Callable[[Totals, Any], None]]


def _table_writer(file: Location, labelled: Labelled) -> _Writer:
    from rpdask.results import partitions, tables

    model, dataset, assignment, _, density, partition, _ = labelled
    columns = {"label": assignment.labels, "distance": assignment.distances}
    if model.settings.outliers:
        columns["outlier_score"] = assignment.scores
    if density is not None:
        columns["density"] = density
    writer = (partitions.PartitionWriter if partition else tables.TableWriter)(file, dataset)
    facts = {"settings": asdict(model.settings)}
    return writer.writes(columns), lambda totals, _: writer.finish(totals.sizes, facts)


def _raster_writer(file: Location, labelled: Labelled) -> _Writer:
    raster = rasters.RasterWriter(file, labelled.dataset)
    return raster.writes(labelled.assignment.labels), lambda *_: raster.finish(-1, ["label"])


def _group_writer(group: Location, labelled: Labelled) -> _Writer:
    model, dataset, assignment, codes, density, _, run = labelled
    per_row = {
        "labels": assignment.labels,
        "distances": assignment.distances,
        "outlier_scores": assignment.scores,
        "density": density,
        "ids": dataset.ids,
    }
    start, taken = time.perf_counter(), dataset.grid.dimensions if dataset.grid else ()
    writes = [row_writes(group / name, v, dataset) for name, v in per_row.items() if v is not None]
    if codes is not None:
        writes.append(row_writes(group / "codes", codes, dataset, *apart_from(taken, "projection")))
    labels, distances = map(in_long_runs, (assignment.labels, assignment.distances))
    shown = examples(labels, distances, len(model.centers))

    def finish(totals: Totals, computed: Any) -> None:
        seconds = {**run.get("seconds", {}), "labels": time.perf_counter() - start}
        facts = {
            **write_record(group, replace(model, columns=model.columns or dataset.columns), taken),
            "weighted": dataset.weights is not None,
            **_write_totals(group, totals, taken),
            "input": dataset.name,
            "rows": int(dataset.rows.shape[0]),
            "run": {**run, "seconds": seconds},
        }
        for record in computed[0]:
            facts |= write_record(group, record.item(), taken)
        write_coordinates(group, dataset)
        seal(group, KIND, facts)

    return ([shown, *descriptions(dataset, assignment, model)], writes), finish


def descriptions(dataset: Dataset, assignment: Assignment, model: Model) -> list[da.Array]:
    """Lazy 0-d arrays of the records that say what each cluster holds, as far as the input can."""
    lazy = [
        profile(dataset, assignment.labels, len(model.centers)),
        cluster_texts(dataset, assignment.labels, assignment.distances, model.masses),
    ]
    return [record for record in lazy if record is not None]


_WRITERS = {
    ".zarr": _group_writer,
    **dict.fromkeys(_TABLES, _table_writer),
    **dict.fromkeys(rasters.SUFFIXES, _raster_writer),
}
