"""What a fit keeps in a worker's memory."""

import dask.array as da
import numpy as np

from rpdask.clustering.settings import Settings
from rpdask.clustering.sizes import SMALL_VALUES, Sizes
from rpdask.graphs.blocks import FAN_IN
from rpdask.graphs.executor import (
    is_in_process,
)
from rpdask.graphs.run import cluster_memory, persist

# An idle worker that has imported NumPy, Dask, Zarr and numba.
PROCESS_BYTES = 300 * 2**20
_CACHE = 2**30


def cached(rows: da.Array) -> da.Array:
    """The same rows, read once and kept on the workers if they are small enough."""
    if is_in_process():
        return rows
    # Without its values a sparse array's size is unknown, so it is taken to be dense.
    if rows.size > SMALL_VALUES and rows.nbytes > min(_CACHE, cluster_memory() // 8):
        return rows
    return persist("read", rows, rows=rows.shape[0])[0]


def worker_bytes(rows: da.Array, settings: Settings, threads: int) -> int:
    """The peak of a worker that runs `threads` tasks at a time. It does not grow with n.

    Rows that `cached` keeps come on top, but Dask spills those when memory is short.
    """
    sizes = Sizes.of(rows.shape, [settings])
    n, d = sizes.n, sizes.d
    height = max(rows.chunks[0])
    values = height * d if isinstance(rows._meta, np.ndarray) else min(height * d, 2**23)
    block = 2 * values * rows.dtype.itemsize + 12 * height
    sample = min(n, 5 * sizes.sample // 4) * (4 * sizes.width + 64)
    sums = 8 * min(sizes.k, n) * d
    in_flight = min(rows.numblocks[0], FAN_IN + 2 * threads)
    pilot = 6 * 4 * len(sizes.pilot_rows) * d
    return PROCESS_BYTES + threads * block + max(pilot, 3 * sample, (in_flight + 4) * sums)
