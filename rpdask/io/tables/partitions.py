"""Tables that arrive from tasks, such as a Dask data frame's partitions or parsed text."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import pyarrow as pa
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from rpdask.graphs.run import compute
from rpdask.io.arrays.in_memory import from_dask
from rpdask.io.parts import reading
from rpdask.io.tables.columns import SAMPLE_ROWS, Columns, Roles, filled, kinds_of
from rpdask.io.tables.ids import Key
from rpdask.io.tables.kept import selected
from rpdask.io.tables.table import Table
from rpdask.io.tables.vectors import is_number


@dataclass(frozen=True)
class Outline:
    """What the client learns of a partition."""

    count: int
    kinds: dict[str, list[pa.DataType]]
    samples: dict[str, pa.Array]

    @classmethod
    def of(cls, table: pa.Table, is_first: bool) -> "Outline":
        """Later partitions give one cell each, which is all that a column starting empty needs."""
        columns = dict(zip(table.column_names, table.columns, strict=True))
        count = SAMPLE_ROWS if is_first else 1
        cells = {name: filled(c, count) for name, c in columns.items() if not is_number(c.type)}
        samples = {name: cells[name] for name in cells if len(cells[name])}
        return cls(len(table), {name: [c.type] for name, c in columns.items()}, samples)

    @classmethod
    def joined(cls, outlines: Iterable["Outline"]) -> "Outline":
        outlines = [outline for outline in outlines if outline.count]
        fields = ((name, kind) for o in outlines for name in o.kinds for kind in o.kinds[name])
        samples = {name: o.samples[name] for o in reversed(outlines) for name in o.samples}
        return cls(sum(outline.count for outline in outlines), kinds_of(fields), samples)

    def columns(self, name: str, index: Key = ()) -> Columns:
        if not self.count:
            raise ValueError(f"{name} has no rows")
        return Columns(name, self.kinds, lambda _: self.samples, index)


class Partitions(Table):
    """`source` gives lazy tables of `sizes` rows, which hold the named columns where they exist."""

    def __init__(
        self, columns: Columns, sizes: list[int], source: Callable[[list[str]], list[Delayed]]
    ) -> None:
        self.columns, self.sizes = columns, list(filter(None, sizes))
        self._all_sizes, self._source = sizes, source

    def _filled(self, names: list[str]) -> list[Any]:
        return [p for p, size in zip(self._source(names), self._all_sizes, strict=True) if size]

    def pieces(self, names: list[str]) -> list[Delayed]:
        select = dask.delayed(partial(_select, names))
        return [select(p, size) for p, size in zip(self._filled(names), self.sizes, strict=True)]

    def heads(self, names: list[str], counts: dict[int, int]) -> list[pa.Table]:
        partitions, head = self._filled(names), dask.delayed(partial(_head, names))
        return compute("open", [head(partitions[i], count) for i, count in counts.items()])[0]

    def array(
        self, names: list[str], convert: Callable[[Any], Any], like: Any, roles: Roles
    ) -> da.Array:
        name, partitions, rest = f"rpdask-read-{uuid4().hex}", self._filled(names), like.shape[1:]
        block = partial(_block, self.columns.name, names, convert)
        tasks: dict[Any, Task] = {}
        for i, (partition, size) in enumerate(zip(partitions, self.sizes, strict=True)):
            key = (name, i, *[0] * len(rest))
            tasks[key] = Task(key, block, TaskRef(partition.key), size)
        graph = HighLevelGraph.from_collections(name, tasks, partitions)
        array = da.Array(graph, name, (tuple(self.sizes), *((n,) for n in rest)), meta=like)
        return from_dask(array) if rest else array


def _select(names: list[str], table: pa.Table, size: int) -> pa.Table:
    if len(table) != size:
        raise ValueError("the table has changed since it was opened")
    return selected(table, names)


def _head(names: list[str], table: pa.Table, count: int) -> pa.Table:
    # A slice would be sent with all of its partition.
    head = _select(names, table[:count], count)
    return pa.table([pa.concat_arrays(column.chunks) for column in head.columns], names)


def _block(name: str, names: list[str], convert: Any, table: pa.Table, size: int) -> Any:
    with reading(name):
        return convert(_select(names, table, size))
