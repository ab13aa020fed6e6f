"""Arrow columns as rows of numbers: plain ones, lists of any depth, structs and printed vectors.

A column's `shape` is that of one cell: () for a number, and a length for each level of lists.
"""

from math import prod
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from rpdask.io.tables import printed

Shape = tuple[int, ...]

_LISTS = (
    pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType,
)  # fmt: skip
_VIEWED = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}
_SPARK_FIELDS = ["type", "size", "indices", "values"]
_SPARK = pa.struct(zip(_SPARK_FIELDS, [pa.int32()] * 2 + [pa.list_(pa.int32())] * 2, strict=True))
# pandas stores an interval so.
_INTERVAL_FIELDS = ["left", "right"]


def plain_type(kind: pa.DataType) -> pa.DataType:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return getattr(kind, "storage_type", kind)


def plain(column: Any) -> pa.Array:
    """One array, without its dictionary, extension type or views."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if isinstance(column, pa.DictionaryArray):
        column = plain(column.dictionary).take(column.indices)
    column = getattr(column, "storage", column)
    return column if (kind := without_views(column.type)) == column.type else column.cast(kind)


def without_views(kind: pa.DataType) -> pa.DataType:
    """Few of Arrow's functions take views of text or bytes, which polars also puts inside lists."""
    if not kind.num_fields:
        return _VIEWED.get(kind.id, kind)
    fields = [kind.field(i) for i in range(kind.num_fields)]
    inner = [field.with_type(without_views(field.type)) for field in fields]
    if inner == fields:
        return kind
    if pa.types.is_map(kind):
        return pa.map_(*inner[0].type)
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(inner[0], kind.list_size)
    if pa.types.is_struct(kind):
        return pa.struct(inner)
    return pa.large_list(inner[0]) if isinstance(kind, _LISTS) else kind


def is_number(kind: pa.DataType) -> bool:
    is_real = pa.types.is_floating(kind) or pa.types.is_integer(kind)
    return is_real or pa.types.is_boolean(kind) or pa.types.is_decimal(kind)


def is_text(kind: pa.DataType) -> bool:
    return plain_type(kind) in (pa.string(), pa.large_string(), pa.string_view())


def is_list(kind: pa.DataType) -> bool:
    return isinstance(plain_type(kind), _LISTS)


