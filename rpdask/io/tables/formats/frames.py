"""pandas and Dask data frames."""

from dataclasses import replace
from functools import partial
from typing import Any

import dask
import numpy as np
import pandas as pd
import pyarrow as pa

from rpdask.graphs.run import compute
from rpdask.io.dataset import Dataset
from rpdask.io.options import ReadOptions
from rpdask.io.parts import reading
from rpdask.io.tables.cells import to_arrow
from rpdask.io.tables.columns import require_few_columns
from rpdask.io.tables.fragments import Held
from rpdask.io.tables.ids import Key
from rpdask.io.tables.partitions import Outline, Partitions

_NAME = "the data frame"


def from_object(frame: Any, options: ReadOptions) -> Dataset:
    require_few_columns(_NAME, len(frame.columns))
    if dask.is_dask_collection(frame):
        return _from_dask(frame, options)
    index = _levels(frame) if _is_keyed(frame) else ()
    return Held(_NAME, _table(index, options, None, frame), index).dataset(options)


def _from_dask(frame: Any, options: ReadOptions) -> Dataset:
    from dask.dataframe.utils import make_meta

    partitions, index = frame.to_delayed(), _levels(make_meta(frame))
    outline = dask.delayed(partial(_outline, index, options))
    (found,) = compute("open", [outline(p, i == 0) for i, p in enumerate(partitions)])
    outlines, keyed = zip(*found, strict=True)
    columns = Outline.joined(outlines).columns(_NAME, index)
    if not any(keyed):
        kinds = {name: kinds for name, kinds in columns.kinds.items() if name not in index}
        columns = replace(columns, kinds=kinds, index=())

    def source(names: list[str]) -> list[Any]:
        return list(map(dask.delayed(partial(_table, index, options, names)), partitions))

    return Partitions(columns, [each.count for each in outlines], source).dataset(options)


def _outline(index: Key, options: ReadOptions, frame: Any, is_first: bool) -> tuple[Outline, bool]:
    return Outline.of(_table(index, options, None, frame), is_first), _is_keyed(frame)


def _is_keyed(frame: pd.DataFrame) -> bool:
    """Whether the index does more than count the rows."""
    return frame.index.name is not None or not np.array_equal(frame.index, np.arange(len(frame)))


def _levels(frame: pd.DataFrame) -> Key:
    """Names for the levels of the index, as pandas gives them in Parquet."""
    return tuple(
        f"__index_level_{i}__" if name is None or name in frame.columns else str(name)
        for i, name in enumerate(frame.index.names)
    )


def _table(index: Key, options: ReadOptions, names: list[str] | None, frame: Any) -> pa.Table:
    columns = {str(name): column for name, column in frame.items()}
    if len(columns) < frame.shape[1]:
        raise ValueError(f"{_NAME} has columns with the same name")
    columns |= {name: frame.index.get_level_values(i).to_series() for i, name in enumerate(index)}
    arrays = {}
    for name in columns if names is None else names:
        if (column := columns[name]).dtype.kind == "c":
            raise ValueError(f"Complex data not supported: {_NAME} has it in column {name!r}")
        with reading(_NAME):
            cells = column.sparse.to_dense() if hasattr(column, "sparse") else column
            # Arrow would store a period as its ordinal number.
            cells = cells.astype("string") if isinstance(cells.dtype, pd.PeriodDtype) else cells
            arrays[name] = to_arrow(name, cells, options, is_index=name in index)
    return pa.table(arrays)
