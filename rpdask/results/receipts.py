"""A hidden file beside an output, which says that rpdask wrote it and nobody has changed it since.

A batch run leaves one to skip the step next time. So does every CSV file and GeoTIFF.
"""

import json
import os
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from rpdask.io.fingerprints import Fingerprint
from rpdask.io.location import Location

# CSV can hold no mark, and GDAL would carry one over into an edited copy.
WITH_RECEIPTS = (".csv", ".tif", ".tiff")
_PIECE_BYTES = 2**24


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
    except (FileNotFoundError, NotADirectoryError, KeyError, TypeError, ValueError):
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
