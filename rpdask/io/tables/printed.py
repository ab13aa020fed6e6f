"""Vectors printed as text, as Python, NumPy, PyTorch, Julia, R and SQL print them."""

import re
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from rpdask.io.tables.csv.numerals import MISSING, is_number_like

ABSENT = [*MISSING, "[]", "()", "{}"]

_NUMBER = r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf|infinity))"
# The words of array([np.float32(1.5)], dtype=float32) and of tensor([1.5], device='cpu').
_WORDS = r"(?s)\b[A-Za-z][\w.]{0,40}[(\[]|,\s*[a-z_]+=.*"
_GAPS = r"""[\[\](){},;|'"\s]+"""
_GAP = re.compile(_GAPS)
_HOLE = r"\b(?:None|null|NULL|NA)\b"
# What a sparse vector, or one with decimal commas, shows. Either would be misread as a list.
_NOT_A_LIST = r"(?s)\d\s*,\s*[\[{]|:|\d,\d.*\d(?:,?\s+|\s*[;|]\s*)[-\d]"
_TOKEN = re.compile(rf"(?:\d+:)?(?:{_NUMBER}|{_HOLE})|\d*:|\.\.\.|…")
_BRACKETS = re.compile(r"(?s)[\w.]*[\[({].*[\])}]")
# Fewer whole numbers in a row are as likely a date or a telephone number.
_LEAST_BARE_INTEGERS = 8
# A list inside other text, the start of one that commas cut up, and objects without their values.
_TRACES = re.compile(
    rf"\[\s*(?:{_NUMBER}[,\s]+){{{_LEAST_BARE_INTEGERS - 1}}}|^\[+{_NUMBER}$"
    r"|^\{\d+:[-\d].*\}/\d+$|^<.*[Ss]parse.*(?:matrix|array)|^\[[FD]@|^b['\"](?:.{0,8}\\x\w\w){12}"
)
# Not a part of a date or an address.
_FRACTION = re.compile(r"(?<![\d.])\d+\.\d+(?![\d.])")
# A pair is as likely a range.
_LEAST_FRACTIONS = 3
# Its start tells as much as a whole cell.
_CHARACTERS_TO_TRY = 200


def numbers_in(cell: str) -> list[str]:
    """The numbers of a cell that holds several and nothing else; otherwise none."""
    if not _GAP.search(cell):  # Every cell of a sample comes here, and most hold one number.
        return []
    tokens = _GAP.split(re.sub(_WORDS, " ", cell))
    tokens = list(filter(None, tokens))
    if len(tokens) < 2 or not all(map(_TOKEN.fullmatch, tokens)):
        return []
    fractions = sum("." in token for token in tokens)
    bare = fractions > 1 or len(tokens) >= _LEAST_BARE_INTEGERS
    return tokens if is_bracketed(cell) or (bare and not is_number_like(cell)) else []


def is_bracketed(cell: str) -> bool:
    return bool(_BRACKETS.fullmatch(cell))


def looks_like_vectors(cells: list[str]) -> bool:
    """Loose on purpose: what then cannot be read is refused, and not passed over as text."""
    present = [cell for cell in map(str.strip, cells) if cell not in ABSENT]
    likely = (_TRACES.search(c, 0, _CHARACTERS_TO_TRY) or numbers_in(_start(c)) for c in present)
    return 2 * sum(map(bool, likely)) >= len(present) > 0


def may_be_vector(cell: str) -> bool:
    """Looser still: a long list, or fractions in any notation that fill a third of the cell."""
    cell = cell[:_CHARACTERS_TO_TRY]
    fractions = _FRACTION.findall(cell)
    is_dense = len(fractions) >= _LEAST_FRACTIONS and 3 * sum(map(len, fractions)) >= len(cell)
    return is_dense or bool(_TRACES.search(cell))


def _start(cell: str) -> str:
    if len(cell) <= _CHARACTERS_TO_TRY:
        return cell
    whole_tokens = re.sub(r"[^\s,;|]*$", "", cell[:_CHARACTERS_TO_TRY])
    return whole_tokens + "]" * (cell[-1] in "])}")


def parse(cells: pa.Array) -> pa.Array:
    """A list of numbers for each cell. Nested lists are flattened."""
    cells = pc.ascii_trim_whitespace(cells.cast(pa.large_string()))
    cells = pc.if_else(pc.is_in(cells, pa.array(ABSENT)), None, cells)
    first = next((cell.as_py() for cell in cells if cell.is_valid), "")
    # The usual forms need no regular expression, which would take most of the time.
    inner = pc.ascii_trim(cells, "[](){} ")
    comma = next((gap for gap in (", ", ",") if gap in first), None)
    with suppress(pa.ArrowInvalid):
        return _cast(pc.split_pattern(inner, comma) if comma else pc.ascii_split_whitespace(inner))
    plain = pc.replace_substring_regex(cells, _WORDS, " ")
    wrong = pc.match_substring_regex(plain, _NOT_A_LIST)
    for old, new in ((_HOLE, "nan"), (rf"{_GAPS}\+?", " ")):
        plain = pc.replace_substring_regex(plain, old, new)
    plain = pc.ascii_trim_whitespace(plain)
    valid = pc.match_substring_regex(plain, rf"^{_NUMBER}(?: {_NUMBER})*$")
    if (at := pc.index(pc.and_not(valid, wrong), False).as_py()) >= 0:
        cell = " ".join(cells[at].as_py().split())
        cause = "was cut short when it was printed" if "..." in cell else "is no list of numbers"
        raise ValueError(f"{cell[:40]!r} {cause}")
    return _cast(pc.split_pattern(plain, " "))


def _cast(lists: pa.Array) -> pa.Array:
    return lists.cast(pa.large_list(pa.float64()))
