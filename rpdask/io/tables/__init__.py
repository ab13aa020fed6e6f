"""Tables, in memory and in files. The command line imports this, so heavy imports wait."""

from typing import TYPE_CHECKING, Any

from rpdask.io.extras import Reader

if TYPE_CHECKING:
    from rpdask.io.dataset import Dataset
    from rpdask.io.options import ReadOptions

_ARROW = ("pyarrow",)
_COMPRESSED = ("gz", "bz2", "xz", "zst", "zstd", "lz4")
# Writers put these in the name of a file that is compressed inside.
_PARQUET_CODECS = ("gzip", "snappy", "zstd", "brotli", "lz4")

FORMATS = {
    "parquet": Reader("tables.formats.parquet", _ARROW, ("pq", "parq"), _PARQUET_CODECS),
    "csv": Reader("tables.csv.reader", _ARROW, ("tsv", "tab", "txt"), _COMPRESSED),
    "jsonl": Reader("tables.formats.jsonl", _ARROW, ("ndjson", "json"), _COMPRESSED),
    "arrow": Reader("tables.formats.ipc", _ARROW, ("feather", "ipc", "arrows")),
    "huggingface": Reader(
        "tables.formats.huggingface",
        _ARROW,
        markers=({"state.json", "dataset_info.json"}, {"dataset_dict.json"}),
    ),
    "lance": Reader("tables.formats.lance", (*_ARROW, "lance"), markers=({"_versions"},)),
    "delta": Reader("tables.formats.delta", (*_ARROW, "deltalake"), markers=({"_delta_log"},)),
}

# The module whose `from_object` takes a package's objects. Some derive from pyarrow's classes.
_BY_PACKAGE = {
    "datasets": "huggingface",
    "deltalake": "delta",
    **dict.fromkeys(("lance", "lancedb"), "lance"),
    **dict.fromkeys(("pyarrow", "polars", "duckdb", "_duckdb", "pyspark"), "streams"),
    **dict.fromkeys(("pandas", "dask"), "frames"),
}


def from_object(source: Any, packages: set[str], options: ReadOptions) -> Dataset | None:
    """None for what is no table. `packages` define its class and its bases."""
    module = next((_BY_PACKAGE[name] for name in _BY_PACKAGE if name in packages), None)
    if "dask" in packages and hasattr(type(source), "to_frame"):
        source = source.to_frame()
    if module == "frames" and not hasattr(type(source), "columns"):
        return None
    # A DataArray exports an Arrow stream too, of its values one a row.
    if module is None and ("xarray" in packages or not hasattr(type(source), "__arrow_c_stream__")):
        return None
    options.refuse_array("X")
    reader = Reader(f"tables.formats.{module or 'streams'}", _ARROW)
    return reader.load().from_object(source, options)
