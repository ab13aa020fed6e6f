"""What only all of a file can tell: what its columns of text hold, and any row of totals."""

import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rpdask.io.tables import printed
from rpdask.io.tables.csv import numerals
from rpdask.io.tables.csv.numerals import is_number_like
from rpdask.io.tables.kept import selected
from rpdask.io.tables.vectors import is_number

_CELLS_TO_TRY = 32
_TOTAL = re.compile(
    r"\b(totals?|totale|totaal|sum|summe|summa|somme|suma|soma|gesamt|insgesamt|razem|итого|всего)\b"
    r"|^\W*(all|overall|σ)\W*$|合计|总计|合計",  # noqa: RUF001
    re.IGNORECASE,
)
# Totals are often shown with fewer digits than they were summed with.
_TOLERANCE = 1e-3


class Finding(NamedTuple):
    """Of a column's distinct cells, so that one word for "unknown" cannot outvote its numbers."""

    present: int
    # An estimate, from cells that are evenly spread.
    numbers: float
    # One cell, if they look like vectors.
    vectors: list[str]

    @classmethod
    def of(cls, column: pa.ChunkedArray) -> Finding:
        present = pc.ascii_trim_whitespace(column.unique())
        present = present.filter(pc.invert(pc.is_in(present, pa.array(printed.ABSENT))))
        if not len(present):
            return cls(0, 0.0, [])
        cells = present[:: -(-len(present) // _CELLS_TO_TRY)].to_pylist()
        share = sum(map(numerals.is_number_like, cells)) / len(cells)
        vectors = [cell for cell in cells if printed.looks_like_vectors([cell])]
        return cls(len(present), share * len(present), vectors[: 2 * len(vectors) >= len(cells)])


def are_numbers(findings: list[Finding]) -> bool:
    return 2 * sum(f.numbers for f in findings) >= sum(f.present for f in findings) > 0


def vectors_among(findings: list[Finding]) -> list[str]:
    """Some cells, if most of the column looks like vectors."""
    likely = [finding for finding in findings if finding.vectors]
    is_most = 2 * sum(f.present for f in likely) >= sum(f.present for f in findings)
    return [finding.vectors[0] for finding in likely[:_CELLS_TO_TRY]] if is_most else []


def lossless_types(keys: list[str], table: pa.Table, decimal: str) -> list[tuple[str, pa.DataType]]:
    """Numbers only where nothing is lost: 007 stays text, and so does an integer of 20 digits."""
    return [(n, _lossless_type(table[n], decimal, n in keys)) for n in table.column_names]


def _lossless_type(column: pa.ChunkedArray, decimal: str, is_id: bool) -> pa.DataType:
    if column.type != pa.string():
        return column.type
    whole = r"0|-?[1-9]\d{0,17}|-?[1-8]\d{18}|-?9[01]\d{17}"
    # pandas prints an id that was a float as 7.0, and R a round one as 1e+05.
    whole += rf"|-?(0|[1-9]\d{{0,15}})[{decimal}]0|[1-9]e\+(0[5-9]|1[0-5])" * is_id
    fraction = rf"-?(0|[1-9]\d{{0,14}})([{decimal}]\d+)?([eE][-+]?\d+)?|-?inf"
    for kind, pattern in ((pa.null(), "$^"), (pa.int64(), whole), (pa.float64(), fraction)):
        # Text mostly shows in the first cells.
        parts = map(numerals.present, (column[:_CELLS_TO_TRY], column))
        matches = (pc.match_substring_regex(part, f"^({pattern})$") for part in parts)
        if all(pc.all(each, min_count=0).as_py() for each in matches):
            return kind
    return pa.string()


def typed(kinds: dict[str, pa.DataType], table: pa.Table) -> pa.Table:
    table = selected(table, list(kinds))
    for i, (name, kind) in enumerate(kinds.items()):
        if table[name].type == pa.string() and is_number(kind):
            cells = pc.replace_substring(numerals.present(table[name]), ",", ".")
            exact = cells.cast(pa.decimal128(38)) if kind == pa.int64() else cells
            table = table.set_column(i, name, exact.cast(kind))
    return table


class Row(NamedTuple):
    numbers: np.ndarray
    # Its other cells, less the empty ones.
    words: list[str]


class Sums(NamedTuple):
    """Of some rows of a file."""

    length: int
    sums: np.ndarray
    # The first row and the last, if there are any.
    ends: list[Row]

    @classmethod
    def of(cls, blocks: list[np.ndarray], texts: list[Any]) -> Sums:
        """Of blocks of numbers and columns of text that stand side by side."""
        ends = []
        for at in (0, -1) if len(blocks[0]) else ():
            cells = (column[at].as_py().strip()[:100] for column in texts)
            words = list(filter(None, cells))
            ends.append(Row(np.concatenate([block[at] for block in blocks]), words))
        with np.errstate(all="ignore"):
            sums = [block.sum(axis=0, where=~np.isnan(block)) for block in blocks]
        return cls(len(blocks[0]), np.concatenate(sums), ends)


def total_row(pieces: list[Sums]) -> int | None:
    """0 or -1 if that row of a file adds up every column, and is called a total or has no name."""
    count, sums = sum(piece.length for piece in pieces), sum(piece.sums for piece in pieces)
    ends = {-1: pieces[-1].ends[-1], 0: pieces[0].ends[0]}
    for end, (numbers, words) in ends.items() if count > 2 else ():
        shown = np.isfinite(numbers)
        is_called_total = any(map(_TOTAL.search, words))
        is_nameless = all(map(is_number_like, words)) and len(words) < len(ends[~end].words)
        # Without the word, one column may add up by chance.
        is_nameless &= int(np.count_nonzero(numbers[shown])) > 1
        if (is_called_total or is_nameless) and numbers[shown].any():
            totals, others = numbers[shown], (sums - numbers)[shown]
            rounding = np.array(list(map(_last_digit, totals))) * count**0.5
            if (abs(totals - others) <= _TOLERANCE * abs(totals) + rounding).all():
                return end
    return None


def _last_digit(value: float) -> float:
    """How far a fraction may have been rounded. Whole numbers are taken to be exact."""
    decimals = len(np.format_float_positional(value).partition(".")[2])
    return 0.5 * 10.0**-decimals if decimals else 0.0
