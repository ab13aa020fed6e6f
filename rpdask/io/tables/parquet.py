"""Parquet files: a list column or plain numeric columns, read by row groups."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate, pairwise
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rpdask.io.chunking import block_rows
from rpdask.io.dataset import Dataset
from rpdask.io.location import Location
from rpdask.io.options import ReadOptions
from rpdask.io.parts import Part, reading, stack
from rpdask.io.tables import columns

_SAMPLE_ROWS = 1024


@dataclass(frozen=True)
class _File:
    location: Location
    # New for each open, so that no worker reuses the footer of an older file.
    visit: str

    @contextmanager
    def opened(self, footer: pq.FileMetaData | None = None) -> Iterator[pq.ParquetFile]:
        at = self.location
        with pa.OSFile(at.path) if at.local else at.open(cache_type="none") as stream:
            # A buffer keeps a large row group's bytes from being loaded whole.
            yield pq.ParquetFile(stream, metadata=footer, buffer_size=2**22, pre_buffer=False)

    def batches(self, names: list[str], length: int, rows: slice) -> Iterator[pa.RecordBatch]:
        """`rows` starts and ends where row groups do."""
        footer, starts = _footer(self)
        groups = range(bisect_right(starts, rows.start) - 1, bisect_left(starts, rows.stop))
        with self.opened(footer) as file:
            for batch in file.iter_batches(length, groups, names, use_threads=False):
                yield batch.select(names)


# A footer grows with its file, so parsing it for every block would take quadratic time.
@lru_cache(maxsize=4)
def _footer(file: _File) -> tuple[pq.FileMetaData, list[int]]:
    """The metadata, and the rows at which the row groups start and end."""
    with file.opened() as opened:
        footer = opened.metadata
    return footer, [
        0,
        *accumulate(footer.row_group(i).num_rows for i in range(footer.num_row_groups)),
    ]


@dataclass(frozen=True)
class _Table:
    """What opening learns of a file."""

    file: _File
    schema: pa.Schema
    starts: list[int]

    def kind(self, column: str) -> pa.DataType:
        if (index := self.schema.get_field_index(column)) < 0:
            raise ValueError(f"{self.file.location} has no column {column!r}, as earlier files do")
        return self.schema.field(index).type


def read(locations: list[Location], options: ReadOptions) -> list[Dataset]:
    tables = [_table(location) for location in locations if location.size()]
    if not (tables := [table for table in tables if table.starts[-1]]):
        raise ValueError(f"{locations[0]} has no rows")
    roles = columns.choose_roles(tables[0].schema, tables[0].file.location.name, options)
    widths = [_width(tables, column) for column in roles.features]
    rows = _numbers(tables, roles.features, widths, sum(widths))
    weights = _numbers(tables, [roles.weights], [1], sum(widths)) if roles.weights else None
    ids = _ids(tables, roles.ids, sum(widths)) if roles.ids is not None else None
    return [Dataset(rows, weights, ids, roles.features)]


def _table(location: Location) -> _Table:
    with reading(location.name):
        footer, starts = _footer(file := _File(location, uuid4().hex))
        return _Table(file, footer.schema.to_arrow_schema(), starts)


def _width(tables: list[_Table], column: str) -> int:
    if not columns.is_list(tables[0].kind(column)):
        return 1
    for table in tables:
        with reading(table.file.location.name):
            for batch in table.file.batches([column], _SAMPLE_ROWS, slice(0, table.starts[-1])):
                if width := columns.usual_width(batch[column]):
                    return width
    raise ValueError(f"{tables[0].file.location}: every list in {column!r} is null or empty")


def _numbers(tables: list[_Table], names: list[str], widths: list[int], row_width: int) -> da.Array:
    kinds = {table.kind(name): table.file.location for table in tables for name in names}
    for kind, location in kinds.items():
        if not columns.is_number(inner := columns.value_type(kind)) and inner != pa.null():
            raise ValueError(f"{location} holds {kind} where earlier files hold numbers")
    dtype = np.result_type(*map(columns.numpy_type, kinds))
    convert = partial(columns.to_matrix, widths=widths, dtype=dtype)
    return _stacked(tables, names, convert, np.empty((0, sum(widths)), dtype), row_width)


def _ids(tables: list[_Table], name: str, row_width: int) -> da.Array:
    dtype = np.result_type(*{columns.id_type(table.kind(name)) for table in tables})
    like = np.empty(0, dtype if dtype.kind in "iu" else object)
    return _stacked(tables, [name], partial(_batch_ids, like.dtype), like, row_width)


def _batch_ids(dtype: np.dtype, batch: pa.RecordBatch) -> np.ndarray:
    return columns.to_ids(batch[0], dtype)


def _stacked(
    tables: list[_Table], names: list[str], convert: Any, like: np.ndarray, row_width: int
) -> da.Array:
    """Columns of all the files, in the blocks that rows of `row_width` values get."""
    parts = [
        Part(
            table.file.location.name,
            (table.starts[-1], *like.shape[1:]),
            like.dtype,
            partial(_read, table.file, names, convert, like, block_rows(row_width)),
            [stop - start for start, stop in pairwise(table.starts)],
        )
        for table in tables
    ]
    return stack(parts, row_width)


def _read(
    file: _File,
    names: list[str],
    convert: Callable[[pa.RecordBatch], np.ndarray],
    like: np.ndarray,
    batch_rows: int,
    rows: slice,
) -> np.ndarray:
    block, filled = np.empty((rows.stop - rows.start, *like.shape[1:]), like.dtype), 0
    for piece in map(convert, file.batches(names, batch_rows, rows)):
        if len(piece) == len(block):
            return piece
        block[filled : filled + len(piece)] = piece
        filled += len(piece)
    if filled != len(block):
        raise ValueError("the file has changed since it was opened")
    return block
