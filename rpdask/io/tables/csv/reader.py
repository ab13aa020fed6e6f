"""CSV and TSV. A file is parsed once, when it is opened, and its numbers stay on the workers."""

import io
import re
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain, compress, filterfalse, groupby, takewhile
from typing import Any, NamedTuple

import dask
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rpdask.fields import shared_values
from rpdask.graphs.run import compute
from rpdask.io.dataset import Dataset
from rpdask.io.location import Location, name_of_all
from rpdask.io.options import ReadOptions
from rpdask.io.tables import ids, vectors
from rpdask.io.tables.columns import (
    MOST_COLUMNS,
    Columns,
    Roles,
    choose_roles,
    filled,
    holds_vectors,
    kinds_of,
    listed,
    named_beside,
    require_columns,
    require_few_columns,
)
from rpdask.io.tables.csv import findings, numerals
from rpdask.io.tables.csv.findings import Finding
from rpdask.io.tables.csv.records import Layout, Records, reading_text
from rpdask.io.tables.csv.sniffing import Sheet, sniff
from rpdask.io.tables.kept import common_type, selected
from rpdask.io.tables.partitions import Partitions, parsed_once
from rpdask.io.text import PIECE_BYTES, Lines, cut, opened, rest_of_line

_SAMPLE_CHARACTERS = 2**17
_SAMPLE_LINES = 12
# The numbers of a parsed piece. No heading reads so, since headings are trimmed.
_ROWS, _WEIGHTS = " rows", " weights"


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
    sums: findings.Sums
    findings: dict[str, Finding]


def read(files: list[Location], options: ReadOptions) -> list[Dataset]:
    sheets = _sheets(files, options)
    lines = {file: _cut_between_records(file, options.encoding) for file, _ in sheets}
    columns = _columns(sheets, options)
    while True:
        plan = _plan(columns, sheets, options)
        pieces = [
            Records(**shared_values(sheet, Layout), lines=part, decimal=decimal)
            for file, sheet in sheets
            for decimal in [_decimal_mark(file, sheet, plan, options)]
            for part in lines[file]
        ]
        parsed, outlines = parsed_once(partial(_parse, records, plan) for records in pieces)
        if (learnt := _with_late_features(columns, plan, outlines)) is None:
            break
        columns = learnt
    spans, dropped = _without_totals(pieces, outlines)
    weights = plan.roles.weights and _WEIGHTS
    roles = replace(plan.roles, features=[_ROWS], shapes=[(plan.roles.width,)], weights=weights)
    dataset = _partitions(columns, plan, pieces, parsed, spans).dataset(options, roles)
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
        lines: list[str] = []
        size = 0
        while size < _SAMPLE_CHARACTERS or (len(lines) < _SAMPLE_LINES and size < PIECE_BYTES):
            if not (line := rest_of_line(text)):
                break
            # Before the slow work on each cell. A printed vector is one cell, in quotes.
            bare = re.sub(r'"[^"]*"', "x", line) if len(line) > MOST_COLUMNS else ""
            gaps = max(map(bare.count, ",;\t|"))
            require_few_columns("it", 1 + gaps if gaps else len(bare.split()))
            lines.append(line)
            size += len(line)
        return lines


def _cut_between_records(file: Location, encoding: str | None) -> list[Lines]:
    """Join the pieces that a line end inside a quoted cell would part."""
    pieces = cut(file, encoding)
    if len(pieces) == 1:
        return pieces
    (quotes,) = compute("open", [dask.delayed(partial(_quotes, lines))() for lines in pieces])
    joined = pieces[:1]
    for lines, above in zip(pieces[1:], accumulate(quotes), strict=False):
        if above % 2:
            lines = replace(last := joined.pop(), length=last.length + lines.length)
        joined.append(lines)
    return joined


def _quotes(lines: Lines) -> int:
    with reading_text(lines.file):
        return lines.text().count('"')


