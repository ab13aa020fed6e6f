"""Columns that are carried along beside the rows, and read only when they are asked for."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, pairwise
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
import pyarrow as pa
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from rpdask.graphs.run import compute
from rpdask.io.chunking import even_runs
from rpdask.io.tables.columns import kinds_of
from rpdask.io.tables.ids import as_text
from rpdask.io.tables.vectors import is_number, is_text, plain


@dataclass(frozen=True)
class KeptColumns:
    schema: pa.Schema
    # Gives lazy tables of the named columns, of `sizes` rows each.
    pieces: Callable[[list[str]], list[Any]] = field(repr=False)
    sizes: Sequence[int] = field(repr=False)

    @classmethod
    def of_arrays(cls, arrays: dict[str, da.Array]) -> "KeptColumns":
        """Vectors of one length, of numbers or text."""
        # Short enough for a piece of long texts to fit in memory.
        sizes = even_runs(len(next(iter(arrays.values()))), 2**16)
        kinds = {
            name: pa.large_string()
            if array.dtype.kind in "OSTU"
            else pa.from_numpy_dtype(array.dtype)
            for name, array in arrays.items()
        }

        def pieces(names: list[str]) -> list[Delayed]:
            columns = (arrays[name].rechunk((tuple(sizes),)).to_delayed() for name in names)
            return [
                dask.delayed(_table_of)(names, *blocks) for blocks in zip(*columns, strict=True)
            ]

        return cls(pa.schema(kinds), pieces, sizes)

    def blocks(self, sizes: Sequence[int], names: list[str] | None = None) -> da.Array:
        """A vector whose blocks are Arrow tables of `sizes` rows, such as `rows.chunks[0]`.

        It is for `map_rows` and its like, and cannot be sliced, rechunked or computed as an array.
        """
        schema = pa.schema(map(self.schema.field, self.schema.names if names is None else names))
        pieces, starts = self.pieces(schema.names), [0, *accumulate(self.sizes)]
        name = f"rpdask-kept-{uuid4().hex}"
        tasks: dict[Any, Task] = {}
        for i, (start, stop) in enumerate(pairwise([0, *accumulate(sizes)])):
            first, last = (bisect_right(starts, row) - 1 for row in (start, stop - 1))
            join = partial(_joined, schema, start - starts[first], stop - start)
            tasks[name, i] = Task(
                (name, i), join, *(TaskRef(p.key) for p in pieces[first : last + 1])
            )
        graph = HighLevelGraph.from_collections(name, tasks, pieces)
        return da.Array(graph, name, (tuple(sizes),), meta=np.empty(0, object))

    def compute(self) -> pa.Table:
        (tables,) = compute("open", self.pieces(self.schema.names))
        return _joined(self.schema, 0, sum(self.sizes), *tables)


def _table_of(names: list[str], *blocks: np.ndarray) -> pa.Table:
    return pa.table([b.tolist() if b.dtype.kind in "OSTU" else b for b in blocks], names)


def _joined(schema: pa.Schema, skip: int, count: int, *tables: pa.Table) -> pa.Table:
    parts = []
    for table in tables:
        parts.append(conformed(table.slice(skip, count), schema))
        skip, count = 0, count - len(parts[-1])
    # A slice would keep all of its piece in memory, and be sent with it.
    columns = pa.concat_tables(parts).columns
    return pa.table([pa.concat_arrays(c.chunks) if c.chunks else c for c in columns], schema=schema)


def common_type(kinds: list[pa.DataType]) -> pa.DataType:
    """A type that holds a column's values from all pieces: text, if no other does."""
    kinds = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in kinds]
    kinds = [kind for kind in kinds if kind != pa.null()]
    if not kinds or any(map(is_text, kinds)):
        return pa.large_string()
    try:
        schemas = [pa.schema({"": kind}) for kind in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        return pa.float64() if all(map(is_number, kinds)) else pa.large_string()


def concatenated(tables: list[pa.Table]) -> pa.Table:
    """Tables whose columns may differ, end to end."""
    kinds = kinds_of((field.name, field.type) for table in tables for field in table.schema)
    schema = pa.schema((name, common_type(kinds[name])) for name in kinds)
    if len(tables) == 1 or not kinds:
        return pa.concat_tables(tables or [pa.table({})])
    return pa.concat_tables(conformed(selected(t, schema.names), schema) for t in tables)


def selected(table: pa.Table, names: list[str]) -> pa.Table:
    """A column that the table lacks is null."""
    columns = dict(zip(table.column_names, table.columns, strict=True))
    return pa.table([columns.get(name, pa.nulls(len(table))) for name in names], names)


def conformed(table: Any, schema: pa.Schema) -> pa.Table:
    columns = []
    for column, kind in zip(table.columns, schema.types, strict=True):
        if column.null_count == len(column):
            column = pa.nulls(len(column), kind)
        elif column.type != kind:
            column = as_text(column) if is_text(kind) else plain(column).cast(kind)
        columns.append(column)
    return pa.table(columns, schema=schema)
