"""The only place where graphs are computed."""

import sys
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import dask
import dask.local
import dask.threaded
from dask.base import get_scheduler, unpack_collections
from dask.system import CPU_COUNT
from dask.task_spec import DataNode

from rpdask.graphs.blas import one_blas_thread
from rpdask.graphs.events import emit, listeners
from rpdask.graphs.progress import Progress
from rpdask.graphs.tasks import Graph, flat_graph, guarded

if TYPE_CHECKING:
    from distributed import Client


def compute(phase: str, *collections: Any, rows: int = 0, local: bool = False) -> tuple[Any, ...]:
    """Compute as one phase that covers `rows` rows.

    Runs on the active client, else on Dask's threads. `local` keeps data that is already in
    this process on threads, since sending it to workers costs more than the work.
    """
    lazy, repack = unpack_collections(*collections)
    results = []
    for collection, blocks in zip(lazy, _run(phase, lazy, rows, local, keep=False), strict=True):
        finish, args = collection.__dask_postcompute__()
        results.append(finish(blocks, *args))
    return repack(results)


def persist(phase: str, *collections: Any, rows: int = 0, local: bool = False) -> tuple[Any, ...]:
    """As `compute`, but the finished results stay on the workers."""
    lazy, repack = unpack_collections(*collections)
    results = []
    for collection, blocks in zip(lazy, _run(phase, lazy, rows, local, keep=True), strict=True):
        rebuild, args = collection.__dask_postpersist__()
        kept = dict(_by_key(collection.__dask_keys__(), blocks))
        if not active_client(local):  # Dask would take a bare tuple or string for a task or key.
            kept = {key: DataNode(key, block) for key, block in kept.items()}
        results.append(rebuild(kept, *args))
    return repack(results)


def fetch(kept: Any) -> Any:
    """The only block of an array that `persist` returned, without the cost of a graph."""
    (block,) = kept.dask.values()
    return block.value if isinstance(block, DataNode) else block.result()


def active_client(local: bool = False) -> "Client | None":
    """The client that a computation would run on."""
    if local or "distributed" not in sys.modules:  # Asking Dask would import it.
        return None
    owner = getattr(get_scheduler(), "__self__", None)
    return owner if isinstance(owner, sys.modules["distributed"].Client) else None


def host_threads(local: bool = False) -> int:
    """The threads that the cluster has on its smallest host, or Dask's own thread count."""
    if not (client := active_client(local)):
        return dask.config.get("num_workers", None) or CPU_COUNT
    threads: Counter[str] = Counter()
    for address, count in client.nthreads().items():
        threads[_host(address)] += count
    return min(threads.values(), default=1)


def cluster_memory(local: bool = False) -> int:
    """The bytes that the workers may use in all, or this machine's."""
    from distributed.system import MEMORY_LIMIT

    if not (client := active_client(local)):
        return MEMORY_LIMIT
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    # Workers without a limit share their host's memory, taken to be like this machine's.
    unlimited_hosts = {worker["host"] for worker in workers if not worker["memory_limit"]}
    limits = sum(worker["memory_limit"] or 0 for worker in workers)
    return limits + MEMORY_LIMIT * len(unlimited_hosts)


def _host(address: str) -> str:
    from distributed.comm import get_address_host

    return get_address_host(address)


def _run(phase: str, lazy: Sequence[Any], rows: int, local: bool, keep: bool) -> Sequence[Any]:
    rows = int(rows)
    emit("phase", phase=phase, rows=rows)
    start = time.perf_counter()
    # Fusing saves transfers, and data in this process has none.
    graph, keys = (
        flat_graph(lazy, fuse=not local),
        [collection.__dask_keys__() for collection in lazy],
    )
    progress = Progress(phase, rows, graph) if listeners() else None
    try:
        # Also held here, since only this thread can override a limit that its caller has set.
        with one_blas_thread:
            if client := active_client(local):
                from rpdask.graphs.cluster import run_graph

                results = run_graph(client, phase, graph, keys, progress, keep)
            else:
                results = _run_here(guarded(graph, progress), keys, local)
        if progress:
            progress.finish()
    finally:
        if progress:
            progress.close()
    emit("phase_done", phase=phase, rows=rows, seconds=time.perf_counter() - start)
    return results


def _run_here(graph: Graph, keys: list[Any], local: bool) -> Any:
    if not local and dask.config.get("scheduler", None):
        return get_scheduler()(graph, keys)
    if not any(isinstance(key, tuple) and any(key[1:]) for key in graph):  # A single block.
        return dask.local.get_sync(graph, keys)
    # A pool of our own, so that no task is still writing once an error is raised.
    with ThreadPoolExecutor(host_threads(local=True)) as pool:
        return dask.threaded.get(graph, keys, pool=pool)


def _by_key(keys: Any, blocks: Any) -> list[tuple[Any, Any]]:
    """Follows the nesting of the keys, since a block may itself be a list or a tuple."""
    if not isinstance(keys, list):
        return [(keys, blocks)]
    return [pair for nested in zip(keys, blocks, strict=True) for pair in _by_key(*nested)]
