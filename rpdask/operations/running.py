"""What every operation checks: the memory that it needs in each worker, and its input."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
from dask.utils import format_bytes

from rpdask.clustering.memory import PROCESS_BYTES, worker_bytes
from rpdask.clustering.settings import Settings
from rpdask.graphs.executor import active_client, in_process, process_threads
from rpdask.graphs.run import compute, workers
from rpdask.io import Dataset
from rpdask.io.arrays.in_memory import is_sparse
from rpdask.io.chunking import block_rows
from rpdask.io.fingerprints import guarded, require_unchanged

# In a message. A table of genes has tens of thousands.
_MOST_NAMES = 50
# A block as stored, as decoded, and as worked on.
_COPIES_OF_A_BLOCK = 3
# A model as it was sent and as it is prepared; a task's result as it is made and as it is stored.
_COPIES_OF_A_RESULT = 2
# Any machine has this much, and asking for its limit would import distributed.
_SURELY_FITS = 2**30


@dataclass(frozen=True)
class Needs:
    """What a job holds in a worker, besides the blocks that it reads."""

    # The fit that comes first, if there is one.
    fit: Settings | None = None
    # The bytes of a model or a dictionary.
    held: int = 0
    # The bytes that a task returns for each row.
    per_row: int = 0
    # Further blocks' worth of rows that a task holds.
    blocks: int = 0

    def peak(self, rows: da.Array, threads: int) -> int:
        """The bytes of one worker with this many threads."""
        height, width = map(int, rows.chunksize)
        dense_height = min(height, block_rows(width)) if is_sparse(rows) else height
        blocks = _COPIES_OF_A_BLOCK + min(self.blocks, 2 * rows.npartitions)
        task = blocks * dense_height * width * max(4, rows.dtype.itemsize)
        task += _COPIES_OF_A_RESULT * height * self.per_row
        reading = min(threads, rows.npartitions) * task + _COPIES_OF_A_RESULT * self.held
        fitting = worker_bytes(rows, self.fit, threads) if self.fit else 0
        return max(PROCESS_BYTES + reading, fitting)

    def require(self, job: str, rows: da.Array) -> None:
        if not active_client() and self.peak(rows, process_threads()) <= _SURELY_FITS:
            return
        for limit, threads, is_limited in sorted(set(workers())):
            if is_limited and limit < (needed := self.peak(rows, threads)):
                more = "raise memory_limit" if active_client() else "use more memory"
                raise MemoryError(
                    f"{job} needs {format_bytes(needed)} in each worker, which may use "
                    f"{format_bytes(limit)}: {' or '.join([more, *self._remedies(rows, limit)])}"
                )

    def _remedies(self, rows: da.Array, limit: int) -> list[str]:
        """The first change that would be enough."""
        changes = {"lower threads": self, "leave out partition": replace(self, blocks=0)}
        if self.fit:
            fewer = replace(self, fit=replace(self.fit, n_clusters=1), held=0)
            changes |= {"lower k": fewer, "lower n_projections": Needs(Settings(1))}
        enough = [change for change, needs in changes.items() if needs.peak(rows, 1) <= limit]
        if rows.chunksize[0] > block_rows(int(rows.shape[1])):
            enough.append("store the input in smaller chunks")
        return enough[:1]


@contextmanager
def running(job: str, data: Dataset, needs: Needs) -> Iterator[None]:
    """Work where the data is. Refuse a job that cannot fit, and one whose files have changed."""
    with in_process(data.in_memory):
        if client := active_client():  # Without a worker, there is no limit to hold the job to.
            from rpdask.graphs.cluster import check_installs

            check_installs(client)
        needs.require(job, data.rows)
        yield
    require_unchanged(data.rows, data.weights)


def settled(job: str, lazy: Any, data: Dataset, needs: Needs) -> Any:
    """Values for the rows of `data`: computed if they are in memory, and lazy otherwise."""
    with in_process(data.in_memory):
        needs.require(job, data.rows)
        return compute(job, lazy, rows=len(data.rows))[0] if data.in_memory else guarded(lazy)


def require_columns(
    data: Dataset, count: int, names: list[str] | None, owner: str = "the model"
) -> None:
    shown = ",".join((names or [])[:_MOST_NAMES]) + ",..." * (len(names or []) > _MOST_NAMES)
    # scikit-learn's estimator checks look for this wording.
    if (found := data.rows.shape[1]) != count:
        hint = f": set columns to {shown}" if names and data.columns else ""
        raise ValueError(
            f"{data.name} has {found} features, but {owner} is expecting {count} features as "
            f"input{hint}"
        )
    if names and data.columns and data.columns != names:
        raise ValueError(
            f"{data.name} has other columns than {owner}, or another order: set columns to {shown}"
        )
