"""JSON Lines. A file is parsed once, when it is opened, and its numbers stay on the workers."""

import json
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from rpdask.io import text
from rpdask.io.dataset import Dataset
from rpdask.io.location import Location, name_of_all
from rpdask.io.options import ReadOptions
from rpdask.io.parts import reading
from rpdask.io.tables import ids, vectors
from rpdask.io.tables.cells import to_arrow
from rpdask.io.tables.columns import (
    filled,
    holds_vectors,
    listed,
    may_hold_vectors,
    named_beside,
    require_few_columns,
)
from rpdask.io.tables.formats.streams import spooled
from rpdask.io.tables.kept import common_schema, concatenated
from rpdask.io.tables.partitions import Outline, Partitions, parsed_once
from rpdask.io.text import Lines

# The column of lines that are bare lists.
_VALUES = "values"
# Every key becomes a column, so keys that are data, such as words, would take quadratic memory.
_KEY, _BYTES_TO_TRY, _MOST_CELLS_A_BYTE = re.compile(rb'"([^"\\]{1,80})":'), 2**18, 4
# Enough of a text to tell that it is no number.
_SHORT_TEXT = 32


def read(files: list[Location], options: ReadOptions) -> list[Dataset]:
    name = name_of_all(files)
    if len(files) == 1 and text.is_compressed(files[0]):
        # One task would have to hold all of it.
        tables = map(partial(_needed, options), _tables(Lines(files[0]), options))
        return [spooled(name, tables).dataset(options)]
    with reading(name):
        pieces = [lines for file in files for lines in text.cut(file)]
    parsed, outlines = parsed_once(partial(_parse, p, options, p == pieces[0]) for p in pieces)
    if len(files) == 1 and files[0].suffix == ".json" and sum(o.count for o in outlines) == 1:
        raise ValueError(f"{name} holds one JSON value; JSON Lines has one object for each row")
    columns, sizes = Outline.joined(outlines).columns(name), [each.count for each in outlines]
    return [Partitions(columns, sizes, lambda _: parsed).dataset(options)]


def _parse(lines: Lines, options: ReadOptions, is_first: bool) -> tuple[pa.Table, Outline]:
    tables = [_needed(options, table) for table in _tables(lines, options)] or [pa.table({})]
    outline = Outline.joined(Outline.of(table, is_first) for table in tables)
    if len(tables) > 1:
        tables = [concatenated(tables, common_schema(outline.kinds, outline.kinds))]
    return tables[0], outline


def _needed(options: ReadOptions, table: pa.Table) -> pa.Table:
    """Text that is not asked for, and is neither an id nor vectors, is cut short to save memory."""
    asked = {options.id_column, *listed(options.columns), *named_beside(options)}
    for i, (name, kind) in enumerate(zip(table.column_names, table.schema.types, strict=True)):
        is_asked = name in asked or listed(options.keep) == ["all"] or ids.is_id(name) or i == 0
        if is_asked or not vectors.is_text(kind):
            continue
        cells = filled(table[name])
        if not holds_vectors(kind, cells) and not may_hold_vectors(name, kind, cells):
            table = table.set_column(i, name, pc.utf8_slice_codeunits(table[name], 0, _SHORT_TEXT))
    return table


def _tables(lines: Lines, options: ReadOptions) -> Iterator[pa.Table]:
    with reading(lines.file.name):
        above = 0
        for data, count in _ahead((data, text.occurrences(data, b"\n")) for data in lines.blocks()):
            if data and not data.isspace():
                _require_few_keys(data, count)
                yield _table(data.removeprefix(b"\xef\xbb\xbf"), options, lines, above)
            above += count


def _ahead(blocks: Iterator[tuple[bytes, int]]) -> Iterator[tuple[bytes, int]]:
    """The next block is decompressed while this one is parsed."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, blocks, None)
        while (block := coming.result()) is not None:
            coming = pool.submit(next, blocks, None)
            yield block


def _require_few_keys(data: bytes, lines: int) -> None:
    require_few_columns("it", data.count(b'":', 0, data.find(b"\n")))
    keys = set(_KEY.findall(data, 0, _BYTES_TO_TRY))
    if len(keys) * lines > _MOST_CELLS_A_BYTE * max(len(data), text.PIECE_BYTES):
        raise ValueError(
            f"its lines have {len(keys):,} or more keys between them, which as columns pass the "
            f"limit of {_MOST_CELLS_A_BYTE} cells for each byte; store the vectors as lists"
        )


def _table(data: bytes, options: ReadOptions, lines: Lines, above: int) -> pa.Table:
    # A line must fit in a block.
    whole = arrow_json.ReadOptions(use_threads=False, block_size=min(len(data) + 1, 2**31 - 1))
    parse = partial(arrow_json.read_json, read_options=whole)
    with suppress(pa.ArrowInvalid):
        table = parse(pa.BufferReader(data))
        # Arrow takes text for a time wherever it can.
        times = [field.name for field in table.schema if pa.types.is_timestamp(field.type)]
        if times:
            as_text = arrow_json.ParseOptions(pa.schema((name, pa.string()) for name in times))
            table = parse(pa.BufferReader(data), parse_options=as_text).select(table.column_names)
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
        except RecursionError:
            cause = "is nested too deeply"
        else:
            is_list = isinstance(record, list)
            is_vector = is_list and not any(isinstance(v, list | dict) for v in record)
            if is_vector or isinstance(record, dict):
                yield {_VALUES: record} if is_vector else record
                continue
            cause = "is not one record"
        number += lines.first_line_number()
        raise ValueError(f"line {number} {cause}; JSON Lines has one object on each line")
