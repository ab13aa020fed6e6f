"""Work that goes one group of rows at a time, in graphs of a few tasks each."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from rpdask.graphs.events import Event, emit, heard_by, listeners
from rpdask.graphs.executor import threads
from rpdask.graphs.scratch import loaded


def call(
    name: str, function: Callable[..., Any], *args: Any, place: int | None = None, cores: int = 1
) -> Delayed:
    """One task, whose loops may use `cores` threads. Lazy `args` arrive as what they hold.

    It runs beside a kept result of the same `place`, which by default is its first lazy argument's.
    """
    layer = f"{name}-{uuid4().hex}"
    lazy: list[Any] = [arg for arg in args if isinstance(arg, Delayed)]
    place = lazy[0].key[1] if place is None else place
    given = (TaskRef(arg.key) if isinstance(arg, Delayed) else arg for arg in args)
    task = Task((layer, place), _run, cores, function, *given)
    graph = HighLevelGraph.from_collections(layer, {task.key: task}, lazy)
    return Delayed(task.key, graph, layer=layer)


def _run(cores: int, function: Callable[..., Any], *args: Any) -> Any:
    with threads(cores):
        return function(*map(loaded, args))


@contextmanager
def one_phase(phase: str, rows: int) -> Iterator[Callable[[int], None]]:
    """Show the graphs of many groups as one phase. Yields a function that takes the rows done."""
    audience, start = listeners(), time.perf_counter()

    def pass_on(event: Event) -> None:
        if event["kind"] not in ("phase", "progress", "phase_done"):
            for listener in audience:
                listener(event)

    def advance(done: int) -> None:
        with heard_by(*audience):
            emit("progress", phase=phase, rows=rows, done=done)

    emit("phase", phase=phase, rows=rows)
    with heard_by(*[pass_on][: len(audience)]):
        yield advance
    emit("phase_done", phase=phase, rows=rows, seconds=time.perf_counter() - start)
