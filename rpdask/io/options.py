"""What a user can say about how to read a source. Python, the command line and YAML share it."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from rpdask.fields import option
from rpdask.io import arrays, tables

FORMATS = arrays.FORMATS | tables.FORMATS

if TYPE_CHECKING:
    Format = str
else:
    Format = Literal[*FORMATS]


@dataclass(frozen=True)
class ReadOptions:
    format: Format | None = option("the format, where the name does not tell it", None)
    array: str | None = option(
        "the array in a group, or in an HDF5, NetCDF, .npz or safetensors file", None
    )
    columns: list[str] | None = option(
        "the feature columns of a table, or the variables or bands of a grid", None
    )
    id_column: str | None = option("the column that names the rows", None)
    keep: list[str] | None = option("other columns to carry along with the rows, or all", None)
    text_column: str | None = option(
        "a column of text that describes each row, for the report", None
    )
    weights: Any = option("row weights: a column, an array beside the rows, or a file", None)
    feature_dim: int | str | None = option("the feature dimension of an N-D array", None)
    nodata: float | None = option("a value that marks its row as invalid", None)
    fill_missing: bool = option("read absent Zarr or HDF5 chunks as the fill value", False)
    header: bool | None = option("whether a CSV file starts with column names", None)
    decimal: Literal[".", ","] | None = option("the decimal mark of a CSV file", None)
    encoding: str | None = option("the encoding of a CSV file, if not UTF-8", None)
    storage_options: dict[str, Any] | None = field(
        default=None, repr=False, metadata={"help": "fsspec options for a URL"}
    )

    def refuse_array(self, source_name: str) -> None:
        if self.array is not None:
            raise ValueError(
                f"{source_name} holds no named arrays, so array cannot be set; a table has columns"
            )
