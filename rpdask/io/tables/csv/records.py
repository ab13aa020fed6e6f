"""Some lines of a delimited file as an Arrow table, or a refusal that names the line."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from rpdask.io.location import Location
from rpdask.io.parts import reading
from rpdask.io.tables.csv import numerals
from rpdask.io.text import Lines


@contextmanager
def reading_text(file: Location) -> Iterator[None]:
    with reading(file.name):
        try:
            yield
        except UnicodeDecodeError as error:
            raise ValueError(f"it is not {error.encoding} text; set encoding") from None


@dataclass(frozen=True)
class Layout:
    delimiter: str
    names: list[str]
    # The characters before the file's first row of data.
    skip: int
    # Whether a line of empty cells is a row of missing values, and not a gap in a spreadsheet.
    has_null_rows: bool
    # A header of numbers with its line end, which further down would pass for a row.
    heading: str | None


@dataclass(frozen=True)
class Records(Layout):
    """Everything that a worker needs to parse some lines of one file."""

    lines: Lines
    # None where the first lines had only whole numbers.
    decimal: str | None

    def table(self, numeric: list[str]) -> pa.Table:
        """The rows that are not blank. The columns other than `numeric` are text."""
        text = self.lines.text()[0 if self.lines.start else self.skip :]
        if (line := self.heading) and (text.startswith(line) or line[-1] + line in text):
            raise ValueError(
                f"its header {line.strip()[:40]!r} comes again among the rows; remove those lines"
            )
        if self.delimiter == " ":
            text = re.sub(r"(?m)^ +| +(?= |\r?$)", "", text.replace("\t", " "))
        data = text.encode() or b"\n"
        is_plain = self.decimal or self.delimiter != ";" or b"." not in data
        with suppress(pa.ArrowInvalid):
            if numeric and is_plain:
                return self._parsed(data, numeric)
        # Blank rows, grouped thousands and the like, or a cell that is no number.
        table = self._parsed(data, [])
        if not self.has_null_rows:
            filled = (pc.not_equal(pc.utf8_trim_whitespace(column), "") for column in table.columns)
            table = table.filter(reduce(pc.or_, filled))
        columns = dict(zip(self.names, table.columns, strict=True))
        decimal = self.decimal or self._decimal_mark([columns[name] for name in numeric])
        return pa.table(columns | {n: self._numbers(columns[n], n, decimal) for n in numeric})

    def _parsed(self, data: bytes, numeric: list[str]) -> pa.Table:
        ragged: list[int] = []

        def on_ragged(row: Any) -> str:
            # A name such as #7 may start a row.
            is_comment = re.match(rf"#(?!\w+{re.escape(self.delimiter)}[-\d])", row.text)
            if row.text.strip(f" \t{self.delimiter}\x1a") and not is_comment:
                ragged.append(row.actual_columns)
            return "skip"

        table = arrow_csv.read_csv(
            pa.py_buffer(data),
            arrow_csv.ReadOptions(
                use_threads=False, block_size=min(len(data) + 1, 2**30), column_names=self.names
            ),
            arrow_csv.ParseOptions(
                delimiter=self.delimiter, newlines_in_values=True, invalid_row_handler=on_ragged
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(self.names, pa.string())
                | dict.fromkeys(numeric, pa.float64()),
                # An empty cell must fail as a number, since its whole row may be blank.
                null_values=[],
                decimal_point=self.decimal or ".",
            ),
        )
        if ragged:
            line = self._line_of(lambda cells: any(cells) and len(cells) == ragged[0])
            raise ValueError(f"line {line} has {ragged[0]} cells, not {len(self.names)}")
        if b'"' in data:
            self._require_closed_quotes(table, data)
        return table

    def _require_closed_quotes(self, table: pa.Table, data: bytes) -> None:
        """A quote that opens a cell and does not close it takes the next rows into that cell."""
        texts = (column for column in table.columns if column.type == pa.string())
        if not any(pc.any(pc.match_substring(column, "\n")).as_py() for column in texts):
            return
        ends = rf"\x{ord(self.delimiter):02x}\r\n"
        cell = rf'(?:"(?:[^"]|"")*" *|[^"{ends}][^{ends}]*|)'
        whole = pa.array([data], pa.large_binary())
        if not pc.match_substring_regex(whole, rf"\A{cell}(?:[{ends}]{cell})*\z")[0].as_py():
            line = self._line_of(lambda _: False, strict=True)
            raise ValueError(f"line {line} opens a quote that does not end with its cell")

    def _decimal_mark(self, columns: list[pa.ChunkedArray]) -> str:
        marked = (c.filter(pc.match_substring_regex(c, r"\d[.,]\d")) for c in columns)
        cells = (cell.strip() for column in marked for cell in column[:100].to_pylist())
        return numerals.decimal_mark(filter(numerals.is_number_like, cells), self.delimiter) or "."

    def _numbers(self, cells: pa.ChunkedArray, name: str, decimal: str) -> pa.ChunkedArray:
        numbers, wrong = numerals.parse(cells, decimal)
        if wrong >= 0:
            value, index = cells[wrong].as_py().strip(), self.names.index(name)
            line = self._line_of(lambda row: value in map(str.strip, row[index : index + 1]))
            raise ValueError(
                f"line {line}: {value[:40]!r} in column {name!r} is not a number; "
                "correct it, or set columns, decimal or header"
            )
        return numbers

    def _line_of(self, is_wrong: Callable[[list[str]], bool], strict: bool = False) -> int:
        """Where the first wrong record starts. With `strict`, wrong quoting counts too."""
        text = io.StringIO(self.lines.text(), newline="")
        above = len(list(io.StringIO(text.read(0 if self.lines.start else self.skip), newline="")))
        reader = csv.reader(text, delimiter=self.delimiter, skipinitialspace=True, strict=strict)
        done = 0
        with suppress(csv.Error):
            for cells in reader:
                if is_wrong(cells):
                    break
                done = reader.line_num
        return self.lines.first_line_number() + above + done
