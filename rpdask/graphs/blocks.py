"""Lazy passes over row blocks: one task a block, and a tree that merges what they return."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
from dask.blockwise import BlockwiseDepDict
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef

# Fixed, because float sums change with the shape of the tree.
FAN_IN = 8


def shared(value: Any, name: str) -> Delayed:
    """A constant that stands once in a graph, where a lost worker's copy can be rebuilt."""
    key = f"{name}-{uuid4().hex}"
    return Delayed(key, {key: DataNode(key, value)})


def map_rows(name: str, function: Callable[..., Any], *args: Any, dtype: Any = object) -> da.Array:
    """Call `function(start, *args)` once a block, where `start` is the block's first row.

    Dask arrays among `args` must share their row chunks, and arrive a block at a time. The
    result has those row chunks, but a block may hold any object, such as a partial sum.
    """
    heights = next(arg for arg in args if isinstance(arg, da.Array)).chunks[0]
    starts = accumulate(heights[:-1], initial=0)
    indexed: list[Any] = [BlockwiseDepDict({(i,): start for i, start in enumerate(starts)}), "i"]
    for position, arg in enumerate(args):
        is_array = isinstance(arg, da.Array)
        indexed += [arg, ("i", position)[: arg.ndim] if is_array else None]
    return da.blockwise(
        partial(_call_on_blocks, function),
        "i",
        *indexed,
        name=f"{name}-{uuid4().hex}",
        meta=np.empty(0, dtype),
        align_arrays=False,
    )


def _call_on_blocks(function: Callable[..., Any], *args: Any) -> Any:
    # blockwise wraps the single block along the columns in a list.
    return function(*(arg[0] if isinstance(arg, list) else arg for arg in args))


def tree_reduce(
    name: str,
    partials: da.Array,
    combine: Callable[[list[Any]], Any],
    finish: Callable[..., Any] | None = None,
    *finish_args: Any,
) -> da.Array:
    """Merge blocks in row order with `combine`, then call `finish(merged, *finish_args)`.

    The result is a 0-d object array: `.item()` of its computed value is what `finish` returned.
    """
    token = uuid4().hex
    tasks = {}
    keys = [(partials.name, i) for i in range(partials.numblocks[0])]
    while len(keys) > 1:
        groups = [keys[i : i + FAN_IN] for i in range(0, len(keys), FAN_IN)]
        keys = [(f"{name}-merge-{token}", len(tasks) + i) for i in range(len(groups))]
        for key, group in zip(keys, groups, strict=True):
            tasks[key] = Task(key, _combine, combine, *map(TaskRef, group))
    top = f"{name}-{token}"
    tasks[(top,)] = Task((top,), _finish, finish, TaskRef(keys[0]), *finish_args)
    graph = HighLevelGraph.from_collections(top, tasks, dependencies=[partials])
    return da.Array(graph, top, (), meta=np.empty((), object))


def _combine(combine: Callable[[list[Any]], Any], *partials: Any) -> Any:
    return combine(list(partials))


def _finish(finish: Callable[..., Any] | None, merged: Any, *args: Any) -> np.ndarray:
    box = np.empty((), object)
    box[()] = finish(merged, *args) if finish else merged
    return box
