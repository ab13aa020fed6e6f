"""CSV and TSV. A file is parsed once, when it is opened, and its numbers stay on the workers."""

import io
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, islice, takewhile
from typing import Any, NamedTuple

import dask
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rpdask.graphs.run import compute, persist
from rpdask.io.dataset import Dataset
from rpdask.io.location import Location, name_of_all
from rpdask.io.options import ReadOptions
from rpdask.io.tables import ids, printed, vectors
from rpdask.io.tables.columns import (
    Columns,
    Roles,
    choose_roles,
    filled,
    kinds_of,
    listed,
    named_beside,
)
from rpdask.io.tables.csv import findings, numerals, totals
from rpdask.io.tables.csv.findings import Finding
from rpdask.io.tables.csv.records import Records, reading_text
from rpdask.io.tables.csv.sniffing import Sheet, sniff
from rpdask.io.tables.kept import common_type
from rpdask.io.tables.partitions import Partitions
from rpdask.io.tables.table import dataset_of
from rpdask.io.text import Lines, cut, opened

_SAMPLE_CHARACTERS = 2**17
_SAMPLE_LINES = 12
# The features of a parsed piece, as one column. No heading reads so, since headings are trimmed.
_ROWS = " rows"


@dataclass(frozen=True)
class _Plan:
    roles: Roles
    # The features and weights that are plain numbers.
    numeric: list[str]
    # The columns that a row of totals adds up, features or not.
    summed: list[str]
    # Columns of text that may turn out to be features.
    doubtful: list[str]

    @property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(column for key in self.roles.keys for column in key))


class _Outline(NamedTuple):
    sums: totals.Sums
    findings: dict[str, Finding]
    # The types that ids and kept columns need in the first row, the inner ones and the last.
    kinds: list[dict[str, pa.DataType]]


def read(files: list[Location], options: ReadOptions) -> list[Dataset]:
    sheets = _sheets(files, options)
    lines = {file: _cut_between_records(file, options.encoding) for file, _ in sheets}
    columns = _columns(sheets, options)
    while True:
        plan = _plan(columns, sheets, options)
        pieces = [
            (number, Records(part, sheet.delimiter, sheet.names, sheet.skip, decimal))
            for number, (file, sheet) in enumerate(sheets)
            for decimal in [_decimal_mark(file, sheet, plan, options)]
            for part in lines[file]
        ]
        (parsed,) = persist("parse", [dask.delayed(partial(_parse, r, plan))() for _, r in pieces])
        (outlines,) = compute("open", [each[1] for each in parsed])
        if (learnt := _with_late_features(columns, plan, outlines)) is None:
            break
        columns = learnt
    spans, dropped = _without_totals(pieces, outlines)
    table = _partitions(columns, plan, [records for _, records in pieces], parsed, outlines, spans)
    roles = replace(plan.roles, features=[_ROWS], shapes=[(plan.roles.width,)])
    dataset = dataset_of(table, options, roles)
    return [replace(dataset, columns=plan.roles.features, dropped_totals=dropped)]


def _sheets(files: list[Location], options: ReadOptions) -> list[tuple[Location, Sheet]]:
    sheets = []
    for file in files:
        with reading_text(file):
            if (sheet := sniff(_first_lines(file, options.encoding), options)) is not None:
                sheets.append((file, sheet))
    if not sheets:
        raise ValueError(f"{files[0]} has no rows of numbers")
    return sheets


def _first_lines(file: Location, encoding: str | None) -> list[str]:
    with opened(file) as stream:
        text = io.TextIOWrapper(stream, encoding or "utf-8-sig", newline="")
        lines = text.readlines(_SAMPLE_CHARACTERS)
        lines += islice(text, max(0, _SAMPLE_LINES - len(lines)))
        return lines


def _cut_between_records(file: Location, encoding: str | None) -> list[Lines]:
    """Join the pieces that a line end inside a quoted cell would part."""
    pieces = cut(file, encoding)
    if len(pieces) == 1:
        return pieces
    (quotes,) = compute("open", [dask.delayed(partial(_quotes, lines))() for lines in pieces])
    joined: list[Lines] = []
    inside = False
    for lines, count in zip(pieces, quotes, strict=True):
        if inside:
            lines = replace(last := joined.pop(), length=last.length + lines.length)
        joined.append(lines)
        inside ^= bool(count % 2)
    return joined


