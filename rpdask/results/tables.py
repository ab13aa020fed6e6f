"""Parquet and CSV files: a line for each row, with its id and what was found, or each centre."""

import csv
import io
import json
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from math import prod
from typing import IO, Any

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv as arrow_csv

from rpdask.clustering.model import Model
from rpdask.graphs.blocks import map_rows, tree_reduce
from rpdask.io.arrays.in_memory import is_sparse
from rpdask.io.chunking import joined, with_row_chunks
from rpdask.io.dataset import Dataset
from rpdask.io.location import Location
from rpdask.nearest.sparse import dense
from rpdask.results.marks import DICTIONARY_COLUMN, KEY, new_mark
from rpdask.results.records import apart_from
from rpdask.results.staging import staged
from rpdask.results.stores import VECTOR_ROWS, require_shared

KIND = "labels"


class TableWriter:
    """Workers write pieces beside the file, and `finish` strings them together in row order."""

    def __init__(self, file: Location, dataset: Dataset) -> None:
        check_kept(file, dataset)
        self.file, self.dataset = file, dataset
        self.pieces = file.sibling("pieces")
        self.pieces.make_folder()

    def writes(
        self, columns: dict[str, da.Array], only: da.Array | None = None, features: bool = False
    ) -> da.Array:
        """`only` marks the rows to write. With `features` they read as the input did."""
        rows, names = self.dataset.rows, self.dataset.columns
        if features:
            is_spread = self.file.suffix == ".csv" or len(names or ()) == rows.shape[1]
            vector = names[0] if names and len(names) == 1 else "vector"
            names = self.feature_names() if is_spread else [vector]
            return self.spill(partial(with_features, is_spread), rows, columns, names, only)
        # Kept columns may be long texts, so their pieces stay short.
        sizes = rows.chunks[0] if self.dataset.extra else tuple(joined(rows.chunks[0], VECTOR_ROWS))
        no_rows = da.empty((len(rows), 1), chunks=(sizes, 1), dtype=bool)
        return self.spill(None, no_rows, columns, [], only)

    def feature_names(self) -> list[str]:
        """For a column each."""
        names, width = self.dataset.columns, self.dataset.rows.shape[1]
        check_kept(self.file, self.dataset, features=True)
        return names if names and len(names) == width else [f"x{i}" for i in range(width)]

    def with_ids(self, columns: dict[str, da.Array]) -> dict[str, da.Array]:
        """Without ids of its own a row has its number, and in a grid its coordinates too."""
        rows, grid = self.dataset.rows, self.dataset.grid
        numbers = da.arange(rows.shape[0], chunks=rows.chunks[:1], dtype=np.int64)
        columns = {"id": numbers if self.dataset.ids is None else self.dataset.ids, **columns}
        if grid is None:
            return columns
        for axis, name in enumerate(grid.dimensions):
            named = grid.coords is not None and name in grid.coords
            ticks = grid.coords[name].to_numpy() if named else np.arange(grid.shape[axis])
            ticks = ticks.astype(str) if ticks.dtype == object else ticks  # Dates of any calendar.
            columns[f"{name}_" if name in columns else name] = numbers.map_blocks(
                _coordinates, ticks, prod(grid.shape[axis + 1 :]), meta=ticks[:0]
            )
        return columns

    def spill(
        self,
        make: Callable[..., pa.Table] | None,
        rows: da.Array,
        columns: dict[str, da.Array],
        features: list[str],
        only: da.Array | None = None,
        groups: int = 1,
    ) -> da.Array:
        """A piece for each block: `make(table, rows)`, which adds the columns of the `features`."""
        columns, extra, sizes = self.with_ids(columns), self.dataset.extra, rows.chunks[0]
        kept = extra.schema.names if extra else []
        # The features have the better right to their names, but come last.
        names = _apart([*columns, *features, *kept])
        own = slice(len(columns), len(columns) + len(features))
        names = names[: own.start] + names[own.stop :] + names[own]
        given = only, *columns.values()
        vectors = [None if v is None else with_row_chunks(v, sizes) for v in given]
        write = partial(_write_piece, self.pieces, make, names, groups)
        carried = extra.blocks(sizes) if extra else None
        written = map_rows("rpdask-write", write, rows, carried, *vectors)
        return tree_reduce("rpdask-write", written, len)

    def finish(self, sizes: Any, facts: dict[str, Any]) -> None:
        tables = (read_piece(piece) for piece in self.pieces.children())
        write_tables(self.file, tables, new_mark(**{"kind": KIND} | facts))


