"""Arrays whose length nobody knows in advance, written by many workers and gathered nowhere.

A block's place in the output is known only when all before it are counted. So each task leaves
its arrays in scratch files, and a second pass fills whole chunks of the output from those.
"""

from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from rpdask.io.arrays.raw import RawArray
from rpdask.io.chunking import block_rows
from rpdask.io.location import Location
from rpdask.io.parts import Part, stack
from rpdask.results.stores import array_writes, require_shared

# How anndata knows a CSR matrix.
CSR = {"encoding-type": "csr_matrix", "encoding-version": "0.1.0"}
_CHUNK = 2**19


def write_part(folder: Location, start: int, **arrays: np.ndarray) -> None:
    """Leave the arrays of the block whose first row is `start`."""
    require_shared(folder)
    for name, values in arrays.items():
        with (folder / f"{name}-{start}").open("wb") as file:
            file.write(values.data)


def write_csr_part(folder: Location, start: int, data: Any, indices: Any, indptr: Any) -> None:
    # The first block alone keeps its leading zero.
    indptr = indptr[start > 0 :].astype(np.int64, copy=False)
    write_part(folder, start, data=np.ascontiguousarray(data), indices=indices, indptr=indptr)


def csr_writes(
    folder: Location, group: Location, dtype: Any, index_type: Any, rows: Any, nonzeros: Any
) -> list[da.Array]:
    """As `joined_writes`, for a matrix whose parts have so many rows and non-zeros."""
    starts, offsets = np.cumsum(rows) - rows, np.cumsum(nonzeros) - nonzeros
    return [
        joined_writes(folder, group / "data", dtype, starts, nonzeros),
        joined_writes(folder, group / "indices", index_type, starts, nonzeros),
        joined_writes(folder, group / "indptr", np.int64, starts, rows + (starts == 0), offsets),
    ]


def joined_writes(
    folder: Location, at: Location, dtype: Any, starts: Any, lengths: Any, shifts: Any = 0
) -> da.Array:
    """The tasks that join the parts named as `at` is, add `shifts`, and store them there."""
    parts = []
    for start, length, shift in np.broadcast(starts, lengths, shifts):
        raw = RawArray(folder / f"{at.basename}-{start}", 0, (int(length),), np.dtype(dtype))
        parts.append(Part(at.name, raw.shape, raw.dtype, partial(_shifted, raw, int(shift))))
    values = stack(parts, width=block_rows(_CHUNK))  # At this width, a block is one chunk.
    return array_writes(at, values, [at.basename], (_CHUNK,))


def _shifted(raw: RawArray, shift: int, rows: slice) -> np.ndarray:
    return raw(rows) + shift
