"""NumPy's .npy files."""

from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from rpdask.io.arrays.raw import RawArray
from rpdask.io.dataset import Dataset
from rpdask.io.location import Location
from rpdask.io.options import ReadOptions
from rpdask.io.parts import Part, lazy, reading


def read(files: list[Location], options: ReadOptions) -> list[Dataset]:
    return [Dataset(lazy([_part(file) for file in files]))]


def read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, whether the order is Fortran's, and the dtype."""
    if npy_format.read_magic(stream) == (1, 0):
        return npy_format.read_array_header_1_0(stream)
    return npy_format.read_array_header_2_0(stream)


def _part(file: Location) -> Part:
    with reading(file.name), file.open(block_size=2**16) as stream:
        shape, fortran, dtype = read_header(stream)
        if dtype.hasobject:
            raise ValueError("it holds pickled objects, not numbers")
        return RawArray(file, stream.tell(), shape, dtype, fortran).part()
