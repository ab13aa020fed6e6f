"""What a user can say about how to read a source. Python, the command line and YAML share it."""

from dataclasses import dataclass, field
from typing import Any, Literal

Format = Literal[
    "zarr", "parquet", "csv", "npy", "npz", "hdf5", "netcdf", "mat",
    "fvecs", "bvecs", "ivecs", "fbin", "u8bin", "i8bin",
]  # fmt: skip


def _option(text: str, default: Any = None, *, shown: bool = True) -> Any:
    return field(default=default, repr=shown, metadata={"help": text})


@dataclass(frozen=True)
class ReadOptions:
    format: Format | None = _option("the format, where the name does not tell it")
    array: str | None = _option("the array in a group, HDF5, AnnData or .npz file")
    columns: list[str] | None = _option("the feature columns of a table")
    id_column: str | None = _option("the column that names the rows")
    weights: Any = _option("row weights: a column, an array beside the rows, or a file")
    feature_dim: int | str | None = _option("the feature dimension of an N-D array")
    nodata: float | None = _option("a value that marks its row as invalid")
    fill_missing: bool = _option("read absent Zarr chunks as the fill value", False)
    header: bool | None = _option("whether a CSV file starts with column names")
    decimal: Literal[".", ","] | None = _option("the decimal mark of a CSV file")
    encoding: str | None = _option("the encoding of a CSV file, if not UTF-8")
    storage_options: dict[str, Any] | None = _option("fsspec options for a URL", shown=False)
