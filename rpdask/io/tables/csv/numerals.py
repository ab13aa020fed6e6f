"""Numbers as spreadsheets write them: a decimal point or comma, and grouped thousands."""

import re
from collections.abc import Iterable
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

MISSING = [
    "", "-", "?", "<NA>", "N/A", "n/a", "NA", "NaN", "nan", "None", "NULL", "null",
    ".", "--", "\\N", "-nan", "-NaN", "#NA", "#DIV/0!", "#N/A", "#NUM!", "#REF!", "#VALUE!",
    "#NAME?", "#NULL!",
]  # fmt: skip

_MINUS = "\N{MINUS SIGN}"
_SPACERS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
# Loose on purpose: a column of "12%" is better refused than passed over as text.
_NUMBER_LIKE = re.compile(
    rf"[-+({_MINUS}]?[$€£¥]? ?-?(\d+([.,{_SPACERS}]\d{{2,3}})*([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?"
    r"\s?[%$€£)-]?|[-+]?inf(inity)?|true|false",
    re.IGNORECASE,
)
# Dates, and vectors of bits.
_NO_NUMBER = re.compile(r"\d\d?\.\d\d?\.\d{2,4}|\d{4}\.\d\d?\.\d\d?|[01]{33,}")
# 1,234 or 1.234: a thousand and more, or one and a bit.
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def is_number_like(cell: str) -> bool:
    return bool(_NUMBER_LIKE.fullmatch(cell)) and not _NO_NUMBER.fullmatch(cell)


def decimal_mark(cells: Iterable[str], delimiter: str) -> str | None:
    """None if no number has one. Raises where it could as well be a thousands mark."""
    votes, doubtful, has_point = {".": 0, ",": 0}, None, False
    for cell in cells:
        marks = [char for char in cell if char in votes]
        if _EITHER.fullmatch(cell):
            # A point is the decimal mark, except where semicolons hint at another custom.
            doubtful = cell if marks == [","] or delimiter == ";" else doubtful
            has_point = has_point or marks == ["."]
        elif marks:
            grouping = marks.count(marks[-1]) > 1
            votes[_other(marks[-1]) if grouping else marks[-1]] += 1
    if doubtful and not any(votes.values()):
        raise ValueError(
            f"{doubtful} may hold a decimal or a thousands mark; set decimal to . or ,"
        )
    if votes[","] > votes["."]:
        return ","
    return "." if votes["."] or has_point else None


def _other(mark: str) -> str:
    return "," if mark == "." else "."


def present(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Trimmed, and null where they are missing."""
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(cells, pa.array(MISSING)), None, cells)


def parse(cells: pa.ChunkedArray, decimal: str) -> tuple[pa.ChunkedArray, int]:
    """The numbers in a column of text, and the position of the first cell that is none, or -1."""
    cells = pc.utf8_lower(present(cells))
    if decimal == ".":
        with suppress(pa.ArrowInvalid):
            return cells.cast(pa.float64()), -1
    for old, new in ((_MINUS, "-"), ("^true$", "1"), ("^false$", "0")):
        cells = pc.replace_substring_regex(cells, old, new)
    group, point = f"[{_other(decimal)}{_SPACERS}]", f"[{decimal}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}})"
    number = rf"^[-+]?(({whole}({point}\d*)?|{point}\d+)(e[-+]?\d+)?|inf|infinity|nan)$"
    valid = pc.match_substring_regex(cells, number)
    plain = pc.replace_substring_regex(pc.if_else(valid, cells, None), rf"{group}|^\+", "")
    numbers = pc.replace_substring(plain, decimal, ".").cast(pa.float64())
    return numbers, pc.index(valid, False).as_py()
