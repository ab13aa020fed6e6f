"""CSV and TSV. A file is parsed once, when it is opened, and its numbers stay on the workers."""

import csv
import io
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import islice
from typing import Any

import dask
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from fsspec.utils import infer_compression
from pyarrow import csv as arrow_csv

from rpdask.graphs.run import compute, persist
from rpdask.io.dataset import Dataset
from rpdask.io.location import Location
from rpdask.io.options import ReadOptions
from rpdask.io.parts import reading
from rpdask.io.tables import numerals
from rpdask.io.tables.columns import Roles, choose_roles
from rpdask.io.tables.pieces import Piece, dataset_of, piece_of
from rpdask.io.tables.sniffing import Sheet, sniff
from rpdask.io.text import Lines, cut

_SAMPLE_CHARACTERS = 2**17
_SAMPLE_LINES = 12
_TOTAL = re.compile(r"\b(totals?|totale|sum|summe|somme|suma|gesamt)\b", re.IGNORECASE)


@dataclass(frozen=True)
class _Parser:
    """Everything that a worker needs to parse any lines of one file."""

    delimiter: str
    names: list[str]
    skip: int
    roles: Roles
    decimal: str

    @property
    def numeric(self) -> list[str]:
        return [*self.roles.features, *filter(None, [self.roles.weights])]


def read(files: list[Location], options: ReadOptions) -> list[Dataset]:
    tasks, roles = [], None
    for file in files:
        with _reading_text(file):
            if (sheet := sniff(_first_lines(file, options.encoding), options)) is None:
                continue
            parser = _parser(sheet, file.name, options, roles)
            roles = roles or parser.roles
            pieces = _cut_between_records(file, options.encoding)
            tasks += [dask.delayed(partial(_parse, parser, lines))() for lines in pieces]
    if roles is None:
        raise ValueError(f"{files[0]} has no rows of numbers")
    (pieces,) = persist("parse", tasks)
    (outlines,) = compute("open", [dask.delayed(_outline)(piece) for piece in pieces])
    sizes, whole_ids = zip(*outlines, strict=True)
    like = Piece(
        np.empty((0, len(roles.features))),
        None if roles.weights is None else np.empty(0),
        None if roles.ids is None else np.empty(0, np.int64 if all(whole_ids) else object),
    )
    return [dataset_of(pieces, list(sizes), like, roles)]


@contextmanager
def _reading_text(file: Location) -> Iterator[None]:
    with reading(file.name):
        try:
            yield
        except UnicodeDecodeError as error:
            raise ValueError(f"it is not {error.encoding} text; set encoding") from None


def _first_lines(file: Location, encoding: str | None) -> list[str]:
    stream = file.open(compression=infer_compression(file.basename))
    with io.TextIOWrapper(stream, encoding or "utf-8-sig", newline="") as text:
        lines = text.readlines(_SAMPLE_CHARACTERS)
        return [*lines, *islice(text, max(0, _SAMPLE_LINES - len(lines)))]


def _parser(sheet: Sheet, name: str, options: ReadOptions, first: Roles | None) -> _Parser:
    """Files after the first are read by the column names of the first."""
    if first is not None:
        options = replace(options, columns=first.features, id_column=first.ids)
    # A column that is asked for is parsed, so that a refusal can name the cell.
    weights = [options.weights] if isinstance(options.weights, str) else []
    numeric = {*sheet.numbers, *map(str, options.columns or ()), *weights}
    schema = pa.schema((c, pa.float64() if c in numeric else pa.string()) for c in sheet.names)
    roles = choose_roles(schema, name, options)
    if first is not None and first.weights != roles.weights:
        raise ValueError(f"column {options.weights!r} is in only some of the files")
    used = [*roles.features, roles.weights]
    cells = (cell for column in used for cell in sheet.numbers.get(str(column), ()))
    decimal = options.decimal or numerals.decimal_mark(cells, sheet.delimiter)
    return _Parser(sheet.delimiter, sheet.names, sheet.skip, roles, decimal)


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
    with _reading_text(lines.file):
        return lines.text().count('"')


def _outline(piece: Piece) -> tuple[int, bool]:
    return len(piece.rows), piece.ids is not None and piece.ids.dtype.kind == "i"


