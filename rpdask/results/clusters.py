"""A stored clustering: the model, and what the labelling pass found."""

import time
from collections.abc import Collection
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np

from rpdask.clustering.model import Model, Totals
from rpdask.graphs.run import compute
from rpdask.io.dataset import Dataset
from rpdask.io.extras import require
from rpdask.io.location import Location
from rpdask.io.zarr.arrays import refuse_absent_rows
from rpdask.results import rasters
from rpdask.results.examples import examples
from rpdask.results.per_row import row_writes, write_coordinates
from rpdask.results.profiles import descriptions
from rpdask.results.records import apart_from, load_record, read_record, write_record
from rpdask.results.staging import location_of, staged
from rpdask.results.stores import in_long_runs, open_result, seal, staged_group, write_array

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


def load_model(path: Any, storage_options: dict[str, Any] | None = None) -> Model:
    return load_record(path, KIND, Model, storage_options)


def load_totals(path: Any, storage_options: dict[str, Any] | None = None) -> Totals | None:
    """None for a model that was stored without labelling any rows."""
    group = open_result(path, KIND, storage_options=storage_options)
    return read_record(group, Totals) if "sizes" in group else None


def load_labels(path: Any, storage_options: dict[str, Any] | None = None) -> da.Array | None:
    """The stored labels, lazily; None for a model alone."""
    labels: Any = open_result(path, KIND, storage_options=storage_options).get("labels")
    if labels is None:
        return None
    refuse_absent_rows(labels, f"{location_of(path, storage_options)}/labels", None)
    return da.from_array(labels, labels.chunks, name=False, meta=np.empty(0, labels.dtype))


def _write_totals(group: Location, totals: Totals, taken: Collection[str] = ()) -> dict[str, Any]:
    write_array(group / "sizes", totals.sizes, apart_from(taken, "cluster"))
    write_array(group / "errors", totals.errors, apart_from(taken, "cluster"))
    counts = {"invalid": int(totals.invalid), "outliers": int(totals.outliers)}
    return {**counts, "inertia": totals.inertia, "agreement": totals.agreement}


def check_clustering_output(path: Any, *, codes: bool = False, partition: bool = False) -> None:
    """Refuse what the output's format cannot hold. Cheap, so call it before the fit."""
    target = location_of(path)
    if target.suffix not in (".zarr", *_TABLES, *rasters.SUFFIXES):
        raise ValueError(f"{target}: end the output's name with .zarr, .parquet, .csv or .tif")
    if target.suffix in _TABLES:
        require("pyarrow")
    if codes and target.suffix != ".zarr":
        raise ValueError(f"{target}: bucket codes need a .zarr output")
    if partition and target.suffix not in _TABLES:
        raise ValueError(f"{target}: partition needs a .parquet or .csv output")
    if partition and not target.local:
        raise ValueError(
            f"{target}: partition needs a local output; at a URL it could be left half-written"
        )


def write_clustering(
    path: Any,
    model: Model,
    dataset: Dataset,
    assignment: "Assignment",
    *,
    codes: da.Array | None = None,
    overwrite: bool = False,
    partition: bool = False,
    run: dict[str, Any] | None = None,
) -> Totals:
    """Label the rows in one read, and store the result in the format that `path` names."""
    check_clustering_output(path, codes=codes is not None, partition=partition)
    if location_of(path).suffix == ".zarr":
        return _write_group(path, model, dataset, assignment, codes, overwrite, run or {})
    if location_of(path).suffix in rasters.SUFFIXES:
        with staged(path, overwrite=overwrite, inputs=dataset.locations) as new:
            raster = rasters.RasterWriter(new, dataset)
            totals, _ = _label(dataset, assignment.totals, raster.writes(assignment.labels))
            raster.finish(-1, ["label"])
        return totals.item()
    from rpdask.results import partitions, tables

    columns = {"label": assignment.labels, "distance": assignment.distances}
    if model.settings.outliers:
        columns["outlier_score"] = assignment.scores
    with staged(path, overwrite=overwrite, inputs=dataset.locations) as new:
        writer = (partitions.PartitionWriter if partition else tables.TableWriter)(new, dataset)
        totals, _ = _label(dataset, assignment.totals, writer.writes(columns))
        writer.finish(totals.item().sizes, {"settings": asdict(model.settings)})
    return totals.item()


def _write_group(
    path: Any,
    model: Model,
    dataset: Dataset,
    assignment: "Assignment",
    codes: da.Array | None,
    overwrite: bool,
    run: dict[str, Any],
) -> Totals:
    per_row = {
        "labels": assignment.labels,
        "distances": assignment.distances,
        "outlier_scores": assignment.scores,
    }
    if dataset.ids is not None:
        per_row["ids"] = dataset.ids
    with staged_group(path, overwrite=overwrite, inputs=dataset.locations) as group:
        start, taken = time.perf_counter(), dataset.grid.dimensions if dataset.grid else ()
        writes = [row_writes(group / name, values, dataset) for name, values in per_row.items()]
        if codes is not None:
            writes.append(
                row_writes(group / "codes", codes, dataset, *apart_from(taken, "projection"))
            )
        shown = examples(
            in_long_runs(assignment.labels), in_long_runs(assignment.distances), len(model.centers)
        )
        records = [shown, *descriptions(dataset, assignment, model)]
        totals, records, *_ = _label(dataset, assignment.totals, records, *writes)
        seconds = {**run.get("seconds", {}), "labels": time.perf_counter() - start}
        facts = {
            **write_record(group, replace(model, columns=model.columns or dataset.columns), taken),
            "weighted": dataset.weights is not None,
            **_write_totals(group, totals.item(), taken),
            "input": dataset.name,
            "rows": int(dataset.rows.shape[0]),
            "run": {**run, "seconds": seconds},
        }
        for record in records:
            facts |= write_record(group, record.item(), taken)
        write_coordinates(group, dataset)
        seal(group, KIND, facts)
    return totals.item()


def _label(dataset: Dataset, *lazy: Any) -> tuple[Any, ...]:
    return compute("labels", *lazy, rows=dataset.rows.shape[0])
