"""Stored arrays, end to end, as one Dask array whose every block is a single read task."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import accumulate
from math import inf, prod
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
from dask.utils import format_bytes
from scipy.sparse import csr_array

from rpdask.graphs.internals import ArrayBlockwiseDep, ArraySliceDep
from rpdask.graphs.run import workers
from rpdask.graphs.tasks import is_network_error
from rpdask.io.arrays.dtypes import widened, widened_type
from rpdask.io.chunking import (
    LONGEST_RUN,
    block_rows,
    cut,
    even_runs,
    is_tiled,
    joined,
    require_within_limits,
    sparse_width,
    tiles,
)
from rpdask.io.location import printable
from rpdask.nearest.sparse import stacked

Span = tuple[str, Callable[[Any], Any], Any]


@dataclass(frozen=True)
class Part:
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    # Takes a slice of rows; where `is_tiled`, a tuple of slices.
    read: Callable[[Any], Any]
    # Lengths of the runs of rows that are decoded whole, where they differ.
    runs: Sequence[int] | None = None
    # The shape of the chunks that are decoded whole. With neither, any row can be reached.
    chunk: tuple[int, ...] | None = None
    # Set where `read` gives CSR.
    nonzeros: int | None = None
    # Within it, reads of this part and of its neighbours share one open file.
    holding: Callable[[], AbstractContextManager[Any]] = nullcontext

    def runs_near(self, target: int) -> Sequence[int]:
        step = max(1, self.chunk[0]) if self.chunk else 1
        return self.runs or even_runs(self.shape[0], step * max(1, target // step))


def stack(parts: list[Part], width: int | None = None, feature_axis: int | None = -1) -> da.Array:
    """The rows of all parts. `width` sizes the blocks as for rows of that many values."""
    parts = [part for part in parts if part.shape[:1] != (0,)] or parts[:1]
    first = parts[0]
    for part in parts:
        if not part.shape:
            raise ValueError(f"{part.name} holds a single value, not rows")
        if part.shape[1:] != first.shape[1:]:
            raise ValueError(f"{part.name} has shape {part.shape}, but {first.name} {first.shape}")
    dtype = np.result_type(*{widened_type(part.dtype) for part in parts})
    meta: Any = np.empty((0,) * len(first.shape), dtype)
    count = sum(part.shape[0] for part in parts)
    is_sparse = first.nonzeros is not None
    require_within_limits(first.name, (count, *first.shape[1:]), feature_axis, is_sparse)
    if not count and not is_sparse:
        return da.empty(first.shape, dtype=dtype, chunks=-1)
    if is_tiled(first.shape, feature_axis) and not is_sparse:
        return da.concatenate([_tiled(part, feature_axis, meta) for part in parts])
    if first.nonzeros is not None:
        meta, width = csr_array(meta), sparse_width(first.shape, first.nonzeros)
    target = block_rows(width or prod(first.shape[1:]))
    if all(part.runs is None and part.chunk is None for part in parts):
        sizes = even_runs(count, target) or [0]
    else:
        sizes = joined((run for part in parts for run in part.runs_near(target)), target)
    if max(sizes) > LONGEST_RUN * target and not is_sparse:
        _require_room(first.name, max(sizes) * prod(first.shape[1:]) * meta.dtype.itemsize)
    chunks = (tuple(sizes), *((length,) for length in first.shape[1:]))
    return cut(_read_lazily(_Spans(parts, chunks), meta), target)


def _tiled(part: Part, feature_axis: int | None, meta: np.ndarray) -> da.Array:
    if prod(part.chunk or ()) > block_rows(1) * LONGEST_RUN:
        _require_room(part.name, prod(part.chunk or ()) * meta.itemsize)
    spans = _Spans([part], tiles(part.shape, feature_axis, part.chunk), is_tiled=True)
    return _read_lazily(spans, meta)


def _read_lazily(spans: _Spans, meta: Any) -> da.Array:
    axes = tuple(range(meta.ndim))
    return da.blockwise(
        _read_block, axes, spans, axes, meta.dtype, None, name=spans.name, meta=meta,
        new_axes=dict(zip(axes, spans.chunks, strict=True)), align_arrays=False,
    )  # fmt: skip


def _require_room(name: str, run_bytes: int) -> None:
    """Refuse a stored run that would kill every worker that tried to decode it."""
    limit = max((each.memory if each.is_limited else inf for each in workers()), default=inf)
    if run_bytes > limit:
        raise ValueError(
            f"{name} has a chunk or row group of {format_bytes(run_bytes)} that must be decoded "
            f"whole, but a worker has {format_bytes(int(limit))}; convert it with more memory"
        )


class _Spans(ArrayBlockwiseDep):
    """For each block, the pieces of parts that make it up.

    Dask's public calls would put all parts into every task, or make every task at once.
    """

    def __init__(self, parts: list[Part], chunks: Any, is_tiled: bool = False) -> None:
        super().__init__(chunks)
        self.name, self.is_tiled = f"rpdask-read-{uuid4().hex}", is_tiled
        self.readers = [(part.name, part.read) for part in parts]
        self.slices = ArraySliceDep(chunks)
        self.part_starts = [0, *accumulate(part.shape[0] for part in parts)]

    def __dask_tokenize__(self) -> str:
        return self.name

    def __getitem__(self, index: tuple[int, ...]) -> list[Span]:
        where = self.slices[index]
        if self.is_tiled:
            return [(*self.readers[0], where)]
        start, stop, spans = where[0].start, where[0].stop, []
        while start < stop:
            part = bisect_right(self.part_starts, start) - 1
            offset, end = self.part_starts[part], min(stop, self.part_starts[part + 1])
            name, read = self.readers[part]
            rows = slice(start - offset, end - offset)
            spans.append((f"{name}, rows {rows.start} to {rows.stop - 1}", read, rows))
            start = end
        return spans


def _read_block(spans: list[Span], dtype: np.dtype) -> Any:
    pieces = []
    for name, read, where in spans:
        with reading(name):
            pieces.append(widened(read(where)).astype(dtype, copy=False))
    return pieces[0] if len(pieces) == 1 else stacked(pieces)


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Name the source in a library's error. An OSError stays one, since a retry may cure it."""
    try:
        yield
    except MemoryError, ImportError:
        raise
    except Exception as error:
        cause = printable(" ".join(str(error).split())) or type(error).__name__
        kinds = (FileNotFoundError, PermissionError, OSError)
        kind = next((kind for kind in kinds if isinstance(error, kind)), ValueError)
        kind = OSError if is_network_error(error) else kind
        # A traceback would print the library's own message, with any URL in full.
        origin = None if "://" in str(error) else error
        raise kind(cause if cause.startswith(name) else f"{name}: {cause}") from origin
