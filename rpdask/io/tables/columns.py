"""Which columns of a table are features, ids and weights, and which are only carried along."""

import re
from base64 import b64decode
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise, takewhile
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rpdask.io.arrays.names import listing
from rpdask.io.options import ReadOptions
from rpdask.io.tables import ids, printed, vectors
from rpdask.io.tables.csv.numerals import is_number_like
from rpdask.io.tables.ids import Key
from rpdask.io.tables.vectors import Shape, element_type, has_lists, is_list, is_number, is_text

# Each column costs some work in Python. Wider rows belong in one column of vectors.
MOST_COLUMNS = 100_000
# Enough cells to tell the usual length of vectors.
SAMPLE_ROWS = 256
# Enough cells to tell what a column of text holds.
_CELLS_TO_TRY = 16
# A digest such as SHA-256 has up to this many bytes. Longer runs of one length are packed numbers.
_DIGEST_BYTES = 32
# Bytes in base64 or in hexadecimal digits, longer than any digest, and bits.
_PACKED = re.compile(
    r"(?=.*[a-z])(?=.*[A-Z])[A-Za-z0-9+/]{86,}={0,2}|(?i:(\\x|0x)?[0-9a-f]{130,})|[01]+"
)
_VECTOR_NAME = re.compile(r"(?i)(.*[\W_])?(embeddings?|emb|vec)|vectors?")
# Numeric columns may as well be the features where they outnumber a list's values by this much.
_OUTNUMBERED = 4
# Fewer whole numbers rise as often by chance.
_LEAST_COUNTED = 5
# Names of a second column that make the first one's no sign of an index.
_SECOND = re.compile(r"Y|V2|_c1|column0*1")
# Measurements lie within this factor of 1, as only a sixth of random float32 values do.
_USUAL_RANGE = 1e6
# So many such values do not come by chance.
_LEAST_PACKED = 12


@dataclass(frozen=True)
class Columns:
    """What is known of a table before its rows are read."""

    name: str
    # The types that each column has in the table's pieces.
    kinds: dict[str, list[pa.DataType]]
    # Gives the first cells that hold something, for those of the named columns that have any.
    sample: Callable[[list[str]], dict[str, pa.Array]]
    # The levels of a data frame's index.
    index: Key = ()
    # Columns whose numbers stand for classes, and so are no features by default.
    classes: frozenset[str] = frozenset()

    def kind(self, column: str) -> pa.DataType:
        """Numbers in any piece make a column numeric, so that text in another is refused."""
        kinds = [kind for kind in self.kinds[column] if kind != pa.null()] or [pa.null()]
        return next((kind for kind in kinds if element_type(kind)), kinds[0])


@dataclass(frozen=True)
class Roles:
    features: list[str]
    shapes: list[Shape]
    weights: str | None
    # The first of these that does not repeat names the rows.
    keys: list[Key]
    # Those for `keep` and `text_column`.
    kept: list[str]
    # For sparse features, the mean number of values in a row.
    stored_values: float | None = None

    @property
    def width(self) -> int:
        return sum(map(prod, self.shapes))


def kinds_of(fields: Iterable[tuple[str, pa.DataType]]) -> dict[str, list[pa.DataType]]:
    kinds: dict[str, list[pa.DataType]] = {}
    for name, kind in fields:
        if kind not in kinds.setdefault(name, []):
            kinds[name].append(kind)
    return kinds


def filled(column: pa.Array | pa.ChunkedArray, count: int = SAMPLE_ROWS) -> pa.Array:
    """The first cells that are neither null nor empty, apart from the column's memory."""
    for start in range(0, len(column), SAMPLE_ROWS):
        cells = vectors.plain(column.slice(start, SAMPLE_ROWS))
        if is_text(cells.type):
            cells = cells.filter(pc.invert(pc.is_in(cells, pa.array(printed.ABSENT))))
        elif is_list(cells.type):
            cells = cells.filter(pc.greater(pc.list_value_length(cells), 0))
        if len(cells := cells.drop_null()):
            return pa.concat_arrays([cells[:count]])
    return pa.nulls(0)