def is_spark(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and [field.name for field in kind] == _SPARK_FIELDS


def element_type(kind: pa.DataType) -> pa.DataType | None:
    """The type of the numbers in a column, or None if it cannot be read as numbers."""
    kind = plain_type(kind)
    if is_spark(kind):
        return pa.float64()
    if is_list(kind):
        if _is_bfloat16(kind.value_field):
            return pa.float32()
        # A list of records, such as pairs of an index and a value, is not their concatenation.
        inner = plain_type(kind.value_type)
        records = pa.types.is_struct(inner) and len(_fields_read(inner)) != 1
        return None if records else element_type(inner)
    if pa.types.is_struct(kind):
        elements = {element_type(kind[i].type) for i in _fields_read(kind)}
        return pa.float64() if len(elements) > 1 else next(iter(elements), None)
    return kind if is_number(kind) or kind == pa.null() else None


def _is_bfloat16(field: pa.Field) -> bool:
    stated = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
    return "bfloat16" in getattr(field.type, "extension_name", stated)


def _fields_read(struct: pa.StructType) -> list[int]:
    """Its one vector, or all its fields if they are numbers."""
    names, kinds = [field.name for field in struct], [field.type for field in struct]
    if len(kinds) > 1 and all(map(is_number, kinds)) and names != _INTERVAL_FIELDS:
        return list(range(len(kinds)))
    vectors = [i for i, kind in enumerate(kinds) if has_lists(kind)]
    is_sparse = "indices" in names
    return vectors if len(vectors) == 1 and not is_sparse else []


def has_lists(kind: pa.DataType, of: Any = is_number, listed: bool = False) -> bool:
    """Whether, at any depth, a list or map holds numbers, or values of which `of` is true."""
    kind = plain_type(kind)
    if not kind.num_fields:
        return listed and of(kind)
    listed = listed or not pa.types.is_struct(kind)
    return any(has_lists(kind.field(i).type, of, listed) for i in range(kind.num_fields))


def numpy_type(kind: pa.DataType) -> np.dtype:
    """The floating dtype that holds a column's values, and NaN for its nulls."""
    kind = element_type(kind) or pa.float64()
    if pa.types.is_floating(kind):
        return np.dtype(f"f{kind.bit_width // 8}")
    return np.dtype(np.float32 if not is_number(kind) or kind.bit_width <= 16 else np.float64)


def usual_shape(column: Any) -> Shape:
    """The commonest shape of a column's cells. It holds a 0 if all are null or empty."""
    column = plain(column)
    column = printed.parse(column) if is_text(column.type) else column
    if is_spark(column.type):
        return (_commonest(_spark_sizes(column)),)
    if pa.types.is_struct(column.type):
        first, *more = _fields_read(column.type)
        return (1 + len(more),) if more else usual_shape(column.flatten()[first])
    if not is_list(column.type):
        return ()
    return (_commonest(_lengths(column)), *usual_shape(column.flatten()))


def _commonest(lengths: np.ndarray) -> int:
    values, counts = np.unique(lengths[lengths > 0], return_counts=True)
    return int(values[counts.argmax()]) if len(values) else 0


def _lengths(lists: pa.Array) -> np.ndarray:
    lengths = pc.list_value_length(lists)
    return (lengths.fill_null(0) if lists.null_count else lengths).to_numpy()


def to_matrix(shapes: list[Shape], dtype: np.dtype, table: pa.Table) -> np.ndarray:
    """A table's columns side by side. A null, and a cell of another shape, becomes NaN."""
    uniform = dtype.itemsize >= 4 and set(table.schema.types) == {pa.from_numpy_dtype(dtype)}
    if uniform and len(table):
        (batch,) = table.combine_chunks().to_batches()
        return batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()
    pieces = [_values(c, shape, dtype) for c, shape in zip(table.columns, shapes, strict=True)]
    if len(pieces) == 1:
        return pieces[0]
    # Transposed, so that each column is copied in one run.
    return np.concatenate([piece.T for piece in pieces]).T


def _values(column: Any, shape: Shape, dtype: np.dtype) -> np.ndarray:
    kind, column, width = column.type, plain(column), prod(shape)
    if (axes := getattr(kind, "permutation", None)) and prod(kind.shape) == width:
        stored = _values(column, shape, dtype).reshape(len(column), *kind.shape)
        return stored.transpose(0, *np.add(axes, 1)).reshape(len(column), width)
    if column.null_count == len(column):
        return np.full((len(column), width), np.nan, dtype)
    if is_text(column.type) and shape:
        column, shape = printed.parse(column), (width,)
    if is_spark(column.type):
        return _spark_rows(column, width).toarray().astype(dtype, copy=False)
    if pa.types.is_struct(column.type):
        fields = column.flatten()
        first, *more = (fields[i] for i in _fields_read(column.type))
        pieces = [_values(field, () if more else shape, dtype) for field in (first, *more)]
        return np.hstack(pieces) if more else pieces[0]
    if is_list(column.type) != bool(shape):
        raise ValueError(f"a column holds {column.type}, where other rows have shape {shape}")
    if not shape:
        return _numbers(column).astype(dtype, copy=False)[:, None]
    is_fixed = getattr(column.type, "list_size", None) == shape[0] and not column.null_count
    if is_fixed or (whole := _lengths(column) == shape[0]).all():
        return _values(column.flatten(), shape[1:], dtype).reshape(len(column), width)
    block = np.full((len(column), width), np.nan, dtype)
    block[whole] = _values(column.filter(whole), shape, dtype)
    return block


def _numbers(column: pa.Array) -> np.ndarray:
    if column.type == pa.binary(2):  # bfloat16 is the upper half of a float32.
        halves = column.view(pa.uint16()).fill_null(0x7FC0).to_numpy()
        return (halves.astype(np.uint32) << 16).view(np.float32)
    if not pa.types.is_floating(column.type):
        column = column.cast(pa.float64(), safe=False)
    return column.to_numpy(zero_copy_only=False)


def stored_values(spark: Any) -> float:
    """The mean number of values that Spark vectors store."""
    return float(_lengths(plain(spark).flatten()[-1]).mean())


def to_sparse(width: int, table: Any) -> Any:
    """A table's one column of Spark vectors, as CSR."""
    column = plain(table.column(0))
    return _spark_rows(pa.nulls(len(column), _SPARK) if column.type == pa.null() else column, width)


def _spark_sizes(column: pa.StructArray) -> np.ndarray:
    kind, size, _, values = column.flatten()
    is_sparse = kind.fill_null(1).to_numpy() == 0
    return np.where(is_sparse, size.cast(pa.int64()).fill_null(0).to_numpy(), _lengths(values))


def _spark_rows(column: pa.StructArray, width: int) -> Any:
    """Each vector is dense, of type 1, or sparse, of type 0 and with indices."""
    whole = _spark_sizes(column) == width
    kind, _, indices, values = column.filter(whole).flatten()
    counts, is_sparse = _lengths(values), kind.fill_null(1).to_numpy() == 0
    columns = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    if is_sparse.any():
        indices = indices.filter(is_sparse)
        if not np.array_equal(_lengths(indices), counts[is_sparse]):
            raise ValueError("a sparse vector has more or fewer indices than values")
        columns[np.repeat(is_sparse, counts)] = indices.flatten().to_numpy()
    invalid = np.flatnonzero(~whole)
    rows = np.concatenate([np.repeat(np.flatnonzero(whole), counts), invalid])
    numbers = np.concatenate([_numbers(values.flatten()), np.full(len(invalid), np.nan)])
    columns = np.concatenate([columns, np.zeros_like(invalid)])
    return csr_array((numbers, (rows, columns)), (len(column), width))
