"""What the first lines of a delimited file say: delimiter, title rows, header and columns."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple

from rpdask.io.options import ReadOptions
from rpdask.io.tables import printed
from rpdask.io.tables.csv.numerals import MISSING, is_number_like
from rpdask.io.tables.csv.records import Layout
from rpdask.io.tables.ids import is_id

_DELIMITERS = "\t;|, "
# Enough to tell the delimiter. The columns are judged on the whole sample.
_RECORDS_TO_TRY = 50
# No row of data reads 0, 1, 2, ... for this long.
_SURELY_COUNTED = 12
# And few rise by even steps for this long, as wavelengths do.
_LIKELY_AXIS = 8
_LONG_FRACTION = re.compile(r"[.,]\d{7}")

# A printed vector or a document is longer than Python allows a cell to be by default.
csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))


class _Record(NamedTuple):
    cells: list[str]
    # The lines before it, and those up to its end.
    start: int
    stop: int


@dataclass(frozen=True)
class Sheet(Layout):
    # Sample cells of the columns that hold numbers.
    numbers: dict[str, list[str]]
    # And of the others.
    texts: dict[str, list[str]]


def sniff(lines: list[str], options: ReadOptions) -> Sheet | None:
    """The layout of a file that starts with `lines`, or None if it is at most a header."""
    delimiter = _delimiter(lines, options.decimal)
    records = _records(lines, delimiter)
    width = _usual_width(records)
    body = [record for record in records if len(record.cells) == width]
    # The later rows judge the columns, since titles and headers come first.
    judges = body[min(len(body) // 2, 5) :]
    numeric = [i for i in range(width) if _mostly_numbers([row.cells[i] for row in judges])]
    if not numeric:
        if body:
            raise ValueError("no column holds numbers")
        if len(records) > 1:
            raise ValueError("it has no rows of numbers")
        return None
    first = next((row for row in body if _is_data(row, numeric)), body[-1])
    header, heading = None, None
    if options.header is not False:
        header = _worded_header([r for r in records if r.start < first.start], numeric, width)
    if header is None:
        # A first row with bad or missing cells is still a row.
        first = next(row for row in body if any(_is_value(row.cells[i]) for i in numeric))
        titles = [record for record in records if record.start < first.start]
        _refuse_doubtful_titles(titles, first, delimiter, options)
        header = first if _is_header(first, body, numeric, options.header) else None
        # Under a header that had to be stated, a row of whole numbers may well read 0, 1, 2.
        if header and not (options.header and header.cells[0] == "0"):
            heading = lines[header.start]
    # Where rows start with a name, a line with only that is a row of missing values.
    is_named = 0 not in numeric and first.cells[0]
    start = header.stop if header else (body[0] if is_named else first).start
    names = _names(header.cells if header else None, width)
    rows = [record.cells for record in body if record.start >= start]
    # The sample may end inside a cell of several lines.
    is_cut = len(rows) > 1 and body[-1].stop == len(lines) and body[-1].stop - body[-1].start > 1
    cells = {name: [row[i] for row in rows[: len(rows) - is_cut]] for i, name in enumerate(names)}
    plain = [
        names[i] for i in numeric if not printed.looks_like_vectors([r.cells[i] for r in judges])
    ]
    numbers = {name: cells.pop(name) for name in plain}
    # Without names, a lost row would shift all later labels. A spreadsheet ends its lines
    # with CR LF, and a person who pads or spaces a table writes few digits.
    has_null_rows = len(numeric) == width and not any(map(is_id, names)) and "\r" not in lines[0]
    ends = (records[-1].stop, start)
    after, since = (
        sum(line.strip() == delimiter * (width - 1) for line in lines[i:]) for i in ends
    )
    if 0 < after == since or not all(map(str.strip, lines[start : records[-1].stop])):
        has_null_rows &= any(_LONG_FRACTION.search(cell) for row in judges for cell in row.cells)
    skip = sum(map(len, lines[:start]))
    return Sheet(delimiter, names, skip, has_null_rows, heading, numbers, cells)


def _records(lines: list[str], delimiter: str, limit: int | None = None) -> list[_Record]:
    """The records that are not blank."""
    lines = [line.strip() for line in lines] if delimiter == " " else lines
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    records, start = [], 0
    for cells in islice(reader, limit):
        if any(cells := [cell.strip() for cell in cells]):
            records.append(_Record(cells, start, reader.line_num))
        start = reader.line_num
    return records


def _usual_width(records: list[_Record]) -> int:
    numeric = (record for record in records if any(map(_has_numbers, record.cells)))
    counts = Counter(len(record.cells) for record in numeric)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _delimiter(lines: list[str], decimal: str | None) -> str:
    """The one that leaves most of the text in cells that are numbers."""

    def score(delimiter: str) -> tuple[int, int]:
        """The characters in numbers, with and without those in printed vectors."""
        records = _records(lines, delimiter, _RECORDS_TO_TRY)
        width = _usual_width(records)
        # Records of a few lines each would otherwise count for more.
        rows = [r for r in records if len(r.cells) == width and r.start < _RECORDS_TO_TRY]
        cells = [cell for row in rows for cell in row.cells]
        if width == 1:
            is_enough = delimiter == "\t" and decimal == ","
            cells = [c for c in cells if is_enough or printed.is_bracketed(c)]
        plain = sum(map(len, filter(is_number_like, cells)))
        return plain + sum(len(n) for cell in cells for n in printed.numbers_in(cell)), plain

    # Spaces also stand inside cells, so they are the last resort.
    best = max(_DELIMITERS[:-1], key=score)
    return best if any(score(best)) or not any(score(" ")) else " "


def _has_numbers(cell: str) -> bool:
    return is_number_like(cell) or printed.looks_like_vectors([cell])


def _is_value(cell: str) -> bool:
    return _has_numbers(cell) or (cell != "" and cell in MISSING)


def _mostly_numbers(cells: list[str]) -> bool:
    present = [cell for cell in cells if cell not in printed.ABSENT]
    return bool(present) and 2 * sum(map(_has_numbers, present)) >= len(present)


def _is_data(row: _Record, numeric: list[int]) -> bool:
    return 2 * sum(_has_numbers(row.cells[i]) for i in numeric) > len(numeric)


def _worded_header(before: list[_Record], numeric: list[int], width: int) -> _Record | None:
    """The line that names every numeric column. Of several in a row, the first."""
    header, last_stop = None, -1
    for record in before:
        # R leaves the row names without a heading, and pandas gives each level an empty one.
        cells = [""] * (len(record.cells) == width - 1 > 1) + record.cells + [""] * width
        unnamed = max(next(i for i, cell in enumerate(cells) if cell), bool(cells[1]))
        named = [cells[i] for i in numeric if i >= unnamed] or [cells[i] for i in numeric]
        fits = any(record.cells[1:]) or width == 1
        worded = all(named) and 2 * sum(map(_is_value, named)) < len(named)
        if fits and worded and not any(cells[width + 1 :]):
            if record.start != last_stop or width == 1:
                commented = cells[0] == "#"
                header = record._replace(cells=cells[commented : width + commented])
            last_stop = record.stop
    return header


def _is_header(
    first: _Record, body: list[_Record], numeric: list[int], stated: bool | None
) -> bool:
    """Whether a first row of numbers names the columns, as years or pandas' 0, 1, 2 do."""
    if stated is not None:
        return stated
    counted = [str(i) for i in range(len(first.cells))]
    if first.cells[1:] == counted[:-1] and first.cells[0] == "":
        return True
    if any(is_id(cell) for cell in first.cells if cell):
        return True
    cells = [first.cells[i] for i in numeric if is_number_like(first.cells[i])]
    rows = [[row.cells[i] for i in numeric] for row in body if row.start > first.start]
    whole_below = all(c.lstrip("-").isdecimal() or c in MISSING for row in rows for c in row)
    is_axis = _is_axis(cells) and not any(map(_is_axis, rows[:1]))
    is_counted = bool(cells) and cells == counted[: len(cells)]
    is_long = is_axis and len(cells) >= _SURELY_COUNTED
    is_plain = len(cells) > 2 or (first.cells == counted and len(cells) > 1)
    if is_counted and is_plain and (is_long or not whole_below):
        return True
    values = list(map(int, cells)) if all(map(str.isdecimal, cells)) else []
    rising = len(values) > 1 and all(a < b for a, b in pairwise(values))
    years = rising and values[0] >= 1800 and values[-1] <= 2200
    stands_out = not whole_below and (is_counted or (rising and len(values) > 2))
    if is_axis or years or stands_out or (rising and first.cells == counted):
        raise ValueError(f"line {first.start + 1} may be column names or a row; set header")
    return False


