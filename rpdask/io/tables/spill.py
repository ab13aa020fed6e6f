"""Room on disk for rows that come only once and may not fit in this process's memory."""

import shutil
import tempfile
import weakref
from uuid import uuid4

import dask
import pyarrow as pa

# So much stays in memory.
HELD_BYTES = 2**28


class Spill:
    """A folder that is removed once nothing in this process can read it. A copy removes nothing."""

    def __init__(self) -> None:
        self.path = tempfile.mkdtemp(prefix="rpdask-", dir=dask.config.get("temporary-directory"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

    def write(self, table: pa.Table) -> str:
        with pa.ipc.new_stream(path := f"{self.path}/{uuid4().hex}", table.schema) as file:
            file.write_table(table)
        return path

    def read(self, path: str) -> pa.Table:
        return pa.ipc.open_stream(pa.memory_map(path)).read_all()
