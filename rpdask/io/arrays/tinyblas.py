"""tinyBLAS .mat text: the row count, the column count, then the values by rows."""

import re

import dask
import dask.array as da
import numpy as np

from rpdask.graphs.run import compute, persist
from rpdask.io.chunking import block_rows, require_within_limits
from rpdask.io.dataset import Dataset
from rpdask.io.location import Location
from rpdask.io.options import ReadOptions
from rpdask.io.parts import reading
from rpdask.io.text import Lines, cut

_NUMBER = re.compile(r"[0-9]+(\.[0-9]*)?([eE][+-]?[0-9]+)?")
_MATLAB = (b"MATLAB", b"# Created by Octave")


def read(files: list[Location], options: ReadOptions) -> list[Dataset]:
    return [Dataset(_matrix(file, options.encoding)) for file in files]


def _matrix(file: Location, encoding: str | None) -> da.Array:
    count, width = _shape(file, encoding)
    (pieces,) = persist("parse", [dask.delayed(_numbers)(lines) for lines in cut(file, encoding)])
    (sizes,) = compute("open", [dask.delayed(len)(piece) for piece in pieces])
    if (found := sum(sizes) - 2) != count * width:
        raise ValueError(f"{file} states {count} rows of {width} values, but holds {found} values")
    if not found:
        return da.empty((count, width))
    vectors = [da.from_delayed(p, (size,), float) for p, size in zip(pieces, sizes, strict=True)]
    values = da.concatenate(vectors)[2:].rechunk(block_rows(width) * width, method="tasks")
    return values.reshape(count, width)


def _shape(file: Location, encoding: str | None) -> tuple[int, int]:
    head = file.read(0, 256)
    # Version 4 has no signature, but starts with small binary integers.
    if head.startswith(_MATLAB) or (encoding is None and head[:20].count(0) > 10):
        raise ValueError(
            f"{file} is a MATLAB file, not tinyBLAS text; load it with scipy.io.loadmat, "
            "or set format to hdf5 if it is of version 7.3"
        )
    # np.savetxt writes the counts as it writes the values, such as 3.00e+00.
    words = head.decode(encoding or "utf-8-sig", "replace").split()[:2]
    counts = [float(word) for word in words if _NUMBER.fullmatch(word)]
    if len(counts) < 2 or not all(count.is_integer() for count in counts):
        raise ValueError(
            f"{file} is not tinyBLAS text: it must start with its row and column counts"
        )
    require_within_limits(file.name, shape := (int(counts[0]), int(counts[1])))
    return shape


def _numbers(lines: Lines) -> np.ndarray:
    with reading(lines.file.name):
        return np.array(lines.text().split(), np.float64)
