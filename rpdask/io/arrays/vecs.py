"""The little-endian vector files of nearest-neighbour benchmarks.

In .fvecs, .bvecs and .ivecs, each row starts with its length as an int32. In .fbin, .u8bin and
.i8bin, the row and column counts stand once at the start, as uint32.
"""

from functools import partial

import numpy as np

from rpdask.io.arrays.raw import RawArray
from rpdask.io.dataset import Dataset
from rpdask.io.location import Location
from rpdask.io.options import ReadOptions
from rpdask.io.parts import Part, stack

_DTYPES = {
    "fvecs": "<f4",
    "bvecs": "u1",
    "ivecs": "<i4",
    "fbin": "<f4",
    "u8bin": "u1",
    "i8bin": "i1",
}


def read(files: list[Location], options: ReadOptions) -> list[Dataset]:
    kind = str(options.format)
    part = _vecs_part if kind.endswith("vecs") else _bin_part
    return [Dataset(stack([part(file, np.dtype(_DTYPES[kind])) for file in files]))]


def _bin_part(file: Location, dtype: np.dtype) -> Part:
    header = file.read(0, 8).ljust(8, b"\0")
    shape = tuple(np.frombuffer(header, "<u4").tolist())
    return RawArray(file, 8, shape, dtype).part(ends_the_file=True)


def _vecs_part(file: Location, dtype: np.dtype) -> Part:
    size = file.size()
    width = int.from_bytes(file.read(0, 4), "little") if size else 0
    count, rest = divmod(size, 4 + width * dtype.itemsize)
    if rest:
        raise ValueError(f"{file} is truncated: {size} bytes are not whole rows of {width} values")
    records = RawArray(file, 0, (count, 4 // dtype.itemsize + width), dtype)
    return Part(file.name, (count, width), dtype, partial(_values, records, width))


def _values(records: RawArray, width: int, rows: slice) -> np.ndarray:
    block = records(rows)
    prefix = block.shape[1] - width
    # To gather them is quicker than to compare them where they stand.
    lengths = block[:, :prefix].view("<i4")[:, 0].copy()
    if len(wrong := np.flatnonzero(lengths != width)):
        raise ValueError(f"row {rows.start + wrong[0]} has {lengths[wrong[0]]} values, not {width}")
    return block[:, prefix:]
