"""The only place where graphs are computed."""

import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any, NamedTuple

import dask
import dask.threaded
from dask.core import flatten
from dask.task_spec import DataNode, Task

from rpdask.graphs.blas import one_blas_thread
from rpdask.graphs.events import emit, listeners
from rpdask.graphs.executor import active_client, is_in_process, process_threads
from rpdask.graphs.folding import folded
from rpdask.graphs.internals import (
    Graph,
    flat_graph,
    get_scheduler,
    host_memory,
    run_in_turn,
    unpack_collections,
)
from rpdask.graphs.progress import Progress
from rpdask.graphs.tasks import guarded

# What a cluster is taken to have before its first worker has joined.
_MANY_THREADS = 64


def compute(phase: str, *collections: Any, rows: int = 0) -> tuple[Any, ...]:
    """Compute as one phase that covers `rows` rows, on the active client or Dask's threads."""
    lazy, repack = unpack_collections(*collections)
    results = []
    for collection, blocks in zip(lazy, _run(phase, lazy, rows, keep=False), strict=True):
        finish, args = collection.__dask_postcompute__()
        results.append(finish(blocks, *args))
    return repack(results)


def persist(phase: str, *collections: Any, rows: int = 0) -> tuple[Any, ...]:
    """As `compute`, but the finished results stay on the workers."""
    lazy, repack = unpack_collections(*collections)
    results = []
    for collection, blocks in zip(lazy, _run(phase, lazy, rows, keep=True), strict=True):
        rebuild, args = collection.__dask_postpersist__()
        kept = dict(_by_key(collection.__dask_keys__(), blocks))
        if not active_client():  # Dask would take a bare tuple or string for a task or key.
            kept = {key: DataNode(key, block) for key, block in kept.items()}
        results.append(rebuild(kept, *args))
    return repack(results)


def fetch(kept: Any) -> Any:
    """The only block of an array that `persist` returned, without the cost of a graph."""
    (block,) = kept.dask.values()
    return block.value if isinstance(block, DataNode) else block.result()


class Worker(NamedTuple):
    memory: int
    threads: int
    # Without a limit, `memory` is a guess, and no ground for refusing a job.
    is_limited: bool = True


def workers() -> list[Worker]:
    """Those of the active client, or else this process."""
    if not (client := active_client()):
        return [Worker(host_memory(), process_threads())]
    found = client.scheduler_info(n_workers=-1)["workers"].values()
    # Workers without a limit share their host's memory, taken to be like this machine's.
    sharing = Counter(each["host"] for each in found)
    return [
        Worker(w["memory_limit"], w["nthreads"])
        if w["memory_limit"]
        else Worker(host_memory() // sharing[w["host"]], w["nthreads"], is_limited=False)
        for w in found
    ]


def cluster_memory() -> int:
    return sum(worker.memory for worker in workers())


def _run(phase: str, lazy: Sequence[Any], rows: int, keep: bool) -> Sequence[Any]:
    rows = int(rows)
    emit("phase", phase=phase, rows=rows)
    start = time.perf_counter()
    # Fusing saves transfers, and data in this process has none.
    graph = flat_graph(lazy, fuse=not is_in_process())
    keys = [collection.__dask_keys__() for collection in lazy]
    if client := active_client():
        graph = folded(graph, list(flatten(keys)), sum(client.nthreads().values()) or _MANY_THREADS)
    watched = Progress(phase, rows, graph) if listeners() else nullcontext()
    # The limit is also held here, since only this thread can override one that its caller has set.
    with watched as progress, one_blas_thread:
        if client:
            from rpdask.graphs.cluster import run_graph

            results = run_graph(client, phase, graph, keys, progress, keep)
        else:
            results = _run_here(guarded(graph, progress), keys)
    emit("phase_done", phase=phase, rows=rows, seconds=time.perf_counter() - start)
    return results


def _run_here(graph: Graph, keys: list[Any]) -> Any:
    if not is_in_process() and dask.config.get("scheduler", None):
        return get_scheduler()(graph, keys)
    if _is_one_block(graph):
        return run_in_turn(graph, keys)
    # A pool of our own, so that no task is still writing once an error is raised.
    with ThreadPoolExecutor(process_threads()) as pool:
        return dask.threaded.get(graph, keys, pool=pool)


def _is_one_block(graph: Graph) -> bool:
    """Delayed calls have no place in their keys, so any two may be for different blocks."""
    calls = sum(isinstance(graph[key], Task) for key in graph if not isinstance(key, tuple))
    return calls < 2 and not any(isinstance(key, tuple) and any(key[1:]) for key in graph)


def _by_key(keys: Any, blocks: Any) -> list[tuple[Any, Any]]:
    """Follows the nesting of the keys, since a block may itself be a list or a tuple."""
    if not isinstance(keys, list):
        return [(keys, blocks)]
    return [pair for nested in zip(keys, blocks, strict=True) for pair in _by_key(*nested)]
