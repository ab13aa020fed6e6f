"""The memory that a step needs, and refusing one that cannot fit."""

import dask.array as da
from dask.utils import format_bytes
from distributed import Client

from rpdask.clustering.memory import worker_bytes
from rpdask.io.arrays import is_sparse
from rpdask.io.chunking import block_rows
from rpdask.jobs.steps import Fitting, Step

# An idle worker that has imported NumPy, Dask, Zarr and numba.
_PROCESS_BYTES = 250 * 2**20
# A block as stored, as decoded, and as worked on.
_COPIES_OF_A_BLOCK = 3


def needed_bytes(step: Step, rows: da.Array, threads: int) -> int:
    """The peak of one worker with this many threads."""
    if isinstance(step, Fitting):
        return worker_bytes(rows, step.settings(), threads)
    height, width = rows.chunksize
    height = min(height, block_rows(width)) if is_sparse(rows._meta) else height
    block = height * width * max(4, rows.dtype.itemsize)
    return _PROCESS_BYTES + min(threads, rows.npartitions) * _COPIES_OF_A_BLOCK * block


def require_memory(step: Step, rows: da.Array, client: Client) -> None:
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    for limit, threads in sorted({(w["memory_limit"] or 0, w["nthreads"]) for w in workers}):
        needed = needed_bytes(step, rows, threads)
        if 0 < limit < needed:
            remedies = ["raise memory_limit"]
            if (alone := needed_bytes(step, rows, 1)) <= limit:
                remedies.append(f"lower threads (one needs {format_bytes(alone)})")
            elif isinstance(step, Fitting):
                remedies.append("lower k")
            raise MemoryError(
                f"{step.name} needs {format_bytes(needed)} in each worker, which may use "
                f"{format_bytes(limit)}: {' or '.join(remedies)}"
            )
