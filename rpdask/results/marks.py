"""The mark that every result carries: its kind, and the version of the stored layout."""

import json
from typing import Any

from rpdask import __version__
from rpdask.io.extras import require
from rpdask.io.location import Location

FORMAT = 1
KEY = "rpdask"
# In a folder of tables. Their readers skip names that start with an underscore.
MARK_FILE = "_rpdask.json"
HTML_MARK = '<meta name="generator" content="rpdask">'
# tinyBLAS text has no comments, so ours ends its last value with blanks that readers skip.
MAT_MARK = b" \t \n"
_CSV_HEADER = b"id,label,distance"
_HEAD_BYTES = 4096


def new_mark(kind: str, **facts: Any) -> dict[str, Any]:
    return {"kind": kind, "format": FORMAT, "version": __version__, **facts}


def kind_of(path: Any, storage_options: dict[str, Any] | None = None) -> str | None:
    """What rpdask stored at a path ("clusters", "codes", ...), or None for anything else."""
    return read_mark(Location.of(path, storage_options)).get("kind")


def read_mark(location: Location) -> dict[str, Any]:
    try:
        mark = _file_mark(location) if location.fs.isfile(location.path) else _folder_mark(location)
    except (FileNotFoundError, KeyError, TypeError, ValueError):
        return {}
    return mark if isinstance(mark, dict) else {}


def _folder_mark(folder: Location) -> Any:
    if (folder / MARK_FILE).exists():
        return json.loads((folder / MARK_FILE).read())
    return json.loads((folder / "zarr.json").read())["attributes"][KEY]


def _file_mark(file: Location) -> Any:
    if file.suffix == ".parquet":
        require("pyarrow")
        import pyarrow.parquet as pq

        with file.open() as stream:
            return json.loads(pq.read_schema(stream).metadata[KEY.encode()])
    # Text formats have no place for a mark, so a few of their bytes stand for one.
    head = file.read(0, _HEAD_BYTES)
    if file.suffix == ".html" and HTML_MARK.encode() in head:
        return {"kind": "report"}
    if file.suffix == ".csv" and head.startswith(_CSV_HEADER):
        return {"kind": "labels"}
    if file.suffix == ".mat" and file.read(-len(MAT_MARK)) == MAT_MARK:
        return {"kind": "rows"}
    return None
