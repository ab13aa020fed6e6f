"""Lazy passes over row blocks: one task a block, and a tree that merges what they return."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from operator import getitem
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
from dask.core import flatten
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef

from rpdask.graphs.executor import has_one_worker, host_threads, threads
from rpdask.graphs.internals import ArraySliceDep
from rpdask.graphs.scratch import loaded

# Fixed, because float sums change with the shape of the tree.
FAN_IN = 8
# Bands that are added to a running total at a time. More would wait longer in memory.
_ADDED = 2


def shared(value: Any, name: str) -> Delayed:
    """A constant that stands once in a graph, where a lost worker's copy can be rebuilt."""
    key = f"{name}-{uuid4().hex}"
    return Delayed(key, {key: DataNode(key, value)})


def map_rows(name: str, function: Callable[..., Any], rows: da.Array, *args: Any) -> da.Array:
    """`map_blocks` of `function(start, block, *args)`, where `start` is the block's first row.

    Dask arrays among `args` share the row chunks of `rows` and arrive a block at a time. The
    result is one column wide, and its blocks may hold any object, such as a partial sum. The
    call fuses with a blockwise read, so rows never leave the task that read them.
    """
    if rows.npartitions == 1:  # Dask's blockwise would cost a small input more than its work.
        tasks = _Tasks(name, rows, *args)
        tasks.add("", (0, 0), function, 0, *map(_only_block, (rows, *args)))
        return tasks.array((rows.chunks[0], (1,)))
    indexed: list[Any] = [ArraySliceDep(rows.chunks), "ij"]
    for arg in (rows, *args):
        indexed += [arg, "ij"[: arg.ndim] if isinstance(arg, da.Array) else None]
    return da.blockwise(
        partial(_call_with_start, function),
        "ij",
        *indexed,
        name=f"{name}-{uuid4().hex}",
        meta=np.empty((0, 0), object),
        adjust_chunks={"j": 1},
        align_arrays=False,
    )


def _only_block(arg: Any) -> Any:
    return TaskRef((arg.name, *[0] * arg.ndim)) if isinstance(arg, da.Array) else _reference(arg)


def _call_with_start(function: Callable[..., Any], where: tuple[slice, ...], *args: Any) -> Any:
    return function(where[0].start, *args)


def pick(name: str, results: da.Array, index: int, dtype: Any, width: int = 0) -> da.Array:
    """One member of the tuples that `map_rows` returned, as a vector or `width` columns."""
    if results.npartitions == 1:
        tasks, chunks = _Tasks(name, results), (results.chunks[0], *[(width,)] * bool(width))
        tasks.add("", (0,) * len(chunks), getitem, _only_block(results), index)
        return tasks.array(chunks, dtype)
    return da.blockwise(
        partial(_member, index),
        "ik" if width else "i",
        results,
        "ij",
        new_axes={"k": width} if width else None,
        name=f"{name}-{uuid4().hex}",
        meta=np.empty((0, 0) if width else 0, dtype),
    )


def _member(index: int, row_of_blocks: list[tuple[Any, ...]]) -> Any:
    return row_of_blocks[0][index]


def tree_reduce(
    name: str,
    partials: da.Array,
    combine: Callable[[list[Any]], Any],
    finish: Callable[..., Any] | None = None,
    *finish_args: Any,
    only: Iterable[int] | None = None,
) -> da.Array:
    """Merge blocks in row order with `combine`, then call `finish(merged, *finish_args)`.

    The result is a 0-d object array: `.item()` of its computed value is what `finish` returned.
    With `only`, the other blocks are never computed.
    """
    tasks = _Tasks(name, partials, *finish_args)
    parts = tasks.blocks if only is None else [tasks.blocks[i] for i in only]
    return tasks.result(finish, *tasks.merged(parts, combine, 1), *tasks.args[1:])


def merged_runs(
    name: str, partials: da.Array, combine: Callable[[list[Any]], Any], most: int | None = None
) -> da.Array:
    """The lower levels of `tree_reduce`: `most` blocks or fewer, each from `combine`."""
    tasks, most = _Tasks(name, partials), most or partials.npartitions
    roots = tasks.merged(tasks.blocks, combine, most * FAN_IN)
    runs = np.array_split(np.arange(len(roots)), min(most, len(roots)))
    for i, run in enumerate(runs):
        tasks.add("", (i, 0), combine, List(*(roots[j] for j in run)))
    return tasks.array(((1,) * len(runs), (1,)))


def shuffled(
    name: str,
    partials: da.Array,
    split: Callable[..., list[Any]],
    count: int,
    gather: Callable[..., Any],
    *args: Any,
) -> da.Array:
    """`split(block, *args)` cuts each block into `count` pieces, and `gather(pieces, *args)` takes
    the pieces of one number, in row order. The list of its results, as a 0-d object array."""
    tasks = _Tasks(name, partials, *args)
    # Pieces are tasks of their own only so that they travel alone, and each costs a millisecond.
    pieces, given = enumerate(tasks.pieces(split, count, not has_one_worker())), tasks.args[1:]
    results = [tasks.add("gather", (j,), gather, List(*own), *given) for j, own in pieces]
    return tasks.result(None, List(*results))