def _quotes(lines: Lines) -> int:
    with reading_text(lines.file):
        return lines.text().count('"')


def _columns(sheets: list[tuple[Location, Sheet]], options: ReadOptions) -> Columns:
    """As the first lines show them."""
    samples: dict[str, pa.Array] = {}
    for _, sheet in sheets:
        texts = {
            n: filled(pa.array(c, pa.string())) for n, c in sheet.texts.items() if n not in samples
        }
        samples |= {name: cells for name, cells in texts.items() if len(cells)}
    # A column that is asked for is parsed, so that a refusal can name the cell.
    asked = listed(options.columns) + listed(
        options.weights if isinstance(options.weights, str) else None
    )
    asked = [
        n
        for n in asked
        if n not in samples or not printed.looks_like_vectors(samples[n].to_pylist())
    ]
    numeric = {*asked, *(name for _, sheet in sheets for name in sheet.numbers)}
    names = dict.fromkeys(name for _, sheet in sheets for name in sheet.names)
    kinds = {name: [pa.float64() if name in numeric else pa.string()] for name in names}
    # pandas leaves each level of an index without a heading.
    index = tuple(takewhile(lambda name: name.startswith("Unnamed: "), names))
    index = index if 1 < len(index) < len(names) else ()
    return Columns(name_of_all([file for file, _ in sheets]), kinds, lambda _: samples, index)


def _plan(columns: Columns, sheets: list[tuple[Location, Sheet]], options: ReadOptions) -> _Plan:
    roles = choose_roles(columns, options)
    used = dict.fromkeys([*roles.features, *listed(roles.weights)])
    for file, sheet in sheets:
        if absent := {*used, *listed(options.id_column)} - set(sheet.names):
            raise ValueError(
                f"{file} has no column {min(absent)!r}, as other files do; set columns"
            )
    numbers = dict.fromkeys(n for n in columns.kinds if columns.kind(n) == pa.float64())
    free = {
        n
        for n in columns.kinds
        if not ids.is_id(n) and n not in (*columns.index, options.id_column)
    }
    settled = {*numbers, *used, *named_beside(options)}
    return _Plan(
        roles,
        numeric=[name for name in used if name in numbers],
        summed=[n for n in numbers if n in free or n in used],
        doubtful=[] if options.columns else sorted(free - settled),
    )


def _decimal_mark(file: Location, sheet: Sheet, plan: _Plan, options: ReadOptions) -> str | None:
    cells = (cell for column in plan.numeric for cell in sheet.numbers.get(column, ()))
    with reading_text(file):
        return options.decimal or numerals.decimal_mark(cells, sheet.delimiter)


def _parse(records: Records, plan: _Plan) -> tuple[pa.Table, _Outline]:
    roles, decimal = plan.roles, records.decimal or "."
    # An id or a kept column is as it was written, even if it is a number too.
    also_text = not {*plan.keys, *roles.kept}.isdisjoint(plan.numeric)
    with reading_text(records.lines.file):
        table = records.table(plan.numeric)
        texts = records.table([]) if also_text else table
        rows = vectors.to_matrix(
            roles.shapes, np.dtype(np.float64), _one_batch(table.select(roles.features))
        )
    present = set(records.names)
    held = {name: pc.utf8_trim_whitespace(texts[name]) for name in plan.keys if name in present}
    held |= {name: table[name] for name in listed(roles.weights)}
    held[_ROWS] = pa.FixedSizeListArray.from_arrays(rows.ravel(), roles.width)
    carried = [name for name in (*plan.keys, *roles.kept) if name in present]
    return pa.table(held), _Outline(
        _sums(table, rows, plan, decimal),
        {name: Finding.of(table[name]) for name in plan.doubtful if name in present},
        [
            {name: findings.lossless_type(part[name], decimal) for name in carried}
            for part in (texts[:1], texts[1:-1], texts[-1:])
        ],
    )


def _one_batch(table: pa.Table) -> Any:
    return next(iter(table.combine_chunks().to_batches()), table)


