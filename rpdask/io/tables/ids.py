"""The names of rows: which columns may hold them, and their values."""

import re
from collections.abc import Iterable
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rpdask.io.tables.vectors import plain

# The columns that name the rows together: one, or the levels of an index.
Key = tuple[str, ...]

# id, ID, _id, user_id, "Customer ID", userId; not "grid" or "humid".
_ID = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_]|^(index|idx|_?row[\W_]?(id|nr|no|number|names?))$)"
    r"|[a-z](Id|ID)$"
)
# What an index without a name is called in CSV, once pandas or R has read that, and in Parquet.
_UNNAMED = re.compile(
    r"(Unnamed: 0(\.\d+)?|\.\.\.1|level_0|__index_level_\d+__|__null_dask_index__)?"
)
UNNAMED_INDEX = "__index_level_0__"
# What R, data.table, Spark and DuckDB call a first column without a heading. So may a feature be.
_MAYBE_UNNAMED = re.compile(r"X(\.\d+)?|V1|_c0|column0+")


def is_unnamed(column: str) -> bool:
    return bool(_UNNAMED.fullmatch(column))


def may_be_unnamed(column: str) -> bool:
    return bool(_MAYBE_UNNAMED.fullmatch(column))


def is_id(column: str) -> bool:
    return bool(_ID.search(column)) or is_unnamed(column)


def by_preference(keys: Iterable[Key]) -> list[Key]:
    """A column called "id" first, and an index without a name last."""
    return sorted(keys, key=lambda key: (key[0].lower() != "id", all(map(is_unnamed, key))))


def label(key: Key) -> str:
    is_index = all(is_unnamed(c) or c.startswith("Unnamed: ") for c in key)
    return "index" if is_index else ", ".join(key)


def repeats(table: pa.Table) -> bool:
    """Whether two rows are equal."""
    first = plain(table.column(0))
    if table.num_columns == 1 and pa.types.is_integer(first.type) and not first.null_count:
        # Many times quicker than hashing.
        values = first.to_numpy()
        if (values[1:] > values[:-1]).all():
            return False
        ordered = np.sort(values)
        return bool((ordered[1:] == ordered[:-1]).any())
    levels = (as_text(column).fill_null("").cast(pa.string()) for column in table.columns)
    return len(pc.binary_join_element_wise(*levels, "\0").unique()) < len(table)


def id_type(seen: pa.Table) -> np.dtype:
    """Integers where ids like these are all whole numbers, and otherwise text."""
    column = plain(seen.column(0))
    if seen.num_columns > 1 or column.null_count:
        return np.dtype(object)
    if pa.types.is_floating(column.type) and _are_whole(column.to_numpy()).all():
        return np.dtype(np.int64)
    return np.dtype(str(column.type) if pa.types.is_integer(column.type) else object)


def _are_whole(values: np.ndarray) -> np.ndarray:
    return (values == np.rint(values)) & (np.abs(values.astype(np.float64)) < 2.0**63)


def to_ids(dtype: np.dtype, table: pa.Table) -> np.ndarray:
    """As text, a null is empty, and the levels of an index read as Python prints a tuple."""
    if table.num_columns > 1:
        columns = map(plain, table.columns)
        levels = (c if pa.types.is_integer(c.type) else as_text(c) for c in columns)
        rows = zip(*(level.to_pylist() for level in levels), strict=True)
        return np.array(list(map(str, rows)), object)
    if dtype.kind == "O":
        return as_text(table.column(0)).fill_null("").to_numpy(zero_copy_only=False)
    if (column := plain(table.column(0))).null_count:
        raise ValueError("an integer id is null; fill it, or choose another id_column")
    return column.cast(pa.from_numpy_dtype(dtype)).to_numpy()


def as_text(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    is_uuid = getattr(column.type, "extension_name", None) == "arrow.uuid"
    column = plain(column)
    if pa.types.is_floating(column.type):
        # Arrow would print a large whole number with an exponent.
        whole = _are_whole(column.to_numpy(zero_copy_only=False))
        digits = pc.if_else(whole, column.cast(pa.float64()), None).cast(pa.int64())
        return pc.coalesce(digits.cast(pa.large_string()), column.cast(pa.large_string()))
    if pa.types.is_fixed_size_binary(column.type):
        show = (lambda value: str(UUID(bytes=value))) if is_uuid else bytes.hex
    elif column.type.num_fields or pa.types.is_duration(column.type):
        show = str
    else:
        try:
            return column.cast(pa.large_string())
        except pa.ArrowInvalid:  # Bytes that are no text.
            show = bytes.hex
    texts = [None if value is None else show(value) for value in column.to_pylist()]
    return pa.array(texts, pa.large_string())