def listed(names: str | Iterable[object] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(map(str, () if names is None else names))


def named_beside(options: ReadOptions) -> list[str]:
    """The columns that are asked for by name to go with the rows, and so are no features."""
    kept = listed(options.keep)
    return list(dict.fromkeys([*([] if kept == ["all"] else kept), *listed(options.text_column)]))


def require_columns(file: object, present: Iterable[str], needed: Iterable[str]) -> None:
    if absent := set(needed).difference(present):
        raise ValueError(f"{file} has no column {min(absent)!r}, as other files do; set columns")


def require_few_columns(name: str, count: int) -> None:
    if count > MOST_COLUMNS:
        raise ValueError(
            f"{name} has {count:,} columns, but the limit is {MOST_COLUMNS:,}; "
            "store the features as one column of vectors"
        )


def choose_roles(columns: Columns, options: ReadOptions) -> Roles:
    wanted, beside = listed(options.columns), named_beside(options)
    for column in (*wanted, *listed(options.id_column), *beside):
        if column not in columns.kinds:
            found = listing(list(columns.kinds))
            raise ValueError(f"{columns.name} has no column {column!r}; it has: {found}")
    weights = options.weights if isinstance(options.weights, str) else None
    weights = weights if weights in columns.kinds else None
    if weights is not None and not all(map(_is_scalar, columns.kinds[weights])):
        raise ValueError(
            f"{columns.name}: column {weights!r} holds {columns.kind(weights)}, not weights"
        )
    named = [c for c in columns.kinds if c in columns.index or ids.is_id(c)]
    named = [c for c in named if not has_lists(columns.kind(c))]
    taken = {*named, *columns.classes, options.id_column, weights, *beside}
    counters = _row_numbers(columns, set() if wanted else columns.kinds.keys() - taken)
    taken.update(counters)
    free = wanted or [column for column in columns.kinds if column not in taken]
    samples = columns.sample([c for c in free if _needs_sample(columns.kind(c))])
    features = wanted or _default_features(columns, free, samples)
    shapes = [_shape(columns, column, samples.get(column)) for column in features]
    keys: list[Key] = (
        [(str(options.id_column),)]
        if options.id_column is not None
        else _keys(columns, named, counters, [*features, *listed(options.text_column)])
    )
    unused = columns.kinds.keys() - features if listed(options.keep) == ["all"] else set()
    kept = [column for column in columns.kinds if column in unused]
    stored = None
    if len(features) == 1 and vectors.is_spark(columns.kind(features[0])):
        stored = vectors.stored_values(samples[features[0]])
        # CSR takes half as much memory again for each value, and is slower to work on.
        stored = stored if 8 * stored < shapes[0][0] else None
    return Roles(features, shapes, weights, keys, list(dict.fromkeys(kept + beside)), stored)


def _row_numbers(columns: Columns, undecided: set[str]) -> list[str]:
    """The first columns, where they hold an index that lost its empty heading to some reader."""
    found, names = [], [column for column in columns.kinds if not ids.is_unnamed(column)]
    for column, after in takewhile(lambda pair: ids.may_be_unnamed(pair[0]), pairwise(names)):
        cells = columns.sample([column]).get(column) if is_number(columns.kind(column)) else None
        if (
            cells is None
            or len(cells) < _LEAST_COUNTED
            or ids.id_type(pa.table({"": cells})) == "O"
        ):
            break
        steps = np.diff(values := cells.cast(pa.float64(), safe=False).to_numpy())
        if values.min() < 0 or len(np.unique(values)) < len(values):
            break
        # X beside Y may be a place. Shuffled rows keep their numbers.
        if (steps > 0).all() and after != "Y":
            found.append(column)
        elif column in undecided and ((steps > 0).all() or not _SECOND.fullmatch(after)):
            raise ValueError(
                f"{columns.name}: column {column!r} may be a feature or the rows' numbers; "
                "set columns, or id_column"
            )
    return found


def _keys(columns: Columns, named: list[str], counters: list[str], taken: list[str]) -> list[Key]:
    single = ((column,) for column in named if column not in columns.index)
    keys = ids.by_preference([*filter(None, [columns.index]), *single])
    # A table that starts with text, such as a file name, is keyed by it.
    first = next((c for c in columns.kinds if not ids.is_unnamed(c) and c not in counters), None)
    keys += [(first,)] if first is not None and is_text(columns.kind(first)) else []
    keys += [(column,) for column in counters]
    return [key for key in dict.fromkeys(keys) if set(key).isdisjoint(taken)]


def _is_scalar(kind: pa.DataType) -> bool:
    return is_number(vectors.plain_type(kind)) or kind == pa.null()


def _is_bytes(kind: pa.DataType) -> bool:
    return "binary" in str(vectors.plain_type(kind)).partition("<")[0]


def _needs_sample(kind: pa.DataType) -> bool:
    nested = element_type(kind) is not None and not _is_scalar(kind)
    return nested or is_text(kind) or _is_bytes(kind) or has_lists(kind, is_text, listed=True)


def _default_features(columns: Columns, free: list[str], samples: dict[str, pa.Array]) -> list[str]:
    numbers = [column for column in free if is_number(columns.kind(column))]
    others = [column for column in free if not is_number(columns.kind(column))]
    sure = [c for c in others if holds_vectors(columns.kind(c), samples.get(c))]
    found = sure or [c for c in others if may_hold_vectors(c, columns.kind(c), samples.get(c))]
    if len(found) > 1:
        raise ValueError(
            f"{columns.name} has several columns of vectors; "
            f"set columns to one of: {listing(found)}"
        )
    for column in () if found else others:
        kind = columns.kind(column)
        are_categories = pa.types.is_dictionary(kind) and pa.types.is_floating(kind.value_type)
        if are_categories or (is_text(kind) and _are_fractions(samples.get(column))):
            form = "categories" if are_categories else "text"
            raise ValueError(
                f"{columns.name}: column {column!r} holds numbers as {form}; convert them, "
                "or set columns to leave it out"
            )
    if not found and not numbers:
        names = listing(list(columns.kinds))
        raise ValueError(f"{columns.name} has no numeric feature columns among: {names}")
    if found and numbers:
        # A place printed as (48.1, 11.6) is not what a table of ten measurements is about.
        width = prod(_shape(columns, found[0], samples.get(found[0])))
        rivals = width if is_text(columns.kind(found[0])) else _OUTNUMBERED * width
        if not sure or rivals <= len(numbers):
            raise ValueError(
                f"{columns.name} has vectors in {found[0]!r} and numbers in {listing(numbers)}; "
                "set columns to the features"
            )
    return found or numbers


def _some(sample: pa.Array | None) -> list[Any]:
    return sample[:: -(-len(sample) // _CELLS_TO_TRY)].to_pylist() if sample else []


def _are_fractions(sample: pa.Array | None) -> bool:
    """Whole numbers are kept as text on purpose, as codes."""
    numbers = list(filter(is_number_like, cells := _some(sample)))
    return 2 * len(numbers) > len(cells) and any("." in cell for cell in numbers)


def holds_vectors(kind: pa.DataType, sample: pa.Array | None) -> bool:
    """Whether a column looks like vectors, be they readable or not."""
    inner = vectors.plain_type(kind)
    while is_list(inner):
        inner = vectors.plain_type(inner.value_type)
    if is_list(kind) and (is_number(inner) or (inner == pa.binary(2))):
        return True
    if vectors.is_spark(kind) or _holds_fractions(kind):
        return True
    if not (cells := _some(sample)):
        return False
    if is_list(kind) and is_text(inner):
        return printed.looks_like_vectors([str(cell) for cell in cells if "." in str(cell)])
    if is_text(kind) and printed.looks_like_vectors(cells):
        return True
    if not (_is_bytes(kind) or is_text(kind)) or len(set(map(len, cells))) > 1:
        return False
    packed = _is_bytes(kind) or all(map(_PACKED.fullmatch, cells))
    return (packed and len(cells[0]) > _DIGEST_BYTES) or _are_packed_floats(cells)


def _are_packed_floats(cells: list[Any]) -> bool:
    """Bytes or base64 as short as a digest or a key, but which read as numbers of usual size."""
    try:
        packed = [b64decode(c, validate=True) if isinstance(c, str) else c for c in set(cells)]
    except ValueError:
        return False
    if all(re.fullmatch(rb"[ -~]*", each) for each in packed):  # Text, such as User:1234567.
        return False
    for size in (4, 8):
        if all(len(each) % size == 0 and len(each) > size for each in packed):
            values = np.abs(np.frombuffer(b"".join(packed), f"<f{size}"))
            usual = (values > 1 / _USUAL_RANGE) & (values < _USUAL_RANGE)
            # Keys with a common start would repeat their numbers.
            enough = max(_LEAST_PACKED, 0.9 * np.count_nonzero(values))
            if len(np.unique(values[usual])) >= enough:
                return True
    return False


def _holds_fractions(kind: pa.DataType) -> bool:
    """In a list or map of nothing else. Records with a score among their fields do not count."""
    kind = vectors.plain_type(kind)
    if pa.types.is_map(kind):
        return pa.types.is_integer(kind.key_type) and is_number(kind.item_type)
    if is_list(kind) and pa.types.is_floating(kind.value_type):
        return True
    return any(_holds_fractions(kind.field(i).type) for i in range(kind.num_fields))


def may_hold_vectors(name: str, kind: pa.DataType, sample: pa.Array | None) -> bool:
    """Whether a column might be the features: no reason to read it, but to refuse the table."""
    # Such numbers are as often a box, or offsets into a text.
    if has_lists(kind) or (pa.types.is_struct(kind) and element_type(kind) is not None):
        return True
    cells = _some(sample)
    texts = [text for cell in cells for text in _texts_in(cell)]
    # A quarter, since a text may quote a list, and a failed row may hold a message.
    has_traces = 4 * sum(map(printed.may_be_vector, texts)) >= len(cells) > 0
    return has_traces or bool(_VECTOR_NAME.fullmatch(name))


def _texts_in(cell: Any) -> list[str]:
    if isinstance(cell, dict | list):
        inner = cell.values() if isinstance(cell, dict) else cell
        return [text for each in inner for text in _texts_in(each)]
    return [cell] if isinstance(cell, str) else []


def _shape(columns: Columns, column: str, sample: pa.Array | None) -> Shape:
    kind, where = columns.kind(column), f"{columns.name}: column {column!r}"
    for other in columns.kinds[column]:
        if _is_scalar(other) != _is_scalar(kind) and other != pa.null():
            raise ValueError(f"{where} holds {kind} in some rows and {other} in others")
    if _is_scalar(kind) and not (kind == pa.null() and _VECTOR_NAME.fullmatch(column)):
        return ()
    # pyarrow writes the inverse of the permutation that Arrow specifies, so they must be equal.
    if (axes := getattr(kind, "permutation", None)) and np.argsort(axes).tolist() != axes:
        raise ValueError(
            f"{where} holds tensors with the permutation {axes}, which writers mean in two ways; "
            "make them from np.ascontiguousarray(tensors)"
        )
    likely = holds_vectors(kind, sample) or may_hold_vectors(column, kind, sample)
    try:
        if element_type(kind) is None and not (is_text(kind) and likely):
            raise ValueError(f"holds {kind}, not numbers")
        if sample is None or not prod(shape := vectors.usual_shape(sample)):
            raise ValueError("every one is null or empty")
    except ValueError as error:
        if not likely:
            raise ValueError(f"{where} {error}") from None
        raise ValueError(
            f"{where} looks like vectors, but {str(error).replace('holds', 'it holds', 1)}; "
            "store them as lists of numbers, or set columns to leave it out"
        ) from None
    return shape