def _parse(parser: _Parser, lines: Lines) -> Piece:
    with _reading_text(lines.file):
        text = lines.text()[0 if lines.start else parser.skip :]
        if parser.delimiter == " ":
            text = re.sub(r"(?m)^ +| +(?= |\r?$)", "", text.replace("\t", " "))
        try:
            table = _table(text, parser, lines, pa.float64())
        except pa.ArrowInvalid:
            # Grouped thousands and the like, or a cell that is no number.
            table = _table(text, parser, lines, pa.string())
            for name in parser.numeric:
                index = table.column_names.index(name)
                table = table.set_column(index, name, _numbers(table[name], name, parser, lines))
        table = table if lines.start else _without_totals(table, parser)
        return piece_of(_with_whole_ids(table, parser), parser.roles)


def _table(text: str, parser: _Parser, lines: Lines, number_type: pa.DataType) -> pa.Table:
    """The rows that are not blank."""
    ragged: list[Any] = []

    def on_ragged(row: Any) -> str:
        if row.text.strip(f" \t{parser.delimiter}\x1a") and not row.text.startswith("#"):
            ragged.append(row)
        return "skip"

    types = dict.fromkeys(parser.names, pa.string()) | dict.fromkeys(parser.numeric, number_type)
    data = text.encode() or b"\n"
    table = arrow_csv.read_csv(
        pa.py_buffer(data),
        arrow_csv.ReadOptions(
            use_threads=False, block_size=min(len(data) + 1, 2**30), column_names=parser.names
        ),
        arrow_csv.ParseOptions(
            delimiter=parser.delimiter, newlines_in_values=True, invalid_row_handler=on_ragged
        ),
        # An empty cell must fail as a number, since its whole row may be blank.
        arrow_csv.ConvertOptions(column_types=types, null_values=[], decimal_point=parser.decimal),
    )
    if ragged:
        count = ragged[0].actual_columns
        line = _line_of(lines, parser, lambda cells: any(cells) and len(cells) == count)
        raise ValueError(f"line {line} has {count} cells, not {len(parser.names)}")
    if number_type == pa.float64():
        return table
    filled = (pc.not_equal(pc.utf8_trim_whitespace(column), "") for column in table.columns)
    return table.filter(reduce(pc.or_, filled))


def _numbers(cells: Any, name: str, parser: _Parser, lines: Lines) -> Any:
    numbers, wrong = numerals.parse(cells, parser.decimal)
    if wrong >= 0:
        value, index = cells[wrong].as_py().strip(), parser.names.index(name)
        line = _line_of(lines, parser, lambda row: value in map(str.strip, row[index : index + 1]))
        raise ValueError(
            f"line {line}: {value[:40]!r} in column {name!r} is not a number; "
            "correct it, or set columns, decimal or header"
        )
    return numbers


def _line_of(lines: Lines, parser: _Parser, is_wrong: Any) -> int:
    text = lines.text()
    above = len(text[: 0 if lines.start else parser.skip].splitlines())
    below = islice(io.StringIO(text, newline=""), above, None)
    reader = csv.reader(below, delimiter=parser.delimiter, skipinitialspace=True)
    next(filter(is_wrong, reader), None)
    return lines.first_line_number() + above + reader.line_num - 1


def _without_totals(table: pa.Table, parser: _Parser) -> pa.Table:
    """A last row that is called a total, and that adds up the rows above it, is not data."""
    if len(table) < 3:
        return table
    above, (last,) = table[:-1], table[-1:].to_pylist()
    called_total = any(_TOTAL.search(cell) for cell in last.values() if isinstance(cell, str))
    sums = ((last[name], pc.sum(above[name]).as_py()) for name in parser.roles.features)
    adds_up = (a and b and math.isclose(a, b, rel_tol=1e-3) for a, b in sums)
    return above if called_total and any(adds_up) else table


def _with_whole_ids(table: pa.Table, parser: _Parser) -> pa.Table:
    """Ids become integers only where nothing is lost: 007 stays text."""
    name = parser.roles.ids
    if name is None or name in parser.numeric:
        return table
    ids = pc.utf8_trim_whitespace(table[name])
    if pc.all(pc.match_substring_regex(ids, r"^(0|-?[1-9]\d*)$"), min_count=0).as_py():
        with suppress(pa.ArrowInvalid):  # Too large.
            ids = ids.cast(pa.int64())
    return table.set_column(table.column_names.index(name), name, ids)
