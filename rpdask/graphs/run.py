"""The only place where graphs are computed."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask

from rpdask.graphs.events import emit

_on_threads = {"scheduler": "threads"}


@contextmanager
def _phase(name: str, rows: int) -> Iterator[None]:
    emit("phase", phase=name, rows=rows)
    start = time.perf_counter()
    yield
    emit("phase_done", phase=name, rows=rows, seconds=time.perf_counter() - start)


def compute(phase: str, *collections: Any, rows: int = 0, local: bool = False) -> tuple[Any, ...]:
    """Compute as one phase that covers `rows` rows.

    Runs on the active client, else on Dask's threads. `local` keeps data that is already in
    this process on threads, since sending it to workers costs more than the work.
    """
    with _phase(phase, rows):
        return dask.compute(*collections, **(_on_threads if local else {}))


def persist(phase: str, *collections: Any, rows: int = 0, local: bool = False) -> tuple[Any, ...]:
    """As `compute`, but the finished results stay on the workers."""
    with _phase(phase, rows):
        return dask.persist(*collections, **(_on_threads if local else {}))
