"""Room on disk for rows that come only once and may not fit in this process's memory."""

import shutil
import tempfile
import weakref
from typing import Any
from uuid import uuid4

import dask
import numpy as np
import pyarrow as pa

# So much stays in memory.
HELD_BYTES = 2**28


class Spill:
    """A folder that is removed once nothing in this process can read it. A copy removes nothing."""

    def __init__(self) -> None:
        self.path = tempfile.mkdtemp(prefix="rpdask-", dir=dask.config.get("temporary-directory"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

    def write(self, table: pa.Table) -> str:
        _write(path := f"{self.path}/{uuid4().hex}", table)
        return path

    def read(self, path: str) -> pa.Table:
        return pa.ipc.open_stream(pa.memory_map(path)).read_all()


def in_large_pages(table: pa.Table) -> pa.Table:
    """A copy in NumPy's memory. A query can then reuse its own, whose small pages cost far more."""
    _write(counter := pa.MockOutputStream(), table)
    buffer = pa.py_buffer(np.empty(counter.size(), np.uint8))
    _write(pa.FixedSizeBufferWriter(buffer), table)
    return pa.ipc.open_stream(buffer).read_all()


def _write(sink: Any, table: pa.Table) -> None:
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write_table(table)
