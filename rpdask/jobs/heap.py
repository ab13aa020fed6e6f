"""Preloaded into local worker processes: freed memory goes back to the system once it is short.

glibc keeps it for reuse, which is quick. But Dask would then spill results and gain nothing.
"""

import ctypes
import platform

import psutil
from distributed import Worker
from tornado.ioloop import PeriodicCallback

# Just under the share of its limit at which a worker begins to spill.
_SHORT = 0.55
_MILLISECONDS_BETWEEN_LOOKS = 250


def dask_setup(worker: Worker) -> None:
    limit, process = worker.memory_manager.memory_limit, psutil.Process()
    if not limit or platform.libc_ver()[0] != "glibc":
        return
    trim = ctypes.CDLL(None).malloc_trim

    def trim_if_short() -> None:
        if process.memory_info().rss > _SHORT * limit:
            trim(0)

    PeriodicCallback(trim_if_short, _MILLISECONDS_BETWEEN_LOOKS).start()
