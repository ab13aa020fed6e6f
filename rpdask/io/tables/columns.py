"""Arrow tables as rows: which columns are features, ids and weights, and their values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rpdask.io.options import ReadOptions

# id, ID, _id, user_id, "Customer ID", userId; not "grid" or "humid".
_ID = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_]|^index$|^idx$)|[a-z](Id|ID)$")
# What pandas calls an index without a name: in CSV, after reading that CSV, and in Parquet.
_UNNAMED_INDEX = re.compile(r"(Unnamed: 0(\.\d+)?|__index_level_\d+__|__null_dask_index__)?")


@dataclass(frozen=True)
class Roles:
    features: list[str]
    ids: str | None
    weights: str | None


def is_list(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def value_type(kind: pa.DataType) -> pa.DataType:
    return getattr(kind, "storage_type", kind).value_type if is_list(kind) else kind


def is_number(kind: pa.DataType) -> bool:
    checks = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
    return any(check(kind) for check in checks)


def is_id(column: str) -> bool:
    return bool(_ID.search(column) or _UNNAMED_INDEX.fullmatch(column))


def choose_roles(
    schema: pa.Schema, name: str, options: ReadOptions, index: Sequence[str] = ()
) -> Roles:
    """`index` names the columns that hold a data frame's index."""
    names = schema.names
    wanted = [options.columns] if isinstance(options.columns, str) else options.columns
    wanted = None if wanted is None else list(map(str, wanted))
    for column in (*(wanted or ()), *filter(None, [options.id_column])):
        if column not in names:
            raise ValueError(f"{name} has no column {column!r}; it has: {_listing(names)}")
    weights = options.weights if isinstance(options.weights, str) else None
    weights = weights if weights in names else None
    index = (schema.pandas_metadata or {}).get("index_columns", index)
    keys = [c for c in names if (c in index or is_id(c)) and c not in (wanted or ())]
    keys = [c for c in keys if not is_list(schema.field(c).type)]
    # A column called "id" first, and an index without a name last.
    keys.sort(key=lambda c: (c.lower() != "id", bool(_UNNAMED_INDEX.fullmatch(c))))
    texts = [f.name for f in schema if f.type in (pa.string(), pa.large_string())]
    # A table that starts with text, such as a file name, is keyed by it.
    ids = options.id_column or next(iter(keys or [c for c in names[:1] if c in texts]), None)
    features = wanted or _default_features(schema, name, {*keys, options.id_column, weights})
    for column in (*features, *filter(None, [weights])):
        if not is_number(value_type(kind := schema.field(column).type)):
            raise ValueError(f"{name}: column {column!r} holds {kind}, not numbers")
    return Roles(features, ids, weights)


def _default_features(schema: pa.Schema, name: str, taken: set[str | None]) -> list[str]:
    free = [f for f in schema if f.name not in taken and is_number(value_type(f.type))]
    vectors = [field.name for field in free if is_list(field.type)]
    if len(vectors) > 1:
        raise ValueError(
            f"{name} has several list columns; set columns to one of: {_listing(vectors)}"
        )
    if not free:
        raise ValueError(f"{name} has no numeric feature columns among: {_listing(schema.names)}")
    return vectors or [field.name for field in free]


def _listing(names: list[str]) -> str:
    return ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")


def numpy_type(kind: pa.DataType) -> np.dtype:
    """The floating dtype that holds a column's values, and NaN for its nulls."""
    kind = value_type(kind)
    if pa.types.is_floating(kind):
        return np.dtype(f"f{kind.bit_width // 8}")
    return np.dtype(np.float32 if not is_number(kind) or kind.bit_width <= 16 else np.float64)


def usual_width(column: Any) -> int:
    """The commonest length of a column's lists, or 0 if all are null or empty."""
    if not is_list(column.type):
        return 1
    lengths = pc.list_value_length(_storage(column)).drop_null().to_numpy()
    return int(np.bincount(lengths[lengths > 0], minlength=1).argmax())


def to_matrix(table: Any, widths: list[int], dtype: np.dtype) -> np.ndarray:
    """A table's columns side by side. A null, and a list of another length, becomes NaN."""
    plain = dtype.itemsize >= 4 and set(table.schema.types) == {pa.from_numpy_dtype(dtype)}
    if plain and isinstance(table, pa.RecordBatch):
        return table.to_tensor(null_to_nan=True, row_major=False).to_numpy()
    pieces = [_values(c, width, dtype) for c, width in zip(table.columns, widths, strict=True)]
    if len(pieces) == 1:
        return pieces[0]
    # Transposed, so that each column is copied in one run.
    return np.concatenate([piece.T for piece in pieces]).T


def _storage(column: Any) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return getattr(column, "storage", column)


def _values(column: Any, width: int, dtype: np.dtype) -> np.ndarray:
    column = _storage(column)
    if pa.types.is_null(column.type):
        return np.full((len(column), width), np.nan, dtype)
    if not is_list(column.type):
        if not pa.types.is_floating(column.type):
            column = column.cast(pa.float64(), safe=False)
        return column.to_numpy(zero_copy_only=False).astype(dtype, copy=False)[:, None]
    whole = pc.list_value_length(column).fill_null(-1).to_numpy() == width
    if whole.all():
        return _values(column.flatten(), 1, dtype).reshape(len(column), width)
    block = np.full((len(column), width), np.nan, dtype)
    block[whole] = _values(column.filter(whole), width, dtype)
    return block


def id_type(kind: pa.DataType) -> np.dtype:
    return np.dtype(str(kind) if pa.types.is_integer(kind) else object)


def to_ids(column: Any, dtype: np.dtype) -> np.ndarray:
    """Integers as they are, and anything else as text, in which a null is empty."""
    column = _storage(column)
    if dtype.kind != "O":
        if column.null_count:
            raise ValueError("an integer id is null; fill it, or choose another id_column")
        return column.to_numpy().astype(dtype, copy=False)
    if pa.types.is_fixed_size_binary(column.type):
        return np.array([(value or b"").hex() for value in column.to_pylist()], object)
    return column.cast(pa.large_string()).fill_null("").to_numpy(zero_copy_only=False)
