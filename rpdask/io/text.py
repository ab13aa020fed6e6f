"""Text files, cut at line ends so that workers parse them side by side, and only once."""

from dataclasses import dataclass, replace

from fsspec.utils import infer_compression, read_block

from rpdask.io.location import Location

PIECE_BYTES = 2**24


@dataclass(frozen=True)
class Lines:
    """The lines that start in a byte range of a file; with length 0, all of them."""

    file: Location
    encoding: str | None = None
    start: int = 0
    length: int = 0

    def text(self) -> str:
        with self.file.open(compression=infer_compression(self.file.basename)) as stream:
            data = (
                read_block(stream, self.start, self.length, b"\n") if self.length else stream.read()
            )
        return data.decode(self.encoding or "utf-8-sig")

    def first_line_number(self) -> int:
        """For an error message: this reads everything before the range."""
        before = (
            replace(self, start=start, length=PIECE_BYTES)
            for start in range(0, self.start, PIECE_BYTES)
        )
        return 1 + sum(lines.text().count("\n") for lines in before)


def cut(file: Location, encoding: str | None = None) -> list[Lines]:
    # Compressed bytes cannot be cut, and in other encodings a line end may be other bytes.
    if infer_compression(file.basename) or "\n".encode(encoding or "utf-8") != b"\n":
        return [Lines(file, encoding)]
    return [
        Lines(file, encoding, start, PIECE_BYTES) for start in range(0, file.size(), PIECE_BYTES)
    ]
