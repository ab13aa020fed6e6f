"""JSON Lines. A file is parsed once, when it is opened, and its numbers stay on the workers."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import dask
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from rpdask.graphs.run import compute, persist
from rpdask.io import text
from rpdask.io.dataset import Dataset
from rpdask.io.location import Location, name_of_all
from rpdask.io.options import ReadOptions
from rpdask.io.parts import reading
from rpdask.io.tables import ids, vectors
from rpdask.io.tables.cells import to_arrow
from rpdask.io.tables.columns import filled, holds_vectors, listed
from rpdask.io.tables.formats.streams import spooled
from rpdask.io.tables.kept import concatenated
from rpdask.io.tables.partitions import Outline, Partitions
from rpdask.io.tables.table import dataset_of
from rpdask.io.text import Lines

# The column of lines that are bare lists.
_VALUES = "values"


def read(files: list[Location], options: ReadOptions) -> list[Dataset]:
    name = name_of_all(files)
    if len(files) == 1 and text.is_compressed(files[0]):
        # One task would have to hold all of it.
        tables = _tables(Lines(files[0]), options)
        return [
            dataset_of(
                spooled(
                    name,
                    tables
                    if options.keep or options.text_column
                    else map(partial(_needed, options), tables),
                ),
                options,
            )
        ]
    with reading(name):
        pieces = [lines for file in files for lines in text.cut(file)]
    parse = [
        dask.delayed(partial(_parse, lines, options, lines == pieces[0]))() for lines in pieces
    ]
    (parsed,) = persist("parse", parse)
    (outlines,) = compute("open", [each[1] for each in parsed])

    def source(names: list[str]) -> list[Any]:
        """Text that only some rows need is parsed again when they do."""
        return [
            each[0]
            if all(name in held or name not in outline.kinds for name in names)
            else dask.delayed(partial(_again, lines, options, names))()
            for lines, each, (outline, held) in zip(pieces, parsed, outlines, strict=True)
        ]

    columns = Outline.joined(outline for outline, _ in outlines).columns(name)
    return [
        dataset_of(Partitions(columns, [outline.count for outline, _ in outlines], source), options)
    ]


def _parse(lines: Lines, options: ReadOptions, is_first: bool) -> tuple[pa.Table, Any]:
    """The columns that a fit may need, an outline of all, and the names of those held whole."""
    tables, outlines, dropped = [], [], set()
    for table in _tables(lines, options):
        outlines.append(Outline.of(table, is_first))
        tables.append(_needed(options, table))
        dropped |= set(table.column_names) - set(tables[-1].column_names)
    outline = Outline.joined(outlines)
    return concatenated(tables), (outline, set(outline.kinds) - dropped)


def _again(lines: Lines, options: ReadOptions, names: list[str]) -> pa.Table:
    tables = _tables(lines, options)
    return concatenated([t.select([n for n in names if n in t.column_names]) for t in tables])


def _needed(options: ReadOptions, table: pa.Table) -> pa.Table:
    """Without text that is neither an id nor vectors."""

    def is_needed(name: str) -> bool:
        kind = table[name].type
        if name in (
            table.column_names[0],
            options.id_column,
            *listed(options.columns),
        ) or ids.is_id(name):
            return True
        if not vectors.is_text(kind):
            return True
        return holds_vectors(kind, cells if len(cells := filled(table[name])) else None)

    return table.select(list(filter(is_needed, table.column_names)))


def _tables(lines: Lines, options: ReadOptions) -> Iterator[pa.Table]:
    with reading(lines.file.name):
        above = 0
        for data in lines.blocks():
            if data.strip() if len(data) < 2**10 else not data.isspace():
                yield _table(data.removeprefix(b"\xef\xbb\xbf"), options, lines, above)
            above += data.count(b"\n")


def _table(data: bytes, options: ReadOptions, lines: Lines, above: int) -> pa.Table:
    # A line must fit in a block.
    whole = arrow_json.ReadOptions(use_threads=False, block_size=min(len(data) + 1, 2**31 - 1))
    with suppress(pa.ArrowInvalid):
        table = arrow_json.read_json(pa.BufferReader(data), whole)
        # Arrow takes text for a time wherever it can.
        times = [field.name for field in table.schema if pa.types.is_timestamp(field.type)]
        if times:
            as_text = arrow_json.ParseOptions(pa.schema((name, pa.string()) for name in times))
            table = arrow_json.read_json(pa.BufferReader(data), whole, as_text).select(
                table.column_names
            )
        if not any(_has_rounded_integers(table[name]) for name in table.column_names):
            return table
    records = list(_records(data, lines, above))
    names = dict.fromkeys(chain.from_iterable(records))
    return pa.table({n: to_arrow(n, [record.get(n) for record in records], options) for n in names})


def _has_rounded_integers(column: pa.ChunkedArray) -> bool:
    """Arrow reads an integer beyond int64, such as a hash, as a float."""
    return column.type == pa.float64() and 2**63 <= (pc.max(pc.abs(column)).as_py() or 0) < 2**130


def _records(data: bytes, lines: Lines, above: int) -> Iterator[dict[str, Any]]:
    """For what Arrow refuses: a key whose type changes, bare lists, and lines that are wrong."""
    for number, line in enumerate(data.split(b"\n"), above):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except ValueError as error:
            cause = f"is not JSON ({getattr(error, 'msg', 'not UTF-8')})"
        else:
            is_vector = isinstance(record, list) and not any(
                isinstance(v, list | dict) for v in record
            )
            if is_vector or isinstance(record, dict):
                yield {_VALUES: record} if is_vector else record
                continue
            cause = "is not one record"
        number += lines.first_line_number()
        raise ValueError(f"line {number} {cause}; JSON Lines has one object on each line")
