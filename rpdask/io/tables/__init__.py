"""Tables, in memory and in files. The command line imports this, so heavy imports wait."""

from rpdask.io.extras import Reader

COMPRESSED = ("gz", "bz2", "xz")
# Writers put these in the name of a file that is compressed inside.
_PARQUET_CODECS = ("gzip", "snappy", "zstd", "brotli", "lz4")

FORMATS = {
    "parquet": Reader("tables.parquet", ("pyarrow",), ("pq", "parq"), _PARQUET_CODECS),
    "csv": Reader("tables.delimited", ("pyarrow",), ("tsv", "tab", "txt"), COMPRESSED),
}
