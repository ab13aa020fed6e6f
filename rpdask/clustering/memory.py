"""What a fit keeps in a worker's memory."""

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array

from rpdask.clustering.settings import Settings
from rpdask.clustering.sizes import MOST_CELL_TASKS, SMALL_VALUES, Sizes
from rpdask.graphs.blocks import FAN_IN
from rpdask.graphs.executor import is_in_process
from rpdask.graphs.run import cluster_memory, persist
from rpdask.hashing.buckets import DIRECTIONS
from rpdask.kernels.lattices import DIMENSIONS

# An idle worker that has imported NumPy, Dask, Zarr and numba.
PROCESS_BYTES = 300 * 2**20
# Rows are kept up to so many bytes, and in one of so many parts of the workers' memory.
_CACHE, _CACHE_PART = 2**30, 8
# The non-zeros of a sparse block and of a row are unknown before a read, and taken to be these.
_SPARSE_BLOCK, _SPARSE_ROW = 2**23, 100


def cached(rows: da.Array) -> da.Array:
    """The same rows, read once and kept on the workers if they are small enough."""
    if is_in_process():
        return rows
    # Without its values a sparse array's size is unknown, so it is taken to be dense.
    if rows.size > SMALL_VALUES and rows.nbytes > min(_CACHE, cluster_memory() // _CACHE_PART):
        return rows
    return persist("read", rows, rows=rows.shape[0])[0]


def worker_bytes(rows: da.Array, settings: Settings, threads: int) -> int:
    """The peak of a worker that runs `threads` tasks at a time. It does not grow with n.

    Rows that `cached` keeps come on top, but Dask spills those when memory is short.
    """
    sizes = Sizes.of(rows, [settings])
    n, d, k = sizes.n, sizes.d, min(sizes.k, sizes.n)
    height = max(rows.chunks[0])
    is_dense = isinstance(meta_from_array(rows), np.ndarray)
    values = height * d if is_dense else min(height * d, _SPARSE_BLOCK)
    table = 8 * sizes.projections * sizes.slots
    block = 2 * values * rows.dtype.itemsize + 12 * height + table
    block += bool(settings.scale) * values * max(4, rows.dtype.itemsize)
    in_flight = min(rows.numblocks[0], FAN_IN + 2 * threads) + 4
    # Besides its point, a sampled row has its weight, odds and place, and a code a projection.
    extras = 96 + 4 * sizes.projections
    # The priorities overlap, so their union is about a quarter larger than the first.
    sample = min(n, sizes.sample[0] * 5 // 4 + sizes.sample[2]) * (4 * sizes.width + extras)
    hasher = 4 * DIMENSIONS[settings.lattice] * sizes.projections * DIRECTIONS + 2 * table
    if sizes.sparse:
        largest = max(3 * sample + 3 * 8 * _SPARSE_BLOCK, 3 * 8 * k * min(d, n * _SPARSE_ROW))
    elif sizes.cells > 1:
        # The sample lies on all the workers, which spill it. Each holds the centres in three forms.
        # A run's blocks wait for their sums to be added up, and the means are made of all the sums.
        sums = 8 * max((FAN_IN + threads) * min(k * d, values), 3 * k * d)
        searched = 3 * threads * sample // min(sizes.cells, MOST_CELL_TASKS)
        largest = 3 * 4 * k * d + max(sums, searched)
    else:
        whole = min(n, sizes.whole_sample[0] * 5 // 4) * (4 * d + extras)
        pilot = 6 * 4 * len(sizes.pilot_rows) * d
        largest = max(pilot, 3 * sample, 2 * whole, in_flight * max(8 * k * d, table))
    return PROCESS_BYTES + threads * block + hasher + largest
