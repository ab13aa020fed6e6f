"""What a user can say about how to read a source. Python, the command line and YAML share it."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from rpdask.io import arrays, tables

FORMATS = arrays.FORMATS | tables.FORMATS

if TYPE_CHECKING:
    Format = str
else:
    Format = Literal[*FORMATS]


@dataclass(frozen=True)
class ReadOptions:
    format: Format | None = field(
        default=None, metadata={"help": "the format, where the name does not tell it"}
    )
    array: str | None = field(
        default=None,
        metadata={"help": "the array in a group, or in an HDF5, NetCDF, .npz or safetensors file"},
    )
    columns: list[str] | None = field(
        default=None,
        metadata={"help": "the feature columns of a table, or the variables or bands of a grid"},
    )
    id_column: str | None = field(default=None, metadata={"help": "the column that names the rows"})
    keep: list[str] | None = field(
        default=None, metadata={"help": "other columns to carry along with the rows, or all"}
    )
    text_column: str | None = field(
        default=None, metadata={"help": "a column of text that describes each row, for the report"}
    )
    weights: Any = field(
        default=None,
        metadata={"help": "row weights: a column, an array beside the rows, or a file"},
    )
    feature_dim: int | str | None = field(
        default=None, metadata={"help": "the feature dimension of an N-D array"}
    )
    nodata: float | None = field(
        default=None, metadata={"help": "a value that marks its row as invalid"}
    )
    fill_missing: bool = field(
        default=False, metadata={"help": "read absent Zarr or HDF5 chunks as the fill value"}
    )
    header: bool | None = field(
        default=None, metadata={"help": "whether a CSV file starts with column names"}
    )
    decimal: Literal[".", ","] | None = field(
        default=None, metadata={"help": "the decimal mark of a CSV file"}
    )
    encoding: str | None = field(
        default=None, metadata={"help": "the encoding of a CSV file, if not UTF-8"}
    )
    storage_options: dict[str, Any] | None = field(
        default=None, repr=False, metadata={"help": "fsspec options for a URL"}
    )

    def refuse_array(self, source_name: str) -> None:
        if self.array is not None:
            raise ValueError(
                f"{source_name} holds no named arrays, so array cannot be set; a table has columns"
            )