def _coordinates(numbers: np.ndarray, ticks: np.ndarray, stride: int) -> np.ndarray:
    return ticks[numbers // stride % len(ticks)]


def check_kept(file: Location, dataset: Dataset, features: bool = False) -> None:
    """Refuse what CSV cannot hold. Cheap, so call it before the work."""
    if features and is_sparse(dataset.rows) and file.suffix == ".csv":
        raise ValueError(f"{file}: sparse rows need a .parquet output")
    for field in dataset.extra.schema if dataset.extra and file.suffix == ".csv" else ():
        if pa.types.is_nested(field.type) or "binary" in str(field.type):
            raise ValueError(f"{file}: CSV cannot hold the column {field.name!r}; use .parquet")


def _apart(names: list[str]) -> list[str]:
    """An underscore after a name that is taken. DuckDB and Spark tell no case apart."""
    taken: dict[str, str] = {}
    for name in names:
        while name.casefold() in taken:
            name += "_"
        taken[name.casefold()] = name
    return list(taken.values())


def _write_piece(
    folder: Location,
    make: Callable[..., pa.Table] | None,
    names: list[str],
    groups: int,
    start: int,
    rows: Any,
    extra: pa.Table | None,
    only: np.ndarray | None,
    *columns: np.ndarray,
) -> None:
    arrays = [*map(_as_arrow, columns), *(() if extra is None else extra.columns)]
    table = pa.table(arrays, names[: len(arrays)])
    if only is not None:
        table, rows = table.filter(only), rows[only]
    table = (make(table, rows) if make else table).rename_columns(names)
    require_shared(folder)
    with (folder / f"{start:020}").open("wb") as stream:
        group_rows = max(1, -(-len(table) // groups))
        pq.write_table(table, stream, group_rows, use_dictionary=False, compression="none")


def with_features(is_spread: bool, table: pa.Table, rows: Any) -> pa.Table:
    if is_spread:
        rows = dense(rows).astype(np.float32) if rows.dtype == np.float16 else dense(rows)
        return appended(table, *map(_as_arrow, rows.T))
    if not is_sparse(rows):
        return appended(table, *vector_columns(rows))
    # Spark's sparse vectors, which say how wide they are.
    kind, size = np.zeros(len(table), np.int8), np.full(len(table), rows.shape[1], np.int32)
    fields = kind, size, *vector_columns(rows)
    vectors = pa.StructArray.from_arrays(fields, ["type", "size", "indices", "values"])
    return appended(table, vectors)


def appended(table: pa.Table, *columns: Any) -> pa.Table:
    """The new columns have no names yet."""
    return pa.table([*table.columns, *columns], table.column_names + [""] * len(columns))


def vector_columns(rows: Any) -> list[pa.Array]:
    """A column of lists or, for sparse rows, one of indices and one of values."""
    if is_sparse(rows):
        lists = rows.indices.astype(np.int64), rows.data
        return [pa.LargeListArray.from_arrays(rows.indptr, values) for values in lists]
    values = rows.astype(rows.dtype.newbyteorder("="), copy=False).ravel()
    return [pa.FixedSizeListArray.from_arrays(values, rows.shape[1])]


def _as_arrow(column: np.ndarray) -> pa.Array:
    """Text stays text, and NaN or a masked value becomes null."""
    if column.dtype.kind in "OSTU":
        texts = column.astype(str) if column.dtype.kind == "S" else column
        return pa.array(texts.tolist(), pa.string())
    mask = np.ma.getmaskarray(column) if np.ma.isMA(column) else None
    return pa.array(np.asarray(column, column.dtype.newbyteorder("=")), mask=mask, from_pandas=True)


def read_piece(piece: Location, filters: Any = None) -> pa.Table:
    with piece.open() as stream:
        return pq.read_table(stream, filters=filters, use_threads=False)


def write_tables(file: Location, tables: Iterator[pa.Table], mark: dict[str, Any]) -> None:
    """One file from tables of one schema, in the format that its suffix names."""
    first = next(tables)
    mark = {**mark, "columns": first.column_names}
    schema, tables = first.schema.with_metadata({KEY: json.dumps(mark)}), chain([first], tables)
    with file.open("wb") as stream:
        if file.suffix == ".csv":
            _write_csv(stream, schema.names, tables)
            return
        with pq.ParquetWriter(stream, schema, use_dictionary=[DICTIONARY_COLUMN]) as writer:
            for table in filter(len, tables):
                writer.write_table(table)


def _write_csv(stream: IO[bytes], names: list[str], tables: Iterator[pa.Table]) -> None:
    # Arrow would quote every name.
    header = io.StringIO()
    csv.writer(header, lineterminator="\n").writerow(_inert(pa.array(names)).to_pylist())
    stream.write(header.getvalue().encode())
    for table in tables:
        inert = pa.table(list(map(_inert, table.columns)), names)
        arrow_csv.write_csv(inert, stream, arrow_csv.WriteOptions(include_header=False))


def _inert(column: Any) -> Any:
    """An apostrophe before text that a spreadsheet would run as a formula."""
    if column.type not in (pa.string(), pa.large_string()):
        return column
    return pc.replace_substring_regex(column, r"^([=+\-@\t\r])", r"'\1")


def write_centres(path: Any, model: Model, sizes: np.ndarray) -> None:
    """A line for each centre, in the rows' own units and under their column names."""
    count, width = model.centers.shape
    names = model.columns or []  # A column of vectors is one name for many features.
    names = names if len(names) == width else [f"x{i}" for i in range(width)]
    names = [*apart_from(names, "label", "size"), *names]
    columns = [np.arange(count, dtype=np.int32), sizes, *model.centers.T]
    table = pa.table(list(map(_as_arrow, columns)), names)
    with staged(path) as new:
        write_tables(new, iter([table]), new_mark("centers"))
