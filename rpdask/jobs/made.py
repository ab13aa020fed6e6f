"""Made data with known centres: Gaussian clusters, sorted by cluster, lazy at any size."""

from functools import lru_cache, partial
from uuid import uuid4

import dask.array as da
import numpy as np

from rpdask.graphs.internals import ArraySliceDep
from rpdask.io.chunking import BLOCK_VALUES, require_within_limits
from rpdask.jobs.mixture import Mixture

# Noise is drawn in tiles of this many values, each from its own seed, so that a row's values
# depend on neither the chunks nor the workers.
_TILE_VALUES = 2**16


@lru_cache(maxsize=1)
def true_centers(mixture: Mixture) -> np.ndarray:
    random = np.random.default_rng([mixture.seed, 0])
    centers = random.uniform(-1, 1, (mixture.k, mixture.columns)).astype(np.float32)
    centers.flags.writeable = False
    return centers


def true_sizes(mixture: Mixture) -> np.ndarray:
    """Rows in each cluster: one, and its share of the rest."""
    shares = np.cumsum(np.arange(1.0, mixture.k + 1) ** -mixture.skew)
    ends = np.rint(shares / shares[-1] * (mixture.rows - mixture.k)).astype(np.int64)
    return np.diff(ends, prepend=0) + 1


def made_rows(mixture: Mixture, block_rows: int | None = None) -> da.Array:
    require_within_limits("the made data", (mixture.rows, mixture.columns))
    block_rows = block_rows or max(1, BLOCK_VALUES // mixture.columns)
    chunks = da.core.normalize_chunks((block_rows, -1), (mixture.rows, mixture.columns))
    name = f"rpdask-generate-{uuid4().hex}"
    make, meta = partial(_make_block, mixture), np.empty((0, 0), np.float32)
    return da.blockwise(
        make, "ij", ArraySliceDep(chunks), "ij", name=name, meta=meta, align_arrays=False
    )


def _make_block(mixture: Mixture, where: tuple[slice, slice]) -> np.ndarray:
    start, stop = where[0].start, where[0].stop
    block = np.empty((stop - start, mixture.columns), np.float32)
    centers, ends = true_centers(mixture), np.cumsum(true_sizes(mixture))
    tile_rows = max(1, _TILE_VALUES // mixture.columns)
    for tile in range(start // tile_rows, -(-stop // tile_rows)):
        top = tile * tile_rows
        first, last = max(start, top), min(stop, top + tile_rows)
        random = np.random.default_rng([mixture.seed, 1, tile])
        noise = random.standard_normal((last - top, mixture.columns), np.float32)[first - top :]
        noise *= mixture.sd
        labels = np.searchsorted(ends, np.arange(first, last), side="right")
        np.add(noise, centers[labels], out=block[first - start : last - start])
    return block