def reduce_in_bands(
    name: str,
    partials: da.Array,
    split: Callable[[Any], list[Any]],
    count: int,
    combine: Callable[[list[Any]], Any],
) -> da.Array:
    """As `tree_reduce`, for results so large that a worker could not hold a tree's levels.

    `split` cuts each block into `count` bands, and each band is added to its running total.
    """
    tasks, totals = _Tasks(name, partials), []
    for j, (total, *pieces) in enumerate(tasks.pieces(split, count)):
        for i in range(0, len(pieces), _ADDED):
            total = tasks.add("merge", (i, j), combine, List(total, *pieces[i : i + _ADDED]))
        totals.append(total)
    return tasks.result(combine, List(*totals))


def lone_task(name: str, function: Callable[..., Any], *args: Any) -> da.Array:
    """`function(*args)` on a worker, with all the threads of its host, as a 0-d object array.

    Such arrays among `args`, and `shared` constants, arrive as what they hold.
    """
    tasks = _Tasks(name, *args)
    return tasks.result(partial(_with_threads, host_threads(), function), *tasks.args)


def call(
    name: str, function: Callable[..., Any], *args: Any, place: int | None = None, cores: int = 1
) -> Delayed:
    """One task, whose loops may use `cores` threads. Lazy `args` arrive as what they hold.

    It runs beside a kept result of the same `place`, which by default is its first lazy argument's.
    """
    if place is None:
        place = next(arg for arg in args if isinstance(arg, Delayed)).key[1]
    tasks = _Tasks(name, *args)
    task = tasks.add("", (place,), _with_threads, cores, function, *tasks.args)
    return Delayed(task.key, tasks.graph(), layer=tasks.layer)


class _Tasks:
    """A layer in the making. In its tasks, `args` are the inputs, and `blocks` the first's."""

    def __init__(self, name: str, *inputs: Any) -> None:
        self._name, self._token, self._tasks = name, uuid4().hex, dict[Any, Task]()
        self.layer, self.args = f"{name}-{self._token}", list(map(_reference, inputs))
        self._lazy: list[Any] = [each for each in inputs if isinstance(each, da.Array | Delayed)]

    @cached_property
    def blocks(self) -> list[TaskRef]:
        return list(map(TaskRef, flatten(self._lazy[0].__dask_keys__())))

    def add(self, step: str, place: tuple[Any, ...], function: Any, *args: Any) -> TaskRef:
        """With no `step`, the task gives a block of the layer's own."""
        key: Any = f"{self._name}-{step}-{self._token}" if step else self.layer, *place
        self._tasks[key] = Task(key, function, *args)
        return TaskRef(key)

    def merged(self, parts: list[TaskRef], combine: Any, most: int) -> list[TaskRef]:
        while len(parts) > most:
            groups = (List(*parts[i : i + FAN_IN]) for i in range(0, len(parts), FAN_IN))
            parts = [self.add("merge", (len(self._tasks),), combine, each) for each in groups]
        return parts

    def pieces(self, split: Any, count: int, apart: bool = True) -> Iterator[list[Any]]:
        """For each number below `count`, that piece of every block."""
        given, blocks = self.args[1:], enumerate(self.blocks)
        cut = [self.add("split", (i, 0), split, block, *given) for i, block in blocks]
        for j in range(count):
            if apart:
                yield [self.add("piece", (i, j), getitem, each, j) for i, each in enumerate(cut)]
            else:
                yield [Task(None, getitem, each, j) for each in cut]

    def result(self, finish: Any, *args: Any) -> da.Array:
        self.add("", (), _finish, finish, *args)
        return self.array(())

    def array(self, chunks: tuple[Any, ...], dtype: Any = object) -> da.Array:
        return da.Array(self.graph(), self.layer, chunks, meta=np.empty((0,) * len(chunks), dtype))

    def graph(self) -> HighLevelGraph:
        return HighLevelGraph.from_collections(self.layer, self._tasks, dependencies=self._lazy)


def _reference(arg: Any) -> Any:
    if isinstance(arg, da.Array):
        return Task(None, np.ndarray.item, TaskRef((arg.name,)))
    return TaskRef(arg.key) if isinstance(arg, Delayed) else arg


def _with_threads(count: int, function: Callable[..., Any], *args: Any) -> Any:
    with threads(count):
        return function(*map(loaded, args))


def _finish(finish: Callable[..., Any] | None, merged: Any, *args: Any) -> np.ndarray:
    box = np.empty((), object)
    box[()] = finish(merged, *args) if finish else merged
    return box
