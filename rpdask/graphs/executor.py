"""Where work runs: graphs on a cluster or in this process, and loops on this process's threads.

Neither choice may change a result, so neither is an argument of the numerical code.
"""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from functools import cache
from itertools import pairwise, starmap
from typing import TYPE_CHECKING, Any

import dask

from rpdask.graphs.blas import one_blas_thread
from rpdask.graphs.events import setting
from rpdask.graphs.internals import CPU_COUNT, default_client

if TYPE_CHECKING:
    from distributed import Client

# Multiply-adds below which handing work to a thread costs more than it saves.
_LEAST_WORK = 4e6
# Several slices for each thread, so that one slow slice does not hold the rest up.
_SLICES_PER_THREAD = 4

_in_process = ContextVar("in_process", default=False)
# One by default, since the tasks of a pass already fill the cores.
_threads = ContextVar("threads", default=1)


def in_process(wanted: bool = True) -> AbstractContextManager[None]:
    """Keep graphs off the cluster: sending data that is here costs more than the work on it."""
    return setting(_in_process, wanted)


def is_in_process() -> bool:
    return _in_process.get()


def active_client() -> Client | None:
    """The client that a computation would run on."""
    return None if is_in_process() else default_client()


def process_threads() -> int:
    return dask.config.get("num_workers", None) or CPU_COUNT


def host_threads() -> int:
    """The threads that the cluster has on its smallest host, or else this process's."""
    if not (client := active_client()):
        return process_threads()
    from distributed.comm import get_address_host

    counts: Counter[str] = Counter()
    for address, count in client.nthreads().items():
        counts[get_address_host(address)] += count
    return min(counts.values(), default=1)


def has_one_worker() -> bool:
    return not (client := active_client()) or len(client.nthreads()) == 1


def threads(count: int | None = None) -> AbstractContextManager[None]:
    """Let `each` and `over` use this many threads, by default all of this process's."""
    return setting(_threads, count or process_threads())


def waiting_threads() -> AbstractContextManager[None]:
    """As `threads`, for work on which all the tasks of this process wait."""
    if "distributed" in sys.modules:
        with suppress(ValueError):  # This is no worker's thread.
            return threads(
                max(_threads.get(), sys.modules["distributed"].get_worker().state.nthreads)
            )
    return threads()


def each(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """`map`, for items that are worth a thread each, and that may call BLAS."""

    def limited(item: Any) -> Any:
        with one_blas_thread:
            return function(item)

    items = list(items)
    return _spread(function if _threads.get() == 1 or len(items) < 2 else limited, items)


def over(count: int, work: float, function: Callable[[slice], Any]) -> None:
    """Call a kernel on slices that cover range(count). `work` is its multiply-adds in all."""
    pieces = int(min(_SLICES_PER_THREAD * _threads.get(), count, work // _LEAST_WORK))
    if _threads.get() == 1 or pieces < 2:
        function(slice(0, count))
    else:
        edges = [count * piece // pieces for piece in range(pieces + 1)]
        _spread(function, list(starmap(slice, pairwise(edges))))


def _spread(function: Callable[[Any], Any], items: list[Any]) -> list[Any]:
    """The caller takes its share, so it never waits for a pool that others keep busy."""
    if (count := _threads.get()) == 1 or len(items) < 2:
        return list(map(function, items))
    waiting, results, errors = enumerate(items), [None] * len(items), dict[int, BaseException]()

    def work() -> None:
        for place, item in waiting:
            try:
                results[place] = function(item)
            except BaseException as error:
                errors[place] = error
            if errors:
                return

    helpers = [_pool(count - 1, os.getpid()).submit(work) for _ in items[1:count]]
    try:
        with threads(1):
            work()
    finally:
        # Nothing may still be writing once an error is raised.
        wait([helper for helper in helpers if not helper.cancel()])
    if errors:
        raise errors[min(errors)]
    return results


@cache
def _pool(count: int, process: int) -> ThreadPoolExecutor:
    """One for each process, because threads do not survive a fork."""
    return ThreadPoolExecutor(count, "rpdask")
