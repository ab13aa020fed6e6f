"""Tables, in memory and in files. The command line imports this, so heavy imports wait."""

from rpdask.io.extras import Reader

COMPRESSED = ("gz", "bz2", "xz")

FORMATS = {
    "parquet": Reader("tables.parquet", ("pyarrow",), ("pq", "parq")),
    "csv": Reader("tables.delimited", ("pyarrow",), ("tsv", "tab", "txt"), COMPRESSED),
}
