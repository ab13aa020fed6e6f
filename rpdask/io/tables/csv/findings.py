"""What all of a file says about its columns of text, which its first lines could not tell."""

from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from rpdask.io.tables import printed
from rpdask.io.tables.csv import numerals
from rpdask.io.tables.kept import selected
from rpdask.io.tables.vectors import is_number

_CELLS_TO_TRY = 32


class Finding(NamedTuple):
    """Of a column's distinct cells, so that one word for "unknown" cannot outvote its numbers."""

    present: int
    # An estimate, from cells that are evenly spread.
    numbers: float
    # One cell, if they look like vectors.
    vectors: list[str]

    @classmethod
    def of(cls, column: pa.ChunkedArray) -> "Finding":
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
