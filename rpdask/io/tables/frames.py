"""Data frames: pandas, Dask, and whatever Arrow can take."""

from dataclasses import replace
from functools import partial
from typing import Any

import dask
import numpy as np
import pyarrow as pa

from rpdask.graphs.run import compute
from rpdask.io.arrays.in_memory import from_numpy, held
from rpdask.io.dataset import Dataset
from rpdask.io.options import ReadOptions
from rpdask.io.tables.columns import Roles, choose_roles, is_id, usual_width
from rpdask.io.tables.pieces import Piece, dataset_of, piece_of

_NAME = "the data frame"
_SAMPLE_ROWS = 1024


def from_frame(frame: Any, options: ReadOptions) -> Dataset:
    if dask.is_dask_collection(frame):
        return _from_dask(frame, options)
    index = None
    if hasattr(frame, "index"):
        index = _index_name(frame) if _is_keyed(frame) else None
        table = _from_pandas(frame, index, options)
    else:
        table = pa.table(frame)
    roles = _roles(table, index, options)
    rows, weights, ids = piece_of(table, roles)
    dataset = Dataset(from_numpy(rows), columns=roles.features, name=_NAME, in_memory=True)
    sizes = dataset.rows.chunks[0]
    weights, ids = (None if vector is None else held(vector, sizes) for vector in (weights, ids))  # type: ignore[assignment]
    return replace(dataset, weights=weights, ids=ids)  # type: ignore[arg-type]


def _is_keyed(frame: Any) -> bool:
    """Whether the index does more than count the rows."""
    return frame.index.name is not None or not np.array_equal(frame.index, np.arange(len(frame)))


def _outline(partition: Any) -> tuple[int, bool]:
    return len(partition), _is_keyed(partition)


def _index_name(frame: Any) -> str:
    name = frame.index.name
    return "__index_level_0__" if name is None or name in frame.columns else str(name)


def _roles(table: pa.Table, index: str | None, options: ReadOptions) -> Roles:
    return choose_roles(table.schema, _NAME, options, index=[index] if index else [])


def _from_pandas(frame: Any, index: str | None, options: ReadOptions) -> pa.Table:
    table = {str(name): _as_arrow(column, options) for name, column in frame.items()}
    if len(table) < frame.shape[1]:
        raise ValueError(f"{_NAME} has columns with the same name")
    if index is not None:
        labels = frame.index.map(str) if frame.index.nlevels > 1 else frame.index
        table[index] = _as_arrow(labels.to_series(name="id"), options)
    return pa.table(table)


def _as_arrow(column: Any, options: ReadOptions) -> pa.Array:
    import pandas as pd

    if column.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {_NAME} has it in column {column.name!r}")
    try:
        return pa.array(column.sparse.to_dense() if hasattr(column, "sparse") else column)
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        name = str(column.name)
        chosen = options.columns is not None or is_id(name) or name == options.id_column
        # Passing it over as text would drop a feature for the sake of one bad cell.
        if not chosen and pd.to_numeric(column, errors="coerce").notna().mean() >= 0.5:
            raise ValueError(f"{_NAME}: column {name!r} mixes numbers and text") from None
        return pa.array(column.astype(str))


def _from_dask(frame: Any, options: ReadOptions) -> Dataset:
    partitions = frame.to_delayed()
    (outlines,) = compute("open", [dask.delayed(_outline)(partition) for partition in partitions])
    sizes, keyed = zip(*outlines, strict=True)
    index = _index_name(frame) if any(keyed) else None
    if not any(sizes):
        raise ValueError(f"{_NAME} has no rows")
    first = next(partition for partition, size in zip(partitions, sizes, strict=True) if size)
    head = _from_pandas(compute("open", first.head(_SAMPLE_ROWS))[0], index, options)
    roles = _roles(head, index, options)
    widths = [usual_width(head[name]) for name in roles.features]
    read = dask.delayed(partial(_piece, index=index, roles=roles, widths=widths, options=options))
    pieces = [read(partition) for partition, size in zip(partitions, sizes, strict=True) if size]
    dataset = dataset_of(pieces, list(filter(None, sizes)), piece_of(head, roles), roles)
    return replace(dataset, name=_NAME)


def _piece(
    partition: Any, index: str | None, roles: Roles, widths: list[int], options: ReadOptions
) -> Piece:
    return piece_of(_from_pandas(partition, index, options), roles, widths)