def _sums(table: pa.Table, rows: np.ndarray, plan: _Plan, decimal: str) -> totals.Sums:
    if not len(table):
        return totals.Sums(len(table), np.zeros(0), *[totals.Row(np.zeros(0), [])] * 2)
    features, others = set(plan.roles.features), [rows]
    for name in (name for name in plan.summed if name not in features):
        column = table[name] if name in table.column_names else pa.nulls(len(table), pa.float64())
        column = numerals.parse(column, decimal)[0] if column.type == pa.string() else column
        others.append(column.to_numpy(zero_copy_only=False)[:, None])
    texts = [column for column in table.columns if column.type == pa.string()]

    def row(at: int) -> totals.Row:
        cells = (column[at].as_py().strip()[:100] for column in texts)
        words = [cell for cell in cells if cell and not numerals.is_number_like(cell)]
        return totals.Row(np.concatenate([block[at] for block in others]), words)

    with np.errstate(all="ignore"):
        sums = [block.sum(axis=0, where=~np.isnan(block)) for block in others]
    return totals.Sums(len(table), np.concatenate(sums), row(0), row(-1))


def _with_late_features(columns: Columns, plan: _Plan, outlines: list[_Outline]) -> Columns | None:
    """The columns anew, if one that starts empty or as text goes on to hold numbers or vectors."""
    kinds, samples, is_news = dict(columns.kinds), dict(columns.sample([])), False
    for name in plan.doubtful:
        found = [outline.findings[name] for outline in outlines if name in outline.findings]
        cells = findings.vectors_among(found)
        if findings.are_numbers(found):
            kinds[name], is_news = [pa.float64()], True
        elif cells and pa.array(cells) != samples.get(name):
            samples[name], is_news = pa.array(cells), True
    return replace(columns, kinds=kinds, sample=lambda _: samples) if is_news else None


def _without_totals(
    pieces: list[tuple[int, Records]], outlines: list[_Outline]
) -> tuple[list[range], tuple[str, ...]]:
    """The rows of each piece that are data, and the files that have a row of totals."""
    spans, dropped = [range(outline.sums.length) for outline in outlines], []
    for _, places in groupby((i for i in range(len(pieces)) if spans[i]), lambda i: pieces[i][0]):
        own = list(places)
        if (end := totals.total_row([outlines[i].sums for i in own])) is not None:
            spans[own[end]] = spans[own[end]][:-1] if end else spans[own[end]][1:]
            dropped.append(pieces[own[0]][1].lines.file.name)
    return spans, tuple(dropped)


def _partitions(
    columns: Columns,
    plan: _Plan,
    pieces: list[Records],
    parsed: list[Any],
    outlines: list[_Outline],
    spans: list[range],
) -> Partitions:
    seen = (
        field
        for (sums, _, (first, inner, last)), span in zip(outlines, spans, strict=True)
        for kinds in [first] * (0 in span) + [inner] + [last] * (sums.length - 1 in span)
        for field in kinds.items()
    )
    kinds = kinds_of(seen)
    # An id is an integer or text, and one that is missing is as it was written.
    for name in plan.keys:
        kinds[name] = [pa.int64() if common_type(kinds[name]) == pa.int64() else pa.string()]
    kinds |= {name: [pa.float64()] for name in listed(plan.roles.weights)}
    kinds[_ROWS] = [pa.list_(pa.float64(), plan.roles.width)]
    held = {_ROWS, *plan.keys, *listed(plan.roles.weights)}

    def source(names: list[str]) -> list[Any]:
        """Kept columns are parsed again when they are needed."""
        finish = dask.delayed(partial(_finish, {name: common_type(kinds[name]) for name in names}))
        if held.issuperset(names):
            return [finish(each[0], s.start, len(s)) for each, s in zip(parsed, spans, strict=True)]
        again = (dask.delayed(partial(_texts, records))() for records in pieces)
        return [finish(table, s.start, len(s)) for table, s in zip(again, spans, strict=True)]

    if not any(spans):
        raise ValueError(f"{columns.name} has no rows of numbers")
    return Partitions(replace(columns, kinds=kinds), list(map(len, spans)), source)


def _texts(records: Records) -> pa.Table:
    with reading_text(records.lines.file):
        return records.table([])


def _finish(kinds: dict[str, pa.DataType], table: pa.Table, start: int, count: int) -> pa.Table:
    table = table.select([name for name in kinds if name in table.column_names]).slice(start, count)
    for i, field in enumerate(table.schema):
        if field.type == pa.string():
            table = table.set_column(
                i, field.name, findings.typed(table.column(i), kinds[field.name])
            )
    return table
