"""Text files, cut at line ends so that workers parse them side by side, and only once."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from dask.utils import format_bytes
from fsspec.utils import infer_compression

from rpdask.io.extras import require
from rpdask.io.location import Location

PIECE_BYTES = 2**24
# Room for a vector of ten million values, or for a shelf of books.
MOST_LINE_BYTES = 2**28
# For these, fsspec would need a package each.
_ARROW_CODECS = {".zst": "zstd", ".zstd": "zstd", ".lz4": "lz4"}


def is_compressed(file: Location) -> bool:
    return file.suffix in _ARROW_CODECS or bool(infer_compression(file.basename))


@contextmanager
def opened(file: Location) -> Iterator[IO[bytes]]:
    """The bytes of a file, decompressed."""
    codec = _ARROW_CODECS.get(file.suffix)
    with file.open(compression=None if codec else infer_compression(file.basename)) as stream:
        raw: Any = require("pyarrow").input_stream(stream, codec) if codec else stream
        yield io.BufferedReader(raw)


def occurrences(data: bytes, character: bytes) -> int:
    """Several times as quick as `bytes.count`, and free of the GIL."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))


def rest_of_line(stream: IO[Any]) -> Any:
    if len(line := stream.readline(MOST_LINE_BYTES + 1)) > MOST_LINE_BYTES:
        raise ValueError(f"a line is longer than the limit of {format_bytes(MOST_LINE_BYTES)}")
    return line


@dataclass(frozen=True)
class Lines:
    """The lines that start in a byte range of a file; with length 0, all of them."""

    file: Location
    encoding: str | None = None
    start: int = 0
    length: int = 0

    def blocks(self) -> Iterator[bytes]:
        """Whole lines, a piece at a time."""
        with opened(self.file) as stream:
            if self.start:
                stream.seek(self.start)
                rest_of_line(stream)
            if self.length and (left := self.start + self.length - stream.tell()) >= 0:
                yield stream.read(left) + rest_of_line(stream)
            while not self.length and (data := stream.read(PIECE_BYTES)):
                yield data + rest_of_line(stream)

    def text(self) -> str:
        return b"".join(self.blocks()).decode(self.encoding or "utf-8-sig")

    def first_line_number(self) -> int:
        """For an error message: this reads everything before the range."""
        before = (lines for lines in cut(self.file, self.encoding) if lines.start < self.start)
        return 1 + sum(lines.text().count("\n") for lines in before)


def cut(file: Location, encoding: str | None = None) -> list[Lines]:
    # Compressed bytes cannot be cut, and in other encodings a line end may be other bytes.
    if is_compressed(file) or "\n".encode(encoding or "utf-8") != b"\n":
        return [Lines(file, encoding)]
    starts = range(0, file.size(), PIECE_BYTES)
    return [Lines(file, encoding, start, PIECE_BYTES) for start in starts]
