"""Tables that arrive from tasks, such as a Dask data frame's partitions or parsed text."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import compress, starmap
from typing import Any

import dask
import dask.array as da
import pyarrow as pa
from dask.delayed import Delayed

from rpdask.graphs.executor import active_client
from rpdask.graphs.run import compute, persist
from rpdask.io import text
from rpdask.io.arrays.in_memory import from_dask
from rpdask.io.parts import reading
from rpdask.io.tables import spill
from rpdask.io.tables.columns import SAMPLE_ROWS, Columns, Roles, filled, kinds_of
from rpdask.io.tables.ids import Key, may_be_unnamed
from rpdask.io.tables.kept import array_of, copied, selected
from rpdask.io.tables.table import Convert, Table
from rpdask.io.tables.vectors import is_number


@dataclass(frozen=True)
class Outline:
    """What the client learns of a partition."""

    count: int
    kinds: dict[str, list[pa.DataType]]
    samples: dict[str, pa.Array]

    @classmethod
    def of(cls, table: pa.Table, is_first: bool) -> Outline:
        """Later partitions give one cell each, which is all that a column starting empty needs."""
        columns = dict(zip(table.column_names, table.columns, strict=True))
        count = SAMPLE_ROWS if is_first else 1
        shown = (n for n, c in columns.items() if not is_number(c.type) or may_be_unnamed(n))
        cells = {name: filled(columns[name], count) for name in shown}
        samples = {name: cells[name] for name in cells if len(cells[name])}
        return cls(len(table), {name: [c.type] for name, c in columns.items()}, samples)

    @classmethod
    def joined(cls, outlines: Iterable[Outline]) -> Outline:
        outlines = [outline for outline in outlines if outline.count]
        fields = ((name, kind) for o in outlines for name in o.kinds for kind in o.kinds[name])
        samples = {name: o.samples[name] for o in reversed(outlines) for name in o.samples}
        return cls(sum(outline.count for outline in outlines), kinds_of(fields), samples)

    def columns(self, name: str, index: Key = ()) -> Columns:
        return Columns(name, self.kinds, lambda _: self.samples, index)


class Partitions(Table):
    """`source` gives lazy tables of `sizes` rows, which hold the named columns where they exist."""

    def __init__(
        self, columns: Columns, sizes: list[int], source: Callable[[list[str]], list[Delayed]]
    ) -> None:
        if not any(sizes):
            raise ValueError(f"{columns.name} has no rows")
        self.columns, self.sizes = columns, list(filter(None, sizes))
        self._sized = lambda names: list(compress(zip(source(names), sizes, strict=True), sizes))

    def pieces(self, names: list[str]) -> list[Delayed]:
        return list(starmap(dask.delayed(partial(_select, names)), self._sized(names)))

    def heads(self, names: list[str], counts: dict[int, int]) -> list[pa.Table]:
        sized, head = self._sized(names), dask.delayed(partial(_head, names))
        return compute("open", [head(sized[i][0], count) for i, count in counts.items()])[0]

    def array(self, names: list[str], convert: Convert, like: Any, roles: Roles) -> da.Array:
        block = partial(_block, self.columns.name, names, convert)
        calls = [(partial(block, size), [piece]) for piece, size in self._sized(names)]
        array = array_of("rpdask-read", calls, self.sizes, like)
        return from_dask(array) if like.ndim > 1 else array


def parsed_once(parsers: Iterable[Callable[[], Any]]) -> tuple[list[Delayed], list[Any]]:
    """Each gives a table, which stays on its worker, and what the client learns of it."""
    calls, held = list(parsers), spill.HELD_BYTES // text.PIECE_BYTES
    # A cluster's workers spill by themselves.
    if folder := len(calls) > held and not active_client() and spill.Spill():
        calls[held:] = [partial(_spilled, folder, call) for call in calls[held:]]
    (parsed,) = persist("parse", [dask.delayed(call)() for call in calls])
    tables = [each[0] for each in parsed]
    if folder:
        tables[held:] = map(dask.delayed(partial(folder.read)), tables[held:])
    return tables, compute("open", [each[1] for each in parsed])[0]


def _spilled(folder: spill.Spill, parse: Callable[[], Any]) -> tuple[str, Any]:
    table, outline = parse()
    return folder.write(table), outline


def _select(names: list[str], table: pa.Table, size: int) -> pa.Table:
    if len(table) != size:
        raise ValueError("the table has changed since it was opened")
    return selected(table, names)


def _head(names: list[str], table: pa.Table, count: int) -> pa.Table:
    return copied(_select(names, table[:count], count))


def _block(name: str, names: list[str], convert: Convert, size: int, table: pa.Table) -> Any:
    with reading(name):
        return convert(_select(names, table, size))
