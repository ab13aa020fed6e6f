"""Delta Lake tables: the rows of the present version, from the oldest file to the newest."""

from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from deltalake import DeltaTable

from rpdask.io.dataset import Dataset
from rpdask.io.location import Location, printable
from rpdask.io.options import ReadOptions
from rpdask.io.parts import reading
from rpdask.io.tables.formats import parquet, streams
from rpdask.io.tables.formats.object_store import address
from rpdask.io.tables.fragments import Fragment, Fragments, extended

# Several partitions would be merged in the order in which they happen to finish.
_IN_ORDER = {"datafusion.execution.target_partitions": "1"}


def read(folders: list[Location], options: ReadOptions) -> list[Dataset]:
    datasets = []
    for folder in folders:
        with reading(folder.name):
            url, storage_options = address(folder)
            table = _table(DeltaTable(url, storage_options=storage_options), folder)
        datasets.append(table.dataset(options))
    return datasets


def from_object(source: Any, options: ReadOptions) -> Dataset:
    if not isinstance(source, DeltaTable):
        return streams.from_object(source, options)
    url = source.table_uri
    path = unquote(url.removeprefix("file://")).rstrip("/")
    with reading(printable(url)):
        table = _table(source, Location.of(path) if url.startswith("file:") else None)
    return table.dataset(options)


def _table(delta: DeltaTable, folder: Location | None) -> Fragments:
    """Workers read the Parquet files, unless only the library can tell what they mean."""
    name = printable(delta.table_uri) if folder is None else folder.name
    files = pa.table(delta.get_add_actions(flatten=True))
    files = files.sort_by([("modification_time", "ascending"), ("path", "ascending")])
    is_mapped = delta.metadata().configuration.get("delta.columnMapping.mode", "none") != "none"
    features = delta.protocol().reader_features or ()
    has_deletions = "deletionVectors" in features and len(pa.table(delta.deletion_vectors())) > 0
    is_elsewhere = any("://" in path or path[0] == "/" for path in files["path"].to_pylist())
    if folder is None or is_mapped or has_deletions or is_elsewhere:
        scan = delta.scan(session_config=_IN_ORDER)
        return streams.spooled(name, pa.RecordBatchReader.from_stream(scan))
    schema = pa.schema(delta.schema().to_arrow())
    return Fragments(name, [_fragment(folder, files[i : i + 1], schema) for i in range(len(files))])


def _fragment(folder: Location, entry: pa.Table, schema: pa.Schema) -> Fragment:
    """The log holds the partition columns, and a column that was added later is null."""
    added = {}
    for field in schema:
        stated = f"partition.{field.name}"
        is_stated = stated in entry.column_names
        added[field.name] = entry[stated].combine_chunks() if is_stated else pa.nulls(1)
    stored = parquet.fragment_of(folder / unquote(entry["path"][0].as_py()))
    return replace(extended(stored, added), schema=schema)
