"""What a model's hash says of each row."""

from typing import Any

import dask.array as da
import numpy as np

from rpdask.clustering.model import Model
from rpdask.clustering.passes.validity import require_width
from rpdask.graphs.blocks import map_rows, pick, shared
from rpdask.hashing.buckets import Hasher
from rpdask.nearest.scaling import Scaler
from rpdask.nearest.tiles import tiles


def bucket_codes(rows: da.Array, model: Model) -> da.Array:
    """Each row's bucket under each projection. An invalid row gets that of the origin."""
    require_width(int(rows.shape[1]), model.centers.shape[1])
    if not model.hash_slots:
        raise ValueError("a model made from summaries or a stream has no buckets")
    scaler = Scaler(model.hash_origin, model.hash_scale, model.settings.metric == "cosine")
    hasher = Hasher(
        model.settings.lattice, model.hash_matrices, model.hash_offsets, model.hash_slots
    )
    results = map_rows("rpdask-hash", _codes, rows, shared((scaler, hasher), "rpdask-hasher"))
    return pick("rpdask-codes", results, 0, np.uint64, len(hasher.matrices))


def _codes(start: int, block: Any, hashing: tuple[Scaler, Hasher]) -> tuple[np.ndarray]:
    scaler, hasher = hashing
    return (
        np.concatenate(
            [hasher.codes(tile) for _, tile in tiles(block, scaler)],
            dtype=np.uint64,
            casting="unsafe",
        ),
    )
