"""What all of a file says about its columns of text, which its first lines could not tell."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rpdask.io.tables import printed
from rpdask.io.tables.csv import numerals
from rpdask.io.tables.kept import selected
from rpdask.io.tables.vectors import is_number

_CELLS_TO_TRY = 32


class Finding(NamedTuple):
    """Of a column's cells that are not missing, in some rows."""

    present: int
    # An estimate, from cells that are evenly spread.
    numbers: float
    # One cell, if they look like vectors.
    vectors: list[str]

    @classmethod
    def of(cls, column: pa.ChunkedArray) -> "Finding":
        is_absent = pc.is_in(pc.ascii_trim_whitespace(column), pa.array(printed.ABSENT))
        if not len(present := np.flatnonzero(~is_absent.to_numpy())):
            return cls(0, 0.0, [])
        spread = present[:: -(-len(present) // _CELLS_TO_TRY)]
        cells = [column[int(row)].as_py().strip() for row in spread]
        share = sum(map(numerals.is_number_like, cells)) / len(cells)
        return cls(
            len(present), share * len(present), cells[:1] * printed.looks_like_vectors(cells)
        )


def are_numbers(findings: list[Finding]) -> bool:
    return 2 * sum(f.numbers for f in findings) >= sum(f.present for f in findings) > 0


def vectors_among(findings: list[Finding]) -> list[str]:
    """Some cells, if most of the column looks like vectors."""
    likely = [finding for finding in findings if finding.vectors]
    is_most = 2 * sum(f.present for f in likely) >= sum(f.present for f in findings)
    return [finding.vectors[0] for finding in likely[:_CELLS_TO_TRY]] if is_most else []


def lossless_types(table: pa.Table, decimal: str) -> list[tuple[str, pa.DataType]]:
    """Numbers only where nothing is lost: 007 stays text, and so does an integer of 20 digits."""
    return [(name, _lossless_type(table[name], decimal)) for name in table.column_names]


def _lossless_type(column: pa.ChunkedArray, decimal: str) -> pa.DataType:
    if column.type != pa.string():
        return column.type
    whole = r"0|-?[1-9]\d{0,17}|-?[1-8]\d{18}|-?9[01]\d{17}"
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
            table = table.set_column(i, name, cells.cast(kind))
    return table
