"""How rows are grouped into blocks: by size alone, never by the number of workers."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from math import prod
from operator import getitem
from typing import Any
from uuid import uuid4

import dask.array as da
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

# Counted in values, so that every dtype gets the same blocks: 16 MiB of float32.
BLOCK_VALUES = 2**22
# A stored run of rows up to this many blocks long stays whole: cutting it would move its rows.
LONGEST_RUN = 4
# Very short runs are first joined about so many at a time, which folds into one task.
_JOINED_AT_ONCE = 64
# Work on a sparse row holds about this many dense values, however few the row stores.
_SPARSE_FLOOR = 128
# Past these, one graph cannot describe the blocks, or no machine hold a few centres.
MOST_ROWS, MOST_COLUMNS, MOST_VALUES = 10**11, 10**8, 10**13


def require_within_limits(
    name: str, shape: tuple[int, ...], feature_axis: int | None = -1, is_sparse: bool = False
) -> None:
    """Call it before anything is done for each chunk or block."""
    values = prod(shape)
    columns = shape[feature_axis % len(shape)] if len(shape) > 1 and feature_axis is not None else 1
    for count, limit, unit in (
        (values // columns if values else max(shape), MOST_ROWS, "rows"),
        (columns, MOST_COLUMNS, "columns"),
        (0 if is_sparse else values, MOST_VALUES, "values"),
    ):
        if count > limit:
            raise ValueError(f"{name} has shape {shape}, but the limit is {limit:,} {unit}")


def block_rows(width: int) -> int:
    return max(1, BLOCK_VALUES // max(1, width))


def sparse_width(shape: tuple[int, ...], nonzeros: int) -> int:
    """The dense width that costs as much as these sparse rows."""
    return min(shape[1], max(_SPARSE_FLOOR, 2 * nonzeros // max(1, shape[0])))


def even_runs(count: int, length: int) -> list[int]:
    whole, rest = divmod(count, length)
    return [length] * whole + [rest] * (rest > 0)


def chunk_counts(shape: Sequence[int], chunk: Sequence[int]) -> list[int]:
    return [-(-length // step) for length, step in zip(shape, chunk, strict=True)]


def slabs(shape: Sequence[int], target: int) -> tuple[int, ...]:
    """The chunk shape whose chunks are runs of about `target` elements once flattened."""
    return tuple(
        max(1, min(n, target // max(1, prod(shape[i + 1 :])))) for i, n in enumerate(shape)
    )


def is_tiled(shape: tuple[int, ...], feature_axis: int | None) -> bool:
    """Whether an array has yet to be flattened or turned before it is rows."""
    return len(shape) > 2 or (len(shape) == 2 and feature_axis in (0, -2))


def tiles(
    shape: tuple[int, ...], feature_axis: int | None, chunk: tuple[int, ...] | None = None
) -> tuple[tuple[int, ...], ...]:
    """Dask chunks of about a block, from whole stored chunks, across the features first."""
    steps = [max(1, step) for step in chunk or (1,) * len(shape)]
    last = (-1 if feature_axis is None else feature_axis) % len(shape)
    order = sorted(range(len(shape)), key=last.__eq__)
    counts = chunk_counts(shape, steps)
    taken = slabs([counts[axis] for axis in order], block_rows(prod(steps)))
    lengths = (step * taken[order.index(axis)] for axis, step in enumerate(steps))
    return tuple(tuple(even_runs(*pair)) or (0,) for pair in zip(shape, lengths, strict=True))


def joined(runs: Iterable[int], target: int) -> list[int]:
    """Neighbouring runs, joined while that brings them nearer to `target` rows."""
    blocks: list[int] = []
    for run in filter(None, runs):
        if blocks and blocks[-1] + run / 2 <= target:
            blocks[-1] += run
        else:
            blocks.append(run)
    return blocks or [0]


def regroup(array: da.Array, target: int) -> da.Array:
    """Whole rows in each block, with short runs joined and very long ones cut."""
    runs = array.chunks[0]
    if len(runs) > 2 * _JOINED_AT_ONCE * len(joined(runs, target)):
        length = _JOINED_AT_ONCE * sum(runs) // len(runs)
        array = with_row_chunks(array, tuple(joined(runs, length)))
    sizes = (size for run in joined(array.chunks[0], target) for size in _pieces(run, target))
    return with_row_chunks(array, tuple(sizes))


def cut(array: da.Array, target: int) -> da.Array:
    """Very long blocks as views of `target` rows. Dask's `rechunk` would copy them."""
    if max(array.chunks[0]) <= LONGEST_RUN * target:
        return array
    name, rest = f"rpdask-cut-{uuid4().hex}", (0,) * (array.ndim - 1)
    tasks, sizes, inputs = dict[Any, Task](), list[int](), list[Any]([array])
    for i, run in enumerate(array.chunks[0]):
        for start, stop in pairwise([0, *accumulate(_pieces(run, target))]):
            key = (name, len(sizes), *rest)
            tasks[key] = Task(key, getitem, TaskRef((array.name, i, *rest)), slice(start, stop))
            sizes.append(stop - start)
    graph = HighLevelGraph.from_collections(name, tasks, inputs)
    return da.Array(graph, name, (tuple(sizes), *array.chunks[1:]), meta=array)


def _pieces(run: int, target: int) -> list[int]:
    return even_runs(run, target) if run > LONGEST_RUN * target else [run]


def with_row_chunks(array: da.Array, sizes: tuple[int, ...]) -> da.Array:
    chunks = (sizes, *((length,) for length in array.shape[1:]))
    return array if chunks == array.chunks else array.rechunk(chunks, method="tasks")
