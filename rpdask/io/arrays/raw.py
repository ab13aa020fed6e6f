"""Uncompressed arrays inside a file, read by byte ranges."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from rpdask.io.location import Location
from rpdask.io.parts import Part


@dataclass(frozen=True)
class RawArray:
    file: Location
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran: bool = False

    def part(self, ends_the_file: bool = False) -> Part:
        """Rows that were appended to a file, but not counted in its header, must not be lost."""
        if not all(type(length) is int and length >= 0 for length in self.shape):
            raise ValueError(f"{self.file} is damaged: it states the shape {self.shape}")
        size, end = self.file.size(), self.offset + prod(self.shape) * self.dtype.itemsize
        if size < end or (ends_the_file and size > end):
            fault = "is truncated" if size < end else "holds more than one array, or is damaged"
            raise ValueError(
                f"{self.file} {fault}: shape {self.shape} needs {end} bytes, not {size}"
            )
        return Part(self.file.name, self.shape, self.dtype, self)

    def __call__(self, where: Any) -> np.ndarray:
        where = where if isinstance(where, tuple) else (where,)
        where += tuple(slice(0, length) for length in self.shape[len(where) :])
        step = -1 if self.fortran else 1
        block = np.empty([axis.stop - axis.start for axis in where[::step]], self.dtype)
        # Without a read-ahead cache, a remote file fetches just the ranges asked for.
        with self.file.open(cache_type="none") as stream:
            self._fill(stream, block, self.offset, self.shape[::step], where[::step])
        return block.T if self.fortran else block

    def _fill(
        self, stream: Any, out: np.ndarray, offset: int, shape: tuple[int, ...], where: Any
    ) -> None:
        stride = prod(shape[1:]) * self.dtype.itemsize
        offset += where[0].start * stride
        if out.shape[1:] != shape[1:]:
            for i, inner in enumerate(out):
                self._fill(stream, inner, offset + i * stride, shape[1:], where[1:])
            return
        stream.seek(offset)
        if stream.readinto(out.reshape(-1).view(np.uint8).data) != out.nbytes:
            raise ValueError("the file is truncated")
