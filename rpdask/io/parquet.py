"""Parquet files: a list column or plain numeric columns, read by row groups."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rpdask.io import columns
from rpdask.io.chunking import block_rows
from rpdask.io.dataset import Dataset
from rpdask.io.location import Location
from rpdask.io.options import ReadOptions
from rpdask.io.parts import Part, reading, stack

_SAMPLE_ROWS = 1024


@dataclass(frozen=True)
class _File:
    location: Location
    schema: pa.Schema
    # The rows in each row group.
    groups: list[int]

    def kind(self, column: str) -> pa.DataType:
        if column not in self.schema.names:
            raise ValueError(
                f"{self.location} has no column {column!r}, unlike the files before it"
            )
        return self.schema.field(column).type


def read(locations: list[Location], options: ReadOptions) -> list[Dataset]:
    files = [file for file in map(_described, locations) if sum(file.groups)]
    if not files:
        raise ValueError(f"{locations[0]} has no rows")
    roles = columns.choose_roles(files[0].schema, files[0].location.name, options)
    widths = [_width(files, column) for column in roles.features]

    def stacked(names: list[str], shape: tuple[int, ...], dtype: Any, convert: Any) -> da.Array:
        parts = []
        for file in files:
            read = partial(
                _read, file.location, names, convert, shape, dtype, block_rows(sum(widths))
            )
            parts.append(
                Part(file.location.name, (sum(file.groups), *shape), dtype, read, file.groups)
            )
        return stack(parts, sum(widths))

    def numbers(names: list[str], widths: list[int]) -> da.Array:
        kinds = {file.kind(name) for file in files for name in names}
        kinds = {kind for kind in kinds if not pa.types.is_null(columns.value_type(kind))}
        if others := [kind for kind in kinds if not columns.is_number(columns.value_type(kind))]:
            raise ValueError(f"a file beside {locations[0]} holds {others[0]} in place of numbers")
        dtype = np.result_type(*map(columns.numpy_type, kinds))
        convert = partial(columns.to_matrix, widths=widths, dtype=dtype)
        return stacked(names, (sum(widths),), dtype, convert)

    ids = None
    if roles.ids is not None:
        dtypes = {columns.id_type(file.kind(roles.ids)) for file in files}
        dtype = common if (common := np.result_type(*dtypes)).kind in "iu" else np.dtype(object)
        ids = stacked([roles.ids], (), dtype, partial(_ids, dtype))
    weights = numbers([roles.weights], [1]) if roles.weights else None
    return [Dataset(numbers(roles.features, widths), weights, ids, roles.features)]


@contextmanager
def _opened(location: Location) -> Iterator[pq.ParquetFile]:
    with pa.OSFile(location.path) if location.local else location.open(cache_type="none") as stream:
        # A buffer keeps a large row group's bytes from being loaded whole.
        yield pq.ParquetFile(stream, buffer_size=2**22, pre_buffer=False)


def _group_sizes(file: pq.ParquetFile) -> list[int]:
    return [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]


def _described(location: Location) -> _File:
    if not location.size():
        return _File(location, pa.schema([]), [])
    with reading(location.name), _opened(location) as file:
        return _File(location, file.schema_arrow, _group_sizes(file))


def _width(files: list[_File], column: str) -> int:
    if not columns.is_list(files[0].kind(column)):
        return 1
    for described in files:
        with reading(described.location.name), _opened(described.location) as file:
            for batch in file.iter_batches(_SAMPLE_ROWS, columns=[column]):
                if width := columns.usual_width(batch[column]):
                    return width
    raise ValueError(f"{files[0].location}: every list in column {column!r} is null or empty")


def _ids(dtype: np.dtype, found: list[pa.Array]) -> np.ndarray:
    return columns.to_ids(found[0], dtype)


def _read(
    location: Location,
    names: list[str],
    convert: Callable[[list[pa.Array]], np.ndarray],
    shape: tuple[int, ...],
    dtype: np.dtype,
    batch_rows: int,
    rows: slice,
) -> np.ndarray:
    """`rows` starts and ends where row groups do."""
    count = rows.stop - rows.start
    block, filled = np.empty((count, *shape), dtype), 0
    with _opened(location) as file:
        starts = [0, *accumulate(_group_sizes(file))]
        groups = range(bisect_right(starts, rows.start) - 1, bisect_left(starts, rows.stop))
        for batch in file.iter_batches(batch_rows, groups, names, use_threads=False):
            piece = convert([batch[name] for name in names])
            if len(piece) == count:
                return piece
            block[filled : filled + len(piece)] = piece
            filled += len(piece)
    if filled != count:
        raise ValueError("the file has changed since it was opened")
    return block
