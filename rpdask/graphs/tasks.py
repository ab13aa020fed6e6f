"""Tasks that retry reads, limit BLAS and report back."""

import errno
import socket
import time
from typing import Any

from dask.task_spec import Task
from numba.core import event as numba_events

import rpdask
from rpdask.graphs.blas import one_blas_thread
from rpdask.graphs.events import Listener, emit, heard_by
from rpdask.graphs.internals import Graph, recast

# Seconds before each new attempt: a passing fault gets 3 s, and a lasting one ends promptly.
RETRY_PAUSES = (0.1, 0.5, 2.4)
_LASTING = (
    FileExistsError,
    FileNotFoundError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
)
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
# fsspec lets these libraries' connection errors through, and they are no OSError.
_NETWORK_LIBRARIES = ("aiohttp", "aiobotocore", "botocore")


class GuardedTask(Task):
    __slots__ = ("report", "version")
    report: Listener | None
    # The client's.
    version: str

    def __call__(self, values: Any = ()) -> Any:
        if self.version != rpdask.__version__:  # A worker that joined after the check.
            raise RuntimeError(
                f"a worker on {socket.gethostname()} has rpdask {rpdask.__version__}: "
                f"install rpdask {self.version} there"
            )
        with one_blas_thread, heard_by(*filter(None, [self.report])):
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
        return not isinstance(error, _LASTING) and error.errno not in NO_ROOM
    return is_network_error(error)


def is_network_error(error: Exception) -> bool:
    return type(error).__module__.partition(".")[0] in _NETWORK_LIBRARIES


def guarded(graph: Graph, report: Listener | None) -> Graph:
    """`report` gets the events that tasks emit, wherever they run."""
    copies = {key: recast(task, GuardedTask) for key, task in graph.items() if type(task) is Task}
    for copy in copies.values():
        copy.report, copy.version = report, rpdask.__version__
    return graph | copies


class _CompileNotice(numba_events.Listener):
    """numba tells its listeners of a kernel that it compiles, but not of one from its cache."""

    def on_start(self, event: Any) -> None:
        function = event.data["dispatcher"].py_func
        if function.__module__.startswith("rpdask."):
            emit("compiling", kernel=function.__name__)

    def on_end(self, event: Any) -> None:
        pass


numba_events.register("numba:compile", _CompileNotice())