def _columns(sheets: list[tuple[Location, Sheet]], options: ReadOptions) -> Columns:
    """As the first lines show them."""
    samples: dict[str, pa.Array] = {}
    for name, cells in (item for _, sheet in sheets for item in sheet.texts.items()):
        if name not in samples and len(sample := filled(pa.array(cells, pa.string()))):
            samples[name] = sample
    # A column that is asked for is parsed, so that a refusal can name the cell.
    asked = listed(options.columns) + [options.weights] * isinstance(options.weights, str)
    asked = [name for name in asked if not holds_vectors(pa.string(), samples.get(name))]
    for name, cells in sheets[0][1].numbers.items():
        if ids.may_be_unnamed(name):
            samples[name] = filled(numerals.parse(pa.array(cells, pa.string()), ".")[0])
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
        require_columns(file, sheet.names, [*used, *listed(options.id_column)])
    numbers = dict.fromkeys(n for n in columns.kinds if columns.kind(n) == pa.float64())
    free = set(filterfalse(ids.is_id, columns.kinds)) - {*columns.index, options.id_column}
    free -= {key[0] for key in roles.keys if key[0] in numbers}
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
        rows = vectors.to_matrix(roles.shapes, np.dtype(np.float64), table.select(roles.features))
    present = set(table.column_names)
    held = {name: texts[name] for name in roles.kept if name in present}
    held |= {name: pc.utf8_trim_whitespace(texts[name]) for name in plan.keys if name in present}
    held |= {_WEIGHTS: table[roles.weights]} if roles.weights else {}
    held[_ROWS] = pa.FixedSizeListArray.from_arrays(rows.ravel(), roles.width)
    found = {name: Finding.of(table[name]) for name in plan.doubtful if name in present}
    return pa.table(held), _Outline(_sums(table, rows, plan, decimal), found)


def _sums(table: pa.Table, rows: np.ndarray, plan: _Plan, decimal: str) -> findings.Sums:
    features = set(plan.roles.features)
    others = selected(table, [name for name in plan.summed if name not in features]).columns
    numbers = (numerals.parse(c, decimal)[0] if c.type == pa.string() else c for c in others)
    blocks = [rows, *(column.cast(pa.float64()).to_numpy()[:, None] for column in numbers)]
    return findings.Sums.of(blocks, [c for c in table.columns if c.type == pa.string()])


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


def _without_totals(pieces: list[Records], outlines: list[_Outline]) -> tuple[list[range], Any]:
    """The rows of each piece that are data, and the files that have a row of totals."""
    spans, dropped = [range(outline.sums.length) for outline in outlines], []
    files = list(accumulate(records.lines.start == 0 for records in pieces))
    for _, places in groupby(compress(range(len(spans)), spans), files.__getitem__):
        own = list(places)
        if (end := findings.total_row([outlines[i].sums for i in own])) is not None:
            spans[own[end]] = spans[own[end]][:-1] if end else spans[own[end]][1:]
            dropped.append(pieces[own[0]].lines.file.name)
    return spans, tuple(dropped)


def _partitions(
    columns: Columns, plan: _Plan, pieces: list[Records], parsed: list[Any], spans: list[range]
) -> Partitions:
    """Ids and kept columns get their types from all rows but the totals."""
    tables = [t.slice(span.start, len(span)) for t, span in zip(parsed, spans, strict=True)]
    types = dask.delayed(partial(findings.lossless_types, plan.keys))
    marks = [records.decimal or "." for records in pieces]
    (seen,) = compute("open", list(map(types, tables, marks, strict=True)))
    kinds = {name: common_type(each) for name, each in kinds_of(chain(*seen)).items()}
    # An id is an integer or text, and one that is missing is as it was written.
    kinds |= {name: pa.string() for name in plan.keys if kinds[name] != pa.int64()}

    def source(names: list[str]) -> list[Any]:
        typed = dask.delayed(partial(findings.typed, {name: kinds[name] for name in names}))
        return list(map(typed, tables))

    columns = replace(columns, kinds=kinds_of(kinds.items()))
    return Partitions(columns, list(map(len, spans)), source)