def _is_axis(cells: list[str]) -> bool:
    """Whether the values rise or fall by even steps, but for rounding."""
    try:
        steps = [b - a for a, b in pairwise(float(cell.replace(",", ".")) for cell in cells)]
    except ValueError:
        return False
    return len(cells) >= _LIKELY_AXIS and all(abs(s - steps[0]) < abs(steps[0]) / 10 for s in steps)


def _refuse_doubtful_titles(
    titles: list[_Record], first: _Record, delimiter: str, options: ReadOptions
) -> None:
    for title in titles:
        if len(title.cells) > 1 and all(map(is_number_like, title.cells)):
            found, expected = len(title.cells), len(first.cells)
            raise ValueError(f"line {title.start + 1} has {found} cells, not {expected}")
    # A heading above "1,5" may name one column, or be the title of two.
    two_halves = len(first.cells) == 2 and first.cells[1].isdecimal() and "." not in first.cells[0]
    if titles and delimiter == "," and two_halves and options.decimal is None:
        text = ",".join(first.cells)
        raise ValueError(f"line {first.start + 1}: {text} may be one number or two; set decimal")


def _names(header: list[str] | None, width: int) -> list[str]:
    names: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for i, given in enumerate(header or map(str, range(width))):
        name = given = (given.removeprefix("# ") if i == 0 else given) or f"Unnamed: {i}"
        while name in names:
            repeats[given] += 1
            name = f"{given}.{repeats[given]}"
        names[name] = None
    return list(names)
