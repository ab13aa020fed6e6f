"""Tables whose rows any task can read again, such as Parquet files."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, groupby, pairwise
from math import prod
from typing import Any

import dask
import dask.array as da
import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from rpdask.io.arrays.in_memory import from_sparse, held, is_sparse
from rpdask.io.chunking import block_rows, even_runs, joined, require_within_limits
from rpdask.io.parts import Part, reading, stack
from rpdask.io.tables.columns import (
    SAMPLE_ROWS,
    Columns,
    Roles,
    filled,
    kinds_of,
    require_columns,
    require_few_columns,
)
from rpdask.io.tables.ids import UNNAMED_INDEX
from rpdask.io.tables.table import Convert, Table
from rpdask.io.tables.vectors import plain
from rpdask.nearest.sparse import stacked

# Takes columns, rows from the start of a run, and a fitting batch length. Gives batches or tables.
Read = Callable[[list[str], slice, int], Iterable[Any]]

# Of kept columns. Few enough for long texts to fit in memory.
_PIECE_ROWS = 2**14
# So that a batch of vectors is decoded within a core's cache.
_BATCHES_A_BLOCK = 16


@dataclass(frozen=True)
class Fragment:
    name: str
    schema: pa.Schema
    count: int
    read: Read
    # Lengths of the runs of rows that are decoded from their start. None: any row can be reached.
    runs: list[int] | None = None


def batch_rows(names: list[str], length: int) -> int:
    """How much of a block of `length` rows to decode at once. Each column has a fixed cost."""
    return max(1, min(length, length * len(names) // _BATCHES_A_BLOCK))


def held_fragment(name: str, table: pa.Table) -> Fragment:
    return Fragment(name, table.schema, len(table), partial(_read_held, table))


def _read_held(table: pa.Table, names: list[str], rows: slice, length: int) -> list[Any]:
    return table.select(names)[rows].to_batches()


def gathered(batches: Iterable[Any], least: int, size: Any = len) -> Iterator[pa.Table]:
    """Neighbours of one schema, as tables of at least that size where there are enough."""
    for _, alike in groupby(map(_as_table, batches), lambda table: table.schema):
        tables, total = [], 0
        for table in alike:
            tables.append(table)
            if (total := total + size(table)) >= least:
                yield pa.concat_tables(tables)
                tables, total = [], 0
        yield from [pa.concat_tables(tables)] if tables else ()


def _as_table(batch: Any) -> pa.Table:
    """`pa.table` would export even a table through the C interface, and import it again."""
    return batch if isinstance(batch, pa.Table) else pa.Table.from_batches([batch])


def extended(fragment: Fragment, added: dict[str, Any]) -> Fragment:
    """With columns that are not stored: each a range, or an array of the one value in all rows."""
    added = {name: value for name, value in added.items() if name not in fragment.schema.names}
    schema = fragment.schema
    for name, value in added.items():
        schema = schema.append(pa.field(name, getattr(value, "type", pa.int64())))
    read = partial(_read_extended, fragment.read, added) if added else fragment.read
    return replace(fragment, schema=schema, read=read)


def _read_extended(
    read: Read, added: dict[str, Any], names: list[str], rows: slice, length: int
) -> Iterator[Any]:
    stored, start = [name for name in names if name not in added], rows.start
    if len(stored) == len(names):
        yield from read(names, rows, length)
        return
    batches: Any = read(stored, rows, length) if stored else [range(rows.stop - start)]
    for batch in batches:
        columns = {}
        for name in names:
            if (value := added.get(name)) is None:
                columns[name] = batch[name]
            elif isinstance(value, range):
                columns[name] = value.start + value.step * np.arange(start, start + len(batch))
            else:
                columns[name] = value.take(np.zeros(len(batch), np.int32))
        start += len(batch)
        yield pa.table(columns)


def _with_periods(fragment: Fragment) -> Fragment:
    """pandas stores a period as its ordinal number. It reads as text here, such as 2024-01."""
    schema, read = fragment.schema, fragment.read
    has_any = b'"period[' in (schema.metadata or {}).get(b"pandas", b"")
    for column in schema.pandas_metadata["columns"] if has_any else ():
        name, dtype = column["field_name"], column["numpy_type"]
        if dtype.startswith("period[") and name in schema.names:
            schema = schema.set(schema.get_field_index(name), pa.field(name, pa.string()))
            read = partial(_read_period, read, name, dtype)
    return replace(fragment, schema=schema, read=read)


def _read_period(read: Read, name: str, dtype: str, names: list[str], *args: Any) -> Iterator[Any]:
    from pandas.api.types import pandas_dtype

    for table in map(_as_table, read(names, *args)):
        if name in names:
            periods = pandas_dtype(dtype).__from_arrow__(plain(table[name]))
            texts = pa.array(np.asarray(periods.astype(str)), pa.string(), periods.isna())
            table = table.set_column(names.index(name), name, texts)
        yield table


def _with_range_index(fragments: list[Fragment]) -> tuple[list[Fragment], tuple[str, ...]]:
    """pandas stores an evenly spaced index in the metadata alone. Also gives the index's levels."""
    ranges: list[dict[str, range]] = []
    levels: dict[str, None] = {}
    # The metadata of wide tables is slow to parse, and is mostly the same.
    for _, alike in groupby(fragments, lambda f: (f.count, f.schema.metadata)):
        first, *more = alike
        stated = (first.schema.pandas_metadata or {}).get("index_columns", ())
        ranges += [found := {}] * (1 + len(more))
        for level in stated:
            if isinstance(level, str):
                levels |= {level: None} if level in first.schema.names else {}
            elif len(steps := range(level["start"], level["stop"], level["step"])) == first.count:
                is_named = level["name"] is not None and level["name"] not in first.schema.names
                found[name := str(level["name"]) if is_named else UNNAMED_INDEX] = steps
                levels |= {name: None} if is_named or steps != range(first.count) else {}
    ranges = [{name: found[name] for name in found if name in levels} for found in ranges]
    return list(map(extended, fragments, ranges, strict=True)), tuple(levels)


