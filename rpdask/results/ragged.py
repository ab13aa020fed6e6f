"""Arrays whose length nobody knows in advance, written by many workers and gathered nowhere.

A block's place in the output is known only when all before it are counted. So each task leaves
its arrays in scratch files, and a second pass fills whole chunks of the output from those.
"""

from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np

from rpdask.io.location import Location
from rpdask.results.stores import array_writes, require_shared

_CHUNK = 2**19


def write_part(folder: Location, start: int, **arrays: np.ndarray) -> None:
    """Leave the arrays of the block whose first row is `start`."""
    require_shared(folder)
    for name, values in arrays.items():
        with (folder / f"{name}-{start}").open("wb") as file:
            file.write(values.data)


@dataclass(frozen=True)
class _Joined:
    """One array of every part, end to end, for Dask to slice."""

    folder: Location
    name: str
    dtype: np.dtype
    # For each part: its first row, where it ends here, and what to add to its values.
    starts: np.ndarray
    ends: np.ndarray
    shifts: np.ndarray
    ndim = 1

    @property
    def shape(self) -> tuple[int]:
        return (int(self.ends[-1]),)

    def __getitem__(self, where: tuple[slice]) -> np.ndarray:
        low, high, _ = where[0].indices(self.shape[0])
        out, at = np.empty(high - low, self.dtype), low
        while at < high:
            part = np.searchsorted(self.ends, at, side="right")
            begin, end = int(self.ends[part - 1]) if part else 0, min(int(self.ends[part]), high)
            span = ((place - begin) * self.dtype.itemsize for place in (at, end))
            stored = (self.folder / f"{self.name}-{self.starts[part]}").read(*span)
            out[at - low : end - low] = np.frombuffer(stored, self.dtype) + self.shifts[part]
            at = end
        return out


def joined_writes(
    folder: Location, at: Location, dtype: Any, starts: Any, lengths: Any, shifts: Any = 0
) -> da.Array:
    """The tasks that join the parts named as `at` is, and store them there."""
    dtype = np.dtype(dtype)
    shifts = np.broadcast_to(shifts, len(starts)).astype(dtype)
    joined = _Joined(folder, at.basename, dtype, starts, np.cumsum(lengths), shifts)
    name = f"rpdask-parts-{uuid4().hex}"
    values = da.from_array(joined, _CHUNK, name=name, fancy=False, meta=np.empty(0, dtype))
    return array_writes(at, values, [at.basename], (_CHUNK,))
