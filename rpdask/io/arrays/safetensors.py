"""safetensors: the length of a JSON header, the header, then every tensor's bytes.

Its library maps local files only, so the tensors are read by byte ranges, as those of .npy are.
"""

import json
from dataclasses import dataclass
from math import prod
from operator import index

import ml_dtypes
import numpy as np

from rpdask.io.arrays.groups import read_members
from rpdask.io.arrays.raw import RawArray
from rpdask.io.dataset import Dataset
from rpdask.io.location import Location, name_of_all
from rpdask.io.options import ReadOptions
from rpdask.io.parts import Part, reading

_DTYPES = {
    "BOOL": "?",
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
}
_LENGTH_BYTES = 8
# The format's own limit.
_MOST_HEADER_BYTES = 10**8


@dataclass(frozen=True)
class _Tensor:
    file: Location
    dtype: str
    shape: tuple[int, ...]
    start: int
    stop: int

    def part(self) -> Part:
        if self.dtype not in _DTYPES:
            raise ValueError(f"{self.file} holds {self.dtype!r} values; save them as F32 or BF16")
        dtype = np.dtype(_DTYPES[self.dtype])
        if self.stop - self.start != prod(self.shape) * dtype.itemsize:
            raise ValueError(f"{self.file} is damaged: a tensor's bytes do not match its shape")
        return RawArray(self.file, self.start, self.shape, dtype).part()


def read(files: list[Location], options: ReadOptions) -> list[Dataset]:
    headers = [(file.name, _tensors(file)) for file in files]
    every = {key: tensor for _, tensors in headers for key, tensor in tensors.items()}
    # The shards of a model hold different tensors, and the parts of a data set the same ones.
    if len(every) == sum(len(tensors) for _, tensors in headers):
        headers = [(name_of_all(files), every)]
    return [read_members(name, tensors, options, _Tensor.part) for name, tensors in headers]


def _tensors(file: Location) -> dict[str, _Tensor]:
    with reading(file.name):
        size = file.size()
        start = _LENGTH_BYTES + int.from_bytes(file.read(0, _LENGTH_BYTES), "little")
        if start > min(size, _MOST_HEADER_BYTES):
            raise ValueError("it is truncated, or no safetensors file")
        tensors = {}
        try:
            for key, each in json.loads(file.read(_LENGTH_BYTES, start)).items():
                if key != "__metadata__":
                    first, last = (start + index(offset) for offset in each["data_offsets"])
                    shape = tuple(map(index, each["shape"]))
                    tensors[key] = _Tensor(file, str(each["dtype"]), shape, first, last)
        except AttributeError, KeyError, TypeError, ValueError:
            raise ValueError("its header is damaged") from None
        # The format allows no gap and no overlap.
        spans = sorted((tensor.start, tensor.stop) for tensor in tensors.values())
        if [*(first for first, _ in spans), size] != [start, *(last for _, last in spans)]:
            raise ValueError("it is truncated or damaged: its tensors do not add up to its size")
        return tensors
