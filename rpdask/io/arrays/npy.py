"""NumPy's .npy files, and .npz archives of them, SciPy's sparse ones included."""

from dataclasses import replace
from functools import partial
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.lib.npyio import NpzFile
from scipy.sparse import load_npz

from rpdask.io.arrays.groups import feature_axis, read_members
from rpdask.io.arrays.in_memory import as_csr
from rpdask.io.arrays.raw import RawArray
from rpdask.io.dataset import Dataset
from rpdask.io.location import Location
from rpdask.io.options import ReadOptions
from rpdask.io.parts import Part, reading, stack

# By version. The third differs only in how it spells the names of fields.
_HEADER_READERS = {
    (1, 0): npy_format.read_array_header_1_0,
    **dict.fromkeys([(2, 0), (3, 0)], npy_format.read_array_header_2_0),
}


def read(files: list[Location], options: ReadOptions) -> list[Dataset]:
    if options.format == "npz":
        return [_read_archive(file, options) for file in files]
    return [Dataset(stack([_part(file) for file in files], feature_axis=feature_axis(options)))]


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, whether the order is Fortran's, and the dtype."""
    try:
        return _HEADER_READERS[npy_format.read_magic(stream)](stream)
    except KeyError, SyntaxError, TokenError, TypeError, ValueError:
        raise ValueError("its header is damaged, or is not that of a .npy file") from None


def _part(file: Location) -> Part:
    # No header is longer, and a remote file would otherwise read far ahead.
    with reading(file.name), file.open(block_size=2**16) as stream:
        shape, fortran, dtype = _read_header(stream)
        if dtype.hasobject:
            raise ValueError("it holds pickled objects, not numbers")
        return RawArray(file, stream.tell(), shape, dtype, fortran).part(ends_the_file=True)


def _read_archive(file: Location, options: ReadOptions) -> Dataset:
    with reading(file.name), file.open() as stream, NpzFile(stream) as archive:
        parts = {}
        for name in archive.files:
            shape, _, dtype = _read_header(archive.zip.open(f"{name}.npy"))  # type: ignore[union-attr]
            parts[name] = Part(file.name, shape, dtype, partial(_member, file, name), chunk=shape)
        if {"format", "shape", "data"} <= parts.keys():
            shape, values = tuple(archive["shape"].tolist()), parts["data"]
            matrix = replace(values, shape=shape, read=partial(_sparse, file), chunk=shape)
            return Dataset(stack([replace(matrix, nonzeros=values.shape[0])]))
    return read_members(file.name, parts, options, lambda part: part)


def _member(file: Location, name: str, where: Any) -> np.ndarray:
    with file.open() as stream, NpzFile(stream) as archive:
        return archive[name][where]


def _sparse(file: Location, rows: slice) -> Any:
    with file.open() as stream:
        matrix = as_csr(load_npz(stream))
    matrix.check_format()
    return matrix[rows]
