"""The memory that a step needs, and refusing one that cannot fit."""

import dask.array as da
from dask.utils import format_bytes

from rpdask.clustering.memory import PROCESS_BYTES, worker_bytes
from rpdask.clustering.settings import Settings
from rpdask.graphs.executor import active_client
from rpdask.io.arrays.in_memory import is_sparse
from rpdask.io.chunking import block_rows
from rpdask.jobs.steps.base import Step
from rpdask.jobs.steps.clustering import Fitting

# A block as stored, as decoded, and as worked on.
_COPIES_OF_A_BLOCK = 3


def needed_bytes(step: Step, rows: da.Array, threads: int) -> int:
    """The peak of one worker with this many threads."""
    if isinstance(step, Fitting):
        return worker_bytes(rows, step.settings(), threads)
    height, width = map(int, rows.chunksize)
    height = min(height, block_rows(width)) if is_sparse(rows._meta) else height
    block = height * width * max(4, rows.dtype.itemsize)
    return PROCESS_BYTES + min(threads, rows.npartitions) * _COPIES_OF_A_BLOCK * block


def require_memory(step: Step, rows: da.Array, held: int = 0) -> None:
    """`held` is the bytes of a model or dictionary, which a worker has as sent and as prepared."""
    client = active_client()
    workers = client.scheduler_info(n_workers=-1)["workers"].values() if client else ()
    for limit, threads in sorted({(w["memory_limit"] or 0, w["nthreads"]) for w in workers}):
        needed = needed_bytes(step, rows, threads) + 2 * held
        if 0 < limit < needed:
            remedies = ["raise memory_limit", *_other_remedies(step, rows, limit - 2 * held)]
            raise MemoryError(
                f"{step.name} needs {format_bytes(needed)} in each worker, which may use "
                f"{format_bytes(limit)}: {' or '.join(remedies)}"
            )


def _other_remedies(step: Step, rows: da.Array, limit: int) -> list[str]:
    if needed_bytes(step, rows, 1) <= limit:
        return ["lower threads"]
    if isinstance(step, Fitting) and worker_bytes(rows, Settings(1), 1) <= limit:
        return ["lower k"]
    return (
        ["store the input in smaller chunks"]
        if rows.chunksize[0] > block_rows(int(rows.shape[1]))
        else []
    )
