"""How a result is known: by its mark, which holds its kind and the version of the stored layout.

A receipt is a hidden file beside an output, which says that rpdask wrote it and nobody has changed
it since. A batch run leaves one to skip the step next time. So does every CSV file and GeoTIFF.
"""

import json
import os
import re
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from rpdask import __version__
from rpdask.io.extras import require
from rpdask.io.fingerprints import Fingerprint
from rpdask.io.location import Location

FORMAT = 2
KEY = "rpdask"
# In a folder of tables, an empty file whose name holds the format and the tables' bytes. Most
# readers skip names that start with an underscore, but polars skips only empty files.
PARTITION_MARK = re.compile(r"_rpdask-(\d+)-(\d+)")
# What version 0.2.0 wrote instead.
MARK_FILE = "_rpdask.json"
HTML_MARK = '<meta name="generator" content="rpdask">'
# tinyBLAS text has no comments, so ours ends its last value with blanks that readers skip.
MAT_MARK = b" \t \n"
# The one Parquet column that is written with a dictionary.
DICTIONARY_COLUMN = "label"
_HEAD_BYTES = 4096
# CSV can hold no mark, and GDAL would carry one over into an edited copy.
WITH_RECEIPTS = (".csv", ".tif", ".tiff")
_PIECE_BYTES = 2**24


def new_mark(kind: str, **facts: Any) -> dict[str, Any]:
    return {"kind": kind, "format": FORMAT, "version": __version__, **facts}


def table_bytes(folder: Location) -> int:
    """In the mark of a folder of tables, it shows whether any has been edited."""
    return sum(file.size() for file in folder.files())


def mark_partition(folder: Location) -> None:
    folder.fs.pipe_file((folder / f"_rpdask-{FORMAT}-{table_bytes(folder)}").path, b"")


def kind_of(path: Any) -> str | None:
    """What rpdask stored at a path ("clusters", "codes", ...), or None for anything else."""
    return read_mark(Location.of(path)).get("kind")


def read_mark(location: Location) -> dict[str, Any]:
    try:
        mark = _file_mark(location) if location.fs.isfile(location.path) else _folder_mark(location)
    except FileNotFoundError, KeyError, TypeError, ValueError:
        return {}
    return mark if isinstance(mark, dict) else {}


def _folder_mark(folder: Location) -> Any:
    if (folder / MARK_FILE).exists():
        return json.loads((folder / MARK_FILE).read())
    if not (folder / "zarr.json").exists():
        names = [child.basename for child in folder.children()]
        for found in filter(None, map(PARTITION_MARK.fullmatch, names)):
            contents = [found[0], *(name for name in names if name.startswith("label="))]
            version, size = map(int, found.groups())
            return new_mark("partition", format=version, bytes=size, contents=contents)
    return json.loads((folder / "zarr.json").read())["attributes"][KEY]


def _file_mark(file: Location) -> Any:
    if file.suffix == ".parquet":
        return _parquet_mark(file)
    if file.suffix in WITH_RECEIPTS:
        return {"kind": "labels"} if read_receipt(file) else None
    # These have no place for a mark, so a few of their bytes stand for one.
    head = file.read(0, _HEAD_BYTES)
    if file.suffix == ".html" and HTML_MARK.encode() in head:
        return {"kind": "report"}
    if file.suffix == ".mat" and file.read(-len(MAT_MARK)) == MAT_MARK:
        return {"kind": "rows"}
    return None


def _parquet_mark(file: Location) -> Any:
    """Arrow carries the mark over into a user's edited copy, but not the way that we store it."""
    require("pyarrow")
    import pyarrow.parquet as pq

    with file.open() as stream:
        footer = pq.read_metadata(stream)
    mark, names = json.loads(footer.metadata[KEY.encode()]), footer.schema.to_arrow_schema().names
    groups = map(footer.row_group, range(min(1, footer.num_row_groups)))
    filled = (group for group in groups if group.num_rows)
    columns = [group.column(i) for group in filled for i in range(group.num_columns)]
    columns = [column for column in columns if column.physical_type != "BOOLEAN"]
    is_ours = all(c.has_dictionary_page == (c.path_in_schema == DICTIONARY_COLUMN) for c in columns)
    return mark if is_ours and mark.get("columns", names) == names else None


def resolved(location: Location) -> Location:
    """Past any links, so that one file has one path."""
    return replace(location, path=os.path.realpath(location.path)) if location.local else location


def write_receipt(output: Location, step: str | None = None) -> None:
    """`step` is a digest of all that the output depends on."""
    output = resolved(output)
    receipt = {"step": step, "files": Fingerprint.of([output]).digest(), "crc32": _checksum(output)}
    output.fs.pipe_file(_beside(output).path, json.dumps(receipt).encode())


def read_receipt(output: Location) -> dict[str, Any]:
    """Empty if there is none, or if the output has changed."""
    output = resolved(output)
    try:
        receipt = json.loads(_beside(output).read())
        return receipt if _is_for(output, receipt) else {}
    except FileNotFoundError, NotADirectoryError, KeyError, TypeError, ValueError:
        return {}


def _is_for(output: Location, receipt: dict[str, Any]) -> bool:
    if "files" not in receipt:  # 0.2.0 took its digests in another way, so times must tell.
        if not output.local:
            return False
        files = [Path(output.path), *Path(output.path).rglob("*")]
        written = os.stat(_beside(output).path).st_mtime_ns
        return all(file.stat().st_mtime_ns <= written for file in files)
    if receipt["files"] == Fingerprint.of([output]).digest():
        return True
    # Opening a table in a spreadsheet, or copying its folder, changes times but no bytes.
    return receipt["crc32"] is not None and receipt["crc32"] == _checksum(output)


def _checksum(output: Location) -> int | None:
    if output.suffix not in WITH_RECEIPTS or not output.fs.isfile(output.path):
        return None
    checksum = 0
    with output.open() as file:
        while piece := file.read(_PIECE_BYTES):
            checksum = zlib.crc32(piece, checksum)
    return checksum


def _beside(output: Location) -> Location:
    return output.sibling(f".{output.basename}.rpdask-receipt")
