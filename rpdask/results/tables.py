"""A Parquet or CSV file with a line for each row: its id, label and distance."""

import csv
import io
import json
from collections.abc import Iterator
from itertools import chain
from math import prod
from typing import IO, Any

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv as arrow_csv

from rpdask.graphs.blocks import map_rows, tree_reduce
from rpdask.io.chunking import joined, with_row_chunks
from rpdask.io.dataset import Dataset
from rpdask.io.location import Location
from rpdask.results.marks import DICTIONARY_COLUMN, KEY, new_mark
from rpdask.results.stores import VECTOR_ROWS, require_shared

KIND = "labels"


class TableWriter:
    """Workers write pieces beside the file, and `finish` strings them together in row order."""

    def __init__(self, file: Location, dataset: Dataset) -> None:
        self.file, self.dataset = file, dataset
        self.pieces = file.sibling("pieces")
        self.pieces.make_folder()

    def writes(self, columns: dict[str, da.Array]) -> da.Array:
        sizes = tuple(joined(self.dataset.rows.chunks[0], VECTOR_ROWS))
        columns = {name: with_row_chunks(c, sizes) for name, c in self.with_ids(columns).items()}
        first, *others = columns.values()
        return self.spill(_write_piece, first[:, None], list(columns), *others)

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

    def spill(self, write: Any, rows: da.Array, *args: Any) -> da.Array:
        written = map_rows("rpdask-write", write, rows, self.pieces, *args)
        return tree_reduce("rpdask-write", written, len)

    def finish(self, sizes: np.ndarray, facts: dict[str, Any]) -> None:
        tables = (read_piece(piece) for piece in self.pieces.children())
        write_tables(self.file, tables, new_mark(KIND, **facts))


def _coordinates(numbers: np.ndarray, ticks: np.ndarray, stride: int) -> np.ndarray:
    return ticks[numbers // stride % len(ticks)]


def _write_piece(
    start: int, first: np.ndarray, folder: Location, names: list[str], *others: Any
) -> None:
    write_piece(folder, start, as_table(names, (first[:, 0], *others)))


def as_table(names: list[str], columns: Any) -> pa.Table:
    """Text stays text, and an invalid row's NaN becomes null."""
    arrays = [
        pa.array(c.astype(str) if c.dtype.kind == "S" else c.tolist(), pa.string())
        if c.dtype.kind in "OSTU"
        else pa.array(c.astype(c.dtype.newbyteorder("=")), from_pandas=True)
        for c in columns
    ]
    return pa.table(arrays, names)


def write_piece(
    folder: Location, start: int, table: pa.Table, group_rows: int | None = None
) -> None:
    require_shared(folder)
    with (folder / f"{start:020}").open("wb") as stream:
        pq.write_table(table, stream, group_rows, use_dictionary=False, compression="none")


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
            for table in tables:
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
    if column.type != pa.string():
        return column
    return pc.replace_substring_regex(column, r"^([=+\-@\t\r])", r"'\1")
