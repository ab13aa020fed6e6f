"""Arrow and polars tables, and queries that give their rows once: polars' lazy frames, DuckDB."""

from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa

from rpdask.io.dataset import Dataset
from rpdask.io.location import Location
from rpdask.io.options import ReadOptions
from rpdask.io.parts import reading
from rpdask.io.tables import spill, vectors
from rpdask.io.tables.cells import to_arrow
from rpdask.io.tables.formats import ipc
from rpdask.io.tables.fragments import Fragment, Fragments, Held, gathered, held_fragment

_NAME = "the table"
# What does not stay in memory goes to files of about this size.
FILE_BYTES = 2**25
# With more, the batches of a file are shorter than half a block.
_MOST_BATCHES = 4
# DuckDB's own batches of a million rows would take gigabytes for embeddings.
BATCH_ROWS = 2**12

_REMEDIES = {
    "DuckDBPyConnection": "pass a relation, as from connection.sql(query)",
    "pyspark": "write it as Parquet and pass the path",
    "polars": "pass a DataFrame, a LazyFrame or a Series of vectors",
    "pyarrow": "pass a Table, a Dataset, a RecordBatchReader or an array of lists",
}


def from_object(source: Any, options: ReadOptions) -> Dataset:
    kind, package = type(source).__name__, type(source).__module__.partition(".")[0]
    if isinstance(source, pa.Tensor):
        source = pa.FixedShapeTensorArray.from_numpy_ndarray(np.ascontiguousarray(source))
    if isinstance(source, pa.Array | pa.ChunkedArray):
        source = pa.table({"values": source})
    is_polars = package == "polars" and kind in ("Series", "DataFrame")
    if is_polars and kind == "Series":
        source = source.to_frame(source.name or "values")
    if is_polars or isinstance(source, pa.Table | pa.RecordBatch):
        with reading(_NAME):
            table = _from_polars(options, source) if is_polars else pa.table(source)
        return Held(_NAME, table).dataset(options)
    with reading(_NAME):
        batches = _batches(source, options)
    if batches is None:
        remedy = _REMEDIES.get(kind) or _REMEDIES.get(package) or "pass a table, or its path"
        raise ValueError(f"{package}'s {kind} cannot be read as rows; {remedy}")
    return spooled(_NAME, batches).dataset(options)


def _from_polars(options: ReadOptions, frame: Any) -> pa.Table:
    """polars hands Arrow the addresses of Python objects, such as arrays, in their place."""
    if wide := [name for name, kind in frame.schema.items() if "Int128" in str(kind)]:
        raise ValueError(f"column {wide[0]!r} has 128-bit integers; cast it to floats or text")
    table = pa.table(frame)
    for i, (name, kind) in enumerate(frame.schema.items()):
        if kind.is_object():
            table = table.set_column(i, name, to_arrow(name, frame[name].to_list(), options))
    return table


def _batches(source: Any, options: ReadOptions) -> Iterable[Any] | None:
    # Some of these objects take any attribute for the name of a column.
    methods = () if type(source).__module__.startswith("pyspark") else dir(type(source))
    if "collect_batches" in methods:
        return map(partial(_from_polars, options), source.collect_batches())
    if "to_arrow_reader" in methods and "columns" in methods:  # A DuckDB relation.
        return source.to_arrow_reader(BATCH_ROWS)
    if "iter_batches" in methods:  # A ParquetFile.
        return source.iter_batches(BATCH_ROWS)
    if "count_rows" in methods and "to_batches" in methods:  # A Dataset or Scanner.
        return source.to_batches()
    return pa.RecordBatchReader.from_stream(source) if "__arrow_c_stream__" in methods else None


def spooled(name: str, batches: Iterable[Any]) -> Fragments:
    """Rows that come once, kept where they can be read again: a query may not repeat its order."""
    kept: list[Future[Fragment]] = []
    folder, size = None, 0
    with reading(name), ThreadPoolExecutor(1) as writer:
        for table in gathered(map(_without_shared_text, batches), FILE_BYTES, attrgetter("nbytes")):
            if (size := size + table.nbytes) > spill.HELD_BYTES:
                folder = folder or spill.Spill()
            if kept:  # One table is put away while the query fills the next.
                kept[-1].result()
            kept.append(writer.submit(_put_away, name, table, folder))
        fragments = [each.result() for each in kept]
    return Fragments(name, fragments, fill_absent=True, in_memory=True)


def _put_away(name: str, table: pa.Table, folder: spill.Spill | None) -> Fragment:
    """Short batches are joined once, and not in every pass."""
    table = table.combine_chunks() if len(table.to_batches()) > _MOST_BATCHES else table
    if folder is None:
        return held_fragment(name, spill.in_large_pages(table))
    return ipc.fragment_of(Location.of(folder.write(table)), folder)


def _without_shared_text(batch: Any) -> pa.Table:
    """A batch's views and dictionaries may hold the text of all other batches."""
    table = pa.table(batch)
    for i, field in enumerate(table.schema):
        if vectors.is_text(field.type) or vectors.without_views(field.type) != field.type:
            table = table.set_column(i, field.name, vectors.plain(table.column(i)))
    return table
