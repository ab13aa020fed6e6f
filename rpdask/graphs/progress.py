"""From the reports of tasks to the events of a phase."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from dask.task_spec import Task
from dask.typing import Key

from rpdask.graphs.events import Event, emit, heard_by, listeners

SECONDS_BETWEEN_EVENTS = 0.2


class Progress:
    """Passes on what tasks emit, and turns finished tasks into rows done."""

    def __init__(self, phase: str, rows: int, graph: Mapping[Key, Any]) -> None:
        self._phase, self._rows = phase, rows
        self._listeners = listeners()
        self._lock = threading.Lock()
        # A set, so that a block redone after its worker died counts once.
        self._pending = _block_tasks(graph)
        self._blocks = len(self._pending)
        self._told_at = 0.0

    def __call__(self, event: Event) -> None:
        with self._lock:
            if event["kind"] != "task_done":
                self._tell(event)
            elif event["key"] in self._pending:
                self._pending.remove(event["key"])
                self._tell_rows_done()

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        with self._lock:
            # The phase is done, although the reports of its last tasks may not be here yet.
            if self._pending and not error:
                self._pending.clear()
                self._tell_rows_done()
            self._listeners = ()  # Reports that arrive late would be taken for the next phase's.

    def _tell_rows_done(self) -> None:
        now = time.time()
        if self._pending and now - self._told_at < SECONDS_BETWEEN_EVENTS:
            return
        self._told_at = now
        done = self._rows * (self._blocks - len(self._pending)) // self._blocks
        facts = {"phase": self._phase, "rows": self._rows, "done": done}
        self._tell({"kind": "progress", "time": now, **facts})

    def _tell(self, event: Event) -> None:
        for listener in self._listeners:
            listener(event)


def _block_tasks(graph: Mapping[Key, Any]) -> set[Key]:
    """The tasks of the graph's widest layers, which have one for each block of rows."""
    layers = defaultdict(list)
    for key, task in graph.items():
        if type(task) is Task:
            layers[key[0] if isinstance(key, tuple) else str(key).rpartition("-")[0]].append(key)
    widest = max(map(len, layers.values()), default=0)
    return {key for keys in layers.values() if len(keys) == widest for key in keys}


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
