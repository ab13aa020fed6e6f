"""A spreadsheet's row of totals, at the top or the foot, is not data."""

import re
from typing import Any, NamedTuple

import numpy as np

from rpdask.io.tables.csv.numerals import is_number_like

_TOTAL = re.compile(
    r"\b(totals?|totale|totaal|sum|summe|summa|somme|suma|soma|gesamt|insgesamt|razem|итого|всего)\b"
    r"|^\W*(all|overall|σ)\W*$|合计|总计|合計",  # noqa: RUF001
    re.IGNORECASE,
)
# Totals are often shown with fewer digits than they were summed with.
_TOLERANCE = 1e-3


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
    def of(cls, blocks: list[np.ndarray], texts: list[Any]) -> "Sums":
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