def _class_labels(schemas: list[pa.Schema]) -> frozenset[str]:
    """Hugging Face stores a class as its number, and says so in the metadata alone."""
    stated = {(schema.metadata or {}).get(b"huggingface", b"") for schema in schemas}
    infos = (json.loads(text)["info"] for text in stated if b"ClassLabel" in text)
    features = (item for info in infos for item in info["features"].items())
    return frozenset(name for name, feature in features if _is_class(feature))


def _is_class(feature: Any) -> bool:
    """Also of a list of classes, such as one for each token."""
    if isinstance(feature, list):
        return _is_class(feature[0])
    is_list = feature.get("_type") in ("List", "LargeList", "Sequence")
    return _is_class(feature["feature"]) if is_list else feature.get("_type") == "ClassLabel"


class Fragments(Table):
    """With `fill_absent`, a column that some fragments lack is null there, and not an error."""

    def __init__(
        self,
        name: str,
        fragments: list[Fragment],
        fill_absent: bool = False,
        in_memory: bool = False,
    ) -> None:
        self.in_memory = in_memory
        if not (fragments := [fragment for fragment in fragments if fragment.count]):
            raise ValueError(f"{name} has no rows")
        require_within_limits(name, (sum(fragment.count for fragment in fragments),))
        require_few_columns(name, max(len(fragment.schema) for fragment in fragments))
        self.stored, index = _with_range_index(list(map(_with_periods, fragments)))
        schemas = [schema for schema, _ in groupby(fragment.schema for fragment in self.stored)]
        kinds = kinds_of((field.name, field.type) for schema in schemas for field in schema)
        if any(len(set(schema.names)) < len(schema) for schema in schemas):
            raise ValueError(f"{name} has columns with the same name")
        nulls = dict.fromkeys(kinds, pa.nulls(1))
        self.fragments = [
            f if len(f.schema) == len(kinds) else extended(f, nulls) for f in self.stored
        ]
        self.stored = self.fragments if fill_absent else self.stored
        self.columns = Columns(name, kinds, self._sample, index, _class_labels(schemas))
        self.spans = [
            (fragment, slice(*edges))
            for fragment in self.fragments
            for edges in pairwise([0, *accumulate(_piece_sizes(fragment))])
        ]
        self.sizes = [rows.stop - rows.start for _, rows in self.spans]

    def _sample(self, names: list[str]) -> dict[str, pa.Array]:
        found: dict[str, pa.Array] = {}
        for fragment, rows in self.spans:
            absent = (name for name in names if name not in found)
            wanted = [name for name in absent if fragment.schema.field(name).type != pa.null()]
            with reading(fragment.name):
                batches = fragment.read(wanted, rows, SAMPLE_ROWS) if wanted else ()
                for batch in gathered(batches, SAMPLE_ROWS):
                    cells = {name: filled(batch[name]) for name in wanted if name not in found}
                    found |= {name: cells[name] for name in cells if len(cells[name])}
                    if all(name in found for name in wanted):
                        break
            if len(found) == len(names):
                break
        return found

    def pieces(self, names: list[str]) -> list[Delayed]:
        calls = (
            partial(_table, f.name, f.read, names, rows, _PIECE_ROWS) for f, rows in self.spans
        )
        return [dask.delayed(call)() for call in calls]

    def heads(self, names: list[str], counts: dict[int, int]) -> list[pa.Table]:
        spans: list[tuple[Fragment, slice]] = []
        for i, count in counts.items():
            f, start = self.spans[i][0], self.spans[i][1].start
            # Neighbours are read together, since each read opens the file.
            follows = spans and spans[-1][0] is f and spans[-1][1].stop == start
            spans.append((f, slice(spans.pop()[1].start if follows else start, start + count)))
        return [_table(f.name, f.read, names, rows, rows.stop - rows.start) for f, rows in spans]

    def array(self, names: list[str], convert: Convert, like: Any, roles: Roles) -> da.Array:
        return stack(self._parts(names, convert, like, roles), _cost(roles))

    def _parts(self, names: list[str], convert: Any, like: Any, roles: Roles) -> list[Part]:
        parts, needed = [], set(names).intersection([*roles.features, roles.weights])
        length = block_rows(_cost(roles))
        for stored, f in zip(self.stored, self.fragments, strict=True):
            if stored is not f:
                require_columns(stored.name, stored.schema.names, needed)
            read = partial(_block, f.read, names, convert, like, length)
            shape, mean = (f.count, *like.shape[1:]), roles.stored_values or 0
            nonzeros = round(f.count * mean) if is_sparse(like) else None
            parts.append(Part(f.name, shape, like.dtype, read, f.runs, nonzeros=nonzeros))
        return parts


