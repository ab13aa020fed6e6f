"""What dedup and select store: a Zarr group for the report, tables, and the surviving rows."""

from dataclasses import replace
from operator import getitem
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array

from rpdask.curation.segments import gathered
from rpdask.graphs.run import compute
from rpdask.io.arrays.in_memory import held
from rpdask.io.dataset import Dataset
from rpdask.results.rows import write_rows
from rpdask.results.staging import location_of, staged
from rpdask.results.stores import row_writes, seal, staged_group, write_array, write_coordinates


def per_row(values: Any, dataset: Dataset) -> da.Array:
    return values if isinstance(values, da.Array) else held(values, dataset.rows.chunks[0])


def ids_at(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """The ids of the rows numbered, or without ids their numbers."""
    if dataset.ids is None:
        return rows
    return compute("ids", gathered(dataset.ids[:, None], rows))[0][:, 0]


def write_table(
    path: Any,
    dataset: Dataset,
    columns: dict[str, np.ndarray],
    facts: dict[str, Any],
    only: np.ndarray | None = None,
    features: bool = False,
) -> None:
    from rpdask.results.tables import TableWriter

    lazy = {name: per_row(values, dataset) for name, values in columns.items()}
    with staged(path, inputs=dataset.locations) as file:
        writer, marks = TableWriter(file, dataset), None if only is None else per_row(only, dataset)
        compute("write", writer.writes(lazy, marks, features), rows=len(dataset.rows))
        writer.finish(None, facts)


def write_survivors(path: Any, dataset: Dataset, survives: np.ndarray) -> None:
    """They keep their ids, which for rows without any are their numbers in the input."""
    if location_of(path).suffix != ".zarr":
        write_table(path, dataset, {}, {"kind": "rows"}, survives, features=True)
        return
    if not survives.any():
        raise ValueError(f"{location_of(path)}: no row survives, so there is nothing to store")
    numbers = da.arange(len(survives), chunks=dataset.rows.chunks[:1], dtype=np.int64)
    rows, ids = dataset.rows, numbers if dataset.ids is None else dataset.ids
    rows, ids = (_only(values, survives, dataset) for values in (rows, ids))
    write_rows(path, replace(dataset, rows=rows, ids=ids, grid=None))


def write_group(
    path: Any,
    dataset: Dataset,
    facts: dict[str, Any],
    for_rows: dict[str, Any],
    **others: tuple[np.ndarray, str],
) -> None:
    """`others` are vectors, each with the name of its dimension."""
    with staged_group(path, inputs=dataset.locations) as group:
        writes = [
            row_writes(group / name, per_row(v, dataset), dataset) for name, v in for_rows.items()
        ]
        compute("write", *writes, rows=len(dataset.rows))
        for name, (values, dimension) in others.items():
            write_array(group / name, values, [dimension])
        if for_rows:
            write_coordinates(group, dataset)
        seal(group, facts["kind"], {"input": dataset.name, "rows": len(dataset.rows), **facts})


def _only(values: da.Array, is_wanted: np.ndarray, dataset: Dataset) -> da.Array:
    """Block by block, which also serves sparse rows."""
    starts = np.cumsum([0, *values.chunks[0][:-1]])
    sizes = tuple(np.add.reduceat(is_wanted, starts, dtype=np.int64).tolist())
    axes = "ij"[: values.ndim]
    return da.blockwise(
        getitem, axes, values, axes, per_row(is_wanted, dataset), "i",
        adjust_chunks={"i": sizes}, meta=meta_from_array(values), align_arrays=False,
        name=f"rpdask-only-{uuid4().hex}",
    )  # fmt: skip
