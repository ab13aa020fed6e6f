"""Collections to one flat graph, whose tasks retry reads, limit BLAS and report back."""

import errno
import socket
import time
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import dask.array as da
from dask._task_spec import convert_legacy_graph
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, Task
from dask.typing import Key
from numba.core import event as numba_events

import rpdask
from rpdask.graphs.blas import one_blas_thread
from rpdask.graphs.events import Listener, emit, heard_by

Graph = dict[Key, Any]

# Seconds before each new attempt: a passing fault gets 3 s, and a lasting one ends promptly.
RETRY_PAUSES = (0.1, 0.5, 2.4)
_LASTING = (
    FileExistsError,
    FileNotFoundError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
# fsspec lets these libraries' connection errors through, and they are no OSError.
_NETWORK_LIBRARIES = ("aiohttp", "aiobotocore", "botocore")


class Orders(NamedTuple):
    """What the client tells a task."""

    version: str
    report: Listener | None


class GuardedTask(Task):
    __slots__ = ("orders",)
    orders: Orders

    def __call__(self, values: Any = ()) -> Any:
        version, report = self.orders
        if version != rpdask.__version__:  # A worker that joined after the workers were checked.
            raise RuntimeError(
                f"a worker on {socket.gethostname()} has rpdask {rpdask.__version__}: "
                f"install rpdask {version} there"
            )
        with one_blas_thread, heard_by(*filter(None, [report])):
            result = self._call_until_it_works(values)
            emit("task_done", key=self.key)
        return result

    def _call_until_it_works(self, values: Any) -> Any:
        for pause in RETRY_PAUSES:
            try:
                return super().__call__(values)
            except Exception as error:
                if not _may_pass(error):
                    raise
                # The message is left out, since it may quote a URL with credentials.
                emit("retry", error=type(error).__name__)
            time.sleep(pause)
        return super().__call__(values)


def _may_pass(error: Exception) -> bool:
    if isinstance(error, OSError):
        return not isinstance(error, _LASTING) and error.errno not in _NO_ROOM
    return is_network_error(error)


def is_network_error(error: Exception) -> bool:
    return type(error).__module__.partition(".")[0] in _NETWORK_LIBRARIES


def flat_graph(collections: Sequence[Any], fuse: bool = True) -> Graph:
    """Optimise the collections together, so that they share their reads whatever their types."""
    keys = list(flatten([collection.__dask_keys__() for collection in collections]))
    merged = HighLevelGraph.merge(*(collection.__dask_graph__() for collection in collections))
    if not fuse:
        return convert_legacy_graph(dict(merged.cull(keys)))
    graph = convert_legacy_graph(dict(da.optimize(merged, keys)))
    # Dask names a fused chain after all its members, and points to it from the old key. Undoing
    # that keeps names readable and saves a scheduler round trip for every block.
    for key, task in list(graph.items()):
        if isinstance(task, Alias) and _is_chain_to(key, graph.get(task.target)):
            graph[key] = graph.pop(task.target).substitute({}, key=key)
    _fuse_sources(graph, keys)
    return graph


def _fuse_sources(graph: Graph, wanted: list[Key]) -> None:
    """Dask leaves a block apart from its only reader if that also takes a constant.

    The scheduler could then send the rows to another worker.
    """
    readers = Counter(chain(wanted, *(task.dependencies for task in graph.values())))
    for key in [key for key in graph if is_ours(key)]:
        for block in graph[key].dependencies:
            is_source = is_own_block(block, key) and not is_ours(block)
            if is_source and readers[block] == 1 and isinstance(graph.get(block), Task):
                graph[key] = Task.fuse(graph.pop(block), graph[key], key=key)


def is_ours(key: Any) -> bool:
    return isinstance(key, tuple) and str(key[0]).startswith("rpdask-")


def is_own_block(block: Any, key: Any) -> bool:
    """A block in the position of the task `key`, unlike a constant that all tasks share."""
    return isinstance(block, tuple) and block[1:2] == key[1:2]


def _is_chain_to(key: Key, task: Any) -> bool:
    return isinstance(task, Task) and task.has_subgraph() and task.args[1] == key


def guarded(graph: Graph, report: Listener | None) -> Graph:
    """`report` gets the events that tasks emit, wherever they run."""
    orders = Orders(rpdask.__version__, report)
    return {
        key: _guard(task, orders) if type(task) is Task else task for key, task in graph.items()
    }


def _guard(task: Task, orders: Orders) -> GuardedTask:
    copy = GuardedTask(
        task.key, task.func, *task.args, _data_producer=task.data_producer, **task.kwargs
    )
    copy.orders = orders
    return copy


class _CompileNotice(numba_events.Listener):
    """numba tells its listeners of a kernel that it compiles, but not of one from its cache."""

    def on_start(self, event: Any) -> None:
        function = event.data["dispatcher"].py_func
        if function.__module__.startswith("rpdask."):
            emit("compiling", kernel=function.__name__)

    def on_end(self, event: Any) -> None:
        pass


numba_events.register("numba:compile", _CompileNotice())
