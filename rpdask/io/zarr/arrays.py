"""One Zarr array as a part, and the checks that keep a half-written one from passing as data."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import zarr
from zarr.core.sync import collect_aiterator, sync
from zarr.storage import LocalStore

from rpdask.io.options import ReadOptions
from rpdask.io.parts import Part
from rpdask.io.zarr.chunks import direct_reader

_HINT = "a half-written array looks like this; to read them as the fill value, set fill_missing"


def zarr_part(array: zarr.Array, name: str, options: ReadOptions) -> Part:
    if not array.size or not array.ndim:
        return Part(name, array.shape, array.dtype, array.__getitem__)
    read: Callable[[Any], Any] = array.__getitem__
    axis = options.feature_dim if isinstance(options.feature_dim, int) else -1
    by_rows = array.ndim == 2 and axis % 2 == 1
    if not options.fill_missing:
        refuse_absent_rows(array, name, axis)
        if array.shards and by_rows:
            read = partial(_read_shards, array)
    direct = direct_reader(array, fill_rows=options.fill_missing or not by_rows)
    chunk = None if direct and direct.codec is None else array.chunks
    return Part(name, array.shape, array.dtype, direct or read, chunk=chunk)


def refuse_absent_rows(array: zarr.Array, name: str, feature_axis: int | None) -> None:
    """Refuse an array in which some rows have no stored chunk at all."""
    cell = array.shards or array.chunks
    indices: list[Any] = [range(-(-n // c)) for n, c in zip(array.shape, cell, strict=True)]
    axis = array.ndim
    across: list[tuple[int, ...]] = [()]
    if feature_axis is not None and array.ndim > 1:
        axis = feature_axis % array.ndim
        across = [(j,) for j in indices.pop(axis)]
    stored, key = _stored(array), array.metadata.encode_chunk_key
    absent = [
        band
        for band in product(*indices)
        if not any(stored(key((*band[:axis], *j, *band[axis:]))) for j in across)
    ]
    if not absent:
        return
    lengths = [(c, n) for i, (c, n) in enumerate(zip(cell, array.shape, strict=True)) if i != axis]
    first = " x ".join(
        f"{i * c} to {min(n, (i + 1) * c) - 1}"
        for i, (c, n) in zip(absent[0], lengths, strict=True)
    )
    more = f" and {len(absent) - 1} more such runs" if len(absent) > 1 else ""
    raise ValueError(f"{name}: no chunks are stored for rows {first}{more}; {_HINT}")


def _stored(array: zarr.Array) -> Callable[[str], bool]:
    prefix = f"{array.path}/" if array.path else ""
    if type(array.store) is LocalStore:
        folder = f"{array.store.root}/{prefix}"
        return lambda key: os.access(folder + key, os.F_OK)
    # A web server may offer no listing.
    with suppress(FileNotFoundError, NotImplementedError):
        if keys := set(collect_aiterator(array.store.list_prefix(prefix))):
            return lambda key: prefix + key in keys
    return lambda key: sync(array.store.exists(prefix + key))


def _read_shards(array: zarr.Array, rows: slice) -> np.ndarray:
    """Read rows, and refuse those whose chunks are absent from a shard that exists."""
    block = np.asarray(array[rows])
    height, fill = array.chunks[0], array.fill_value
    heads = block[::height]
    blank = np.isnan(heads) if fill != fill else heads == fill
    for band in np.flatnonzero(blank.all(axis=1)):
        # Only absent values change with the fill value.
        other: Any = replace(array.metadata, fill_value=array.dtype.type(fill != 1))
        probe = zarr.Array(zarr.AsyncArray(other, array.store_path))
        start = rows.start + int(band) * height
        if np.all(probe[start] == other.fill_value):
            last = min(start + height, array.shape[0]) - 1
            raise ValueError(f"no chunks are stored for rows {start} to {last}; {_HINT}")
    return block
