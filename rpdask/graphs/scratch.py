"""Results that wait on their worker's disk, of which a task reads only what it touches."""

import mmap
import pickle
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

import dask

from rpdask.kernels.memory import CACHE_LINE, padded


class OnDisk:
    """Any value made of arrays. Its file goes when it does, or with its worker's folder."""

    def __init__(self, value: Any) -> None:
        buffers: list[pickle.PickleBuffer] = []
        self._skeleton = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        # It has a name, since there may be more of these than a process can keep open.
        handle, self._path = tempfile.mkstemp(prefix="rpdask-", dir=_folder())
        weakref.finalize(self, Path(self._path).unlink, missing_ok=True)
        self._spans = []
        with open(handle, "wb") as file:
            for buffer in buffers:
                start = file.seek(padded(file.tell(), CACHE_LINE))
                self._spans.append(slice(start, start + file.write(buffer.raw())))
            file.write(b"\0")  # An empty file cannot be mapped.

    def load(self) -> Any:
        """The value, whose arrays hold memory only while they are in use."""
        with open(self._path, "rb") as file:
            pages = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        return pickle.loads(self._skeleton, buffers=[pages[span] for span in self._spans])

    def __reduce__(self) -> tuple[Any, ...]:
        return OnDisk, (self.load(),)


def _folder() -> str | None:
    from distributed import get_worker

    with suppress(ValueError):  # This is no worker.
        return get_worker().local_directory
    return dask.config.get("temporary-directory", None)


def loaded(value: Any) -> Any:
    return value.load() if isinstance(value, OnDisk) else value
