"""What a model's hash says of each row: its buckets, and how dense the rows are around it."""

from typing import Any

import dask.array as da
import numpy as np

from rpdask.clustering.columns.scale import divided
from rpdask.clustering.model import Model
from rpdask.clustering.passes.validity import refuse_invalid
from rpdask.graphs.blocks import map_rows, pick, shared
from rpdask.hashing.buckets import Hasher
from rpdask.hashing.counts import densities
from rpdask.nearest.scaling import Scaler
from rpdask.nearest.tiles import tiles


def bucket_codes(rows: da.Array, model: Model) -> da.Array:
    """Each row's bucket under each projection. An invalid row gets that of the origin."""
    hashing = shared(_hash_of(model), "rpdask-hasher")
    results = map_rows("rpdask-hash", _codes, divided(rows, model.hash_divisors), hashing)
    return pick("rpdask-codes", results, 0, np.uint64, len(model.hash_matrices))


def density(rows: da.Array, model: Model) -> da.Array:
    """The weight of the fit's rows that share a bucket with each row, as a mean over the
    projections. An invalid row is refused, or gets NaN."""
    hashing = _hash_of(model)
    if not len(model.hash_counts):
        raise ValueError("a model of version 0.2.0 holds no counts, so fit it again for densities")
    constants = shared((*hashing, model.hash_counts, model.settings), "rpdask-hasher")
    rows = divided(rows, model.hash_divisors)
    results = map_rows("rpdask-hash", _densities, rows, constants, model.hash_unit)
    return pick("rpdask-density", results, 0, np.float64)


def _hash_of(model: Model) -> tuple[Scaler, Hasher]:
    if not model.hash_slots:
        raise ValueError("a model made from summaries or a stream has no buckets")
    settings, arrays = model.settings, (model.hash_basis, model.hash_matrices, model.hash_offsets)
    scaler = Scaler(model.hash_origin, model.hash_scale, settings.metric == "cosine")
    return scaler, Hasher(settings.lattice, *arrays, model.hash_slots)


def _codes(start: int, block: Any, hashing: tuple[Scaler, Hasher]) -> tuple[np.ndarray]:
    scaler, hasher = hashing
    codes = [hasher.codes(tile) for _, tile in tiles(block, scaler)]
    return (np.concatenate(codes).astype(np.uint64),)


def _densities(start: int, block: Any, hashing: Any, unit: float) -> tuple[np.ndarray]:
    (scaler, hasher, counts, settings), found = hashing, np.empty(block.shape[0])
    for part, tile in tiles(block, scaler):
        found[part] = np.where(np.isnan(tile.norms), np.nan, densities(counts, hasher.codes(tile)))
    refuse_invalid(start + np.flatnonzero(np.isnan(found)), settings)
    return (found * unit,)
