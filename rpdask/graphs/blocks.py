"""Lazy passes over row blocks: one task a block, and a tree that merges what they return."""

from collections.abc import Callable, Iterable
from functools import partial
from operator import getitem
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
from dask.core import flatten
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef

from rpdask.graphs.executor import host_threads, threads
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


def _call_with_start(function: Callable[..., Any], where: tuple[slice, ...], *args: Any) -> Any:
    return function(where[0].start, *args)


def pick(name: str, results: da.Array, index: int, dtype: Any, width: int = 0) -> da.Array:
    """One member of the tuples that `map_rows` returned, as a vector or `width` columns."""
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
    keys = list(flatten(partials.__dask_keys__()))
    keys = keys if only is None else [keys[i] for i in only]
    top = f"{name}-{uuid4().hex}"
    tasks, (root,) = _merges(name, keys, combine, 1)
    tasks[(top,)] = Task((top,), _finish, finish, TaskRef(root), *map(_reference, finish_args))
    return _boxed_result(top, tasks, partials, *finish_args)


def merged_runs(
    name: str, partials: da.Array, combine: Callable[[list[Any]], Any], most: int | None = None
) -> da.Array:
    """The lower levels of `tree_reduce`: `most` blocks or fewer, each from `combine`."""
    keys, layer = list(flatten(partials.__dask_keys__())), f"{name}-{uuid4().hex}"
    tasks, roots = _merges(name, keys, combine, (most or len(keys)) * FAN_IN)
    groups = np.array_split(np.arange(len(roots)), min(most or len(roots), len(roots)))
    for i, group in enumerate(groups):
        key = layer, i, 0
        tasks[key] = Task(key, combine, List(*(TaskRef(roots[j]) for j in group)))
    graph = _graph(layer, tasks, partials)
    return da.Array(graph, layer, ((1,) * len(groups), (1,)), meta=np.empty((0, 0), object))


def _merges(
    name: str, keys: list[Any], combine: Callable[[list[Any]], Any], most: int
) -> tuple[dict[Any, Task], list[Any]]:
    layer, tasks = f"{name}-merge-{uuid4().hex}", dict[Any, Task]()
    while len(keys) > most:
        groups = [keys[i : i + FAN_IN] for i in range(0, len(keys), FAN_IN)]
        keys = [(layer, len(tasks) + i) for i in range(len(groups))]
        for key, group in zip(keys, groups, strict=True):
            tasks[key] = Task(key, combine, List(*map(TaskRef, group)))
    return tasks, keys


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
    cut = _Cut(name, partials, split, count, *args)
    gathered = (
        cut.add("gather", (j,), gather, List(*own), *cut.args) for j, own in enumerate(cut.pieces)
    )
    return cut.result(None, list(gathered))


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
    cut, totals = _Cut(name, partials, split, count), []
    for j, (total, *pieces) in enumerate(cut.pieces):
        for i in range(0, len(pieces), _ADDED):
            total = cut.add("merge", (i, j), combine, List(total, *pieces[i : i + _ADDED]))
        totals.append(total)
    return cut.result(combine, totals)


class _Cut:
    """A graph that begins by cutting every block. pieces[j][i] is piece j of block i."""

    def __init__(self, name: str, partials: da.Array, split: Any, count: int, *args: Any) -> None:
        self._name, self._token, self._inputs = name, uuid4().hex, (partials, *args)
        self.args, self._tasks = list(map(_reference, args)), dict[Any, Task]()
        blocks = enumerate(flatten(partials.__dask_keys__()))
        cut = [self.add("split", (i, 0), split, TaskRef(key), *self.args) for i, key in blocks]
        self.pieces = [
            [self.add("piece", (i, j), getitem, each, j) for i, each in enumerate(cut)]
            for j in range(count)
        ]

    def add(self, step: str, place: tuple[int, ...], function: Any, *inputs: Any) -> TaskRef:
        key: Any = f"{self._name}-{step}-{self._token}", *place
        self._tasks[key] = Task(key, function, *inputs)
        return TaskRef(key)

    def result(self, finish: Any, parts: list[TaskRef]) -> da.Array:
        top = (f"{self._name}-{self._token}",)
        tasks = self._tasks | {top: Task(top, _finish, finish, List(*parts))}
        return _boxed_result(top[0], tasks, *self._inputs)


def lone_task(name: str, function: Callable[..., Any], *args: Any) -> da.Array:
    """`function(*args)` on a worker, with all the threads of its host, as a 0-d object array.

    Such arrays among `args`, and `shared` constants, arrive as what they hold.
    """
    key = (f"{name}-{uuid4().hex}",)
    task = Task(key, _with_threads, host_threads(), _finish, function, *map(_reference, args))
    return _boxed_result(key[0], {key: task}, *args)


def call(
    name: str, function: Callable[..., Any], *args: Any, place: int | None = None, cores: int = 1
) -> Delayed:
    """One task, whose loops may use `cores` threads. Lazy `args` arrive as what they hold.

    It runs beside a kept result of the same `place`, which by default is its first lazy argument's.
    """
    layer = f"{name}-{uuid4().hex}"
    if place is None:
        place = next(arg for arg in args if isinstance(arg, Delayed)).key[1]
    task = Task((layer, place), _with_threads, cores, function, *map(_reference, args))
    return Delayed(task.key, _graph(layer, {task.key: task}, *args), layer=layer)


def _reference(arg: Any) -> Any:
    if isinstance(arg, da.Array):
        return Task(None, np.ndarray.item, TaskRef((arg.name,)))
    return TaskRef(arg.key) if isinstance(arg, Delayed) else arg


def _boxed_result(name: str, tasks: dict[Any, Task], *args: Any) -> da.Array:
    return da.Array(_graph(name, tasks, *args), name, (), meta=np.empty((), object))


def _graph(name: str, tasks: dict[Any, Task], *args: Any) -> HighLevelGraph:
    inputs: list[Any] = [arg for arg in args if isinstance(arg, da.Array | Delayed)]
    return HighLevelGraph.from_collections(name, tasks, dependencies=inputs)


def _with_threads(count: int, function: Callable[..., Any], *args: Any) -> Any:
    with threads(count):
        return function(*map(loaded, args))


def _finish(finish: Callable[..., Any] | None, merged: Any, *args: Any) -> np.ndarray:
    box = np.empty((), object)
    box[()] = finish(merged, *args) if finish else merged
    return box
