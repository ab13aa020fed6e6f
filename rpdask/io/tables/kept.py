"""Columns that are carried along beside the rows, and read only when they are asked for."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, pairwise
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
import pyarrow as pa
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from rpdask.graphs.run import compute
from rpdask.io.tables.ids import as_text
from rpdask.io.tables.vectors import is_number, is_text, plain, without_views


@dataclass(frozen=True)
class KeptColumns:
    schema: pa.Schema
    # Gives lazy tables of the named columns, of `sizes` rows each.
    pieces: Callable[[list[str]], list[Any]] = field(repr=False)
    sizes: Sequence[int] = field(repr=False)

    def __bool__(self) -> bool:
        """`keep="all"` may find no column."""
        return len(self.schema) > 0

    def blocks(self, sizes: Sequence[int]) -> da.Array:
        """A vector whose blocks are Arrow tables of `sizes` rows, such as `rows.chunks[0]`.

        It is for `map_rows` and its like, and cannot be sliced, rechunked or computed as an array.
        """
        pieces, starts = self.pieces(self.schema.names), [0, *accumulate(self.sizes)]
        calls = []
        for start, stop in pairwise([0, *accumulate(sizes)]):
            first, last = (bisect_right(starts, row) - 1 for row in (start, stop - 1))
            join = partial(_joined, self.schema, start - starts[first], stop - start)
            calls.append((join, pieces[first : last + 1]))
        return array_of("rpdask-kept", calls, sizes, np.empty(0, object))

    def compute(self) -> pa.Table:
        if not self:
            return pa.table({})
        (tables,) = compute("open", self.pieces(self.schema.names))
        return _joined(self.schema, 0, sum(self.sizes), *tables)


def array_of(name: str, calls: list[Any], sizes: Sequence[int], like: Any) -> da.Array:
    """One task for each block. A call is a function, and the lazy pieces that it takes."""
    name, rest = f"{name}-{uuid4().hex}", like.shape[1:]
    tasks: dict[Any, Task] = {}
    for i, (function, pieces) in enumerate(calls):
        key = (name, i, *[0] * len(rest))
        tasks[key] = Task(key, function, *(TaskRef(piece.key) for piece in pieces))
    graph = HighLevelGraph.from_collections(name, tasks, [p for _, each in calls for p in each])
    return da.Array(graph, name, (tuple(sizes), *((n,) for n in rest)), meta=like)


def _joined(schema: pa.Schema, skip: int, count: int, *tables: pa.Table) -> pa.Table:
    whole = concatenated(tables, schema)
    return whole if count == len(whole) else copied(whole.slice(skip, count))


def copied(table: pa.Table) -> pa.Table:
    """A slice would keep all of its piece in memory, and be sent with it."""
    columns = [pa.concat_arrays(c.chunks) if c.chunks else c for c in table.columns]
    return pa.table(columns, schema=table.schema)


def common_type(kinds: list[pa.DataType]) -> pa.DataType:
    """A type that holds a column's values from all pieces: text, if no other does."""
    kinds = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in kinds]
    kinds = [without_views(kind) for kind in kinds if kind != pa.null()]
    if not kinds or any(map(is_text, kinds)):
        return pa.large_string()
    try:
        schemas = [pa.schema({"": kind}) for kind in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowInvalid, pa.ArrowTypeError:
        return pa.float64() if all(map(is_number, kinds)) else pa.large_string()


def common_schema(kinds: dict[str, list[pa.DataType]], names: Iterable[str]) -> pa.Schema:
    return pa.schema((name, common_type(kinds[name])) for name in names)


def concatenated(tables: Iterable[pa.Table], schema: pa.Schema) -> pa.Table:
    """Tables whose columns may differ, end to end."""
    return pa.concat_tables(_conformed(selected(t, schema.names), schema) for t in tables)


def selected(table: pa.Table, names: list[str]) -> pa.Table:
    """A column that the table lacks is null."""
    columns = dict(zip(table.column_names, table.columns, strict=True))
    return pa.table([columns.get(name, pa.nulls(len(table))) for name in names], names)


def _conformed(table: Any, schema: pa.Schema) -> pa.Table:
    columns = []
    for column, kind in zip(table.columns, schema.types, strict=True):
        if column.null_count == len(column):
            column = pa.nulls(len(column), kind)
        elif column.type != kind:
            column = as_text(column) if is_text(kind) else plain(column).cast(kind)
        columns.append(column)
    return pa.table(columns, schema=schema)