class Held(Fragments):
    """A table in this process, whose columns become arrays once."""

    def __init__(self, name: str, table: pa.Table, index: tuple[str, ...] | None = None) -> None:
        super().__init__(name, [held_fragment(name, table)], in_memory=True)
        self.columns = self.columns if index is None else replace(self.columns, index=index)

    def array(self, names: list[str], convert: Convert, like: Any, roles: Roles) -> da.Array:
        (part,) = self._parts(names, convert, like, roles)
        with reading(part.name):
            values = part.read(slice(0, part.shape[0]))
        if is_sparse(like):
            return from_sparse(values)
        return held(values, even_runs(len(values), block_rows(roles.width)))


def _piece_sizes(fragment: Fragment) -> list[int]:
    runs = fragment.runs
    return joined(runs, _PIECE_ROWS) if runs else even_runs(fragment.count, _PIECE_ROWS)


def _cost(roles: Roles) -> int:
    """The values in a row."""
    return roles.width if roles.stored_values is None else max(1, round(2 * roles.stored_values))


def _table(name: str, read: Read, names: list[str], rows: slice, length: int) -> pa.Table:
    with reading(name):
        table = pa.concat_tables(map(_as_table, read(names, rows, length)))
        _require_rows(len(table), rows)
        return table


def _block(
    read: Read, names: list[str], convert: Any, like: Any, length: int, rows: slice
) -> np.ndarray:
    # A block of about the usual length is joined in one step, and a longer one is filled.
    count = rows.stop - rows.start
    least = count if count < 2 * length else batch_rows(names, length)
    tables, done = gathered(read(names, rows, length), least), 0
    if is_sparse(like):
        _require_rows((sparse := stacked(list(map(convert, tables)))).shape[0], rows)
        return sparse
    for table in tables:
        if len(table) == count:
            return convert(table)
        if not done:
            block = _empty((count, *like.shape[1:]), like.dtype)
        block[done : done + len(table)] = convert(table)
        done += len(table)
    _require_rows(done, rows)
    return block


def _empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Arrow's pool reuses its pages, where NumPy would have the system clear new ones."""
    buffer = None if dtype.hasobject else pa.allocate_buffer(prod(shape) * dtype.itemsize)
    return np.ndarray(shape, dtype, buffer)


def _require_rows(count: int, rows: slice) -> None:
    if count != rows.stop - rows.start:
        raise ValueError("the file has changed since it was opened")
