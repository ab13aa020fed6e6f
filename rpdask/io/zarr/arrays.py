"""One Zarr array as a part, and the checks that keep a half-written one from passing as data."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import lt
from typing import Any

import numpy as np
import zarr

# A store's methods are coroutines, bound to the event loop that only these reach.
from zarr.core.sync import collect_aiterator, sync
from zarr.storage import LocalStore

from rpdask.io.arrays import missing
from rpdask.io.chunking import chunk_counts, is_tiled
from rpdask.io.parts import Part
from rpdask.io.zarr.chunks import direct_reader

_CHUNK_KEY = re.compile(r"(?:c[./])?([0-9]+(?:[./][0-9]+)*)")
# Without a listing, so many chunks are asked for before their rows count as absent.
_MOST_REQUESTS_A_RUN = 64


def zarr_part(array: zarr.Array, name: str, feature_axis: int | None, fill_missing: bool) -> Part:
    part = Part(name, array.shape, array.dtype, array.__getitem__, chunk=array.chunks)
    if not array.size or not array.ndim:
        return part
    if not fill_missing:
        refuse_absent_rows(array, name, feature_axis)
        if array.shards and array.ndim > 1:
            return replace(part, read=partial(_read_shards, array, feature_axis))
    if is_tiled(array.shape, feature_axis) or not (direct := direct_reader(array, fill_missing)):
        return part
    return replace(part, read=direct, chunk=array.chunks if direct.codec else None)


def refuse_absent_rows(array: zarr.Array, name: str, feature_axis: int | None) -> None:
    """Refuse an array in which some rows have no stored chunk at all."""
    cell, axis = array.shards or array.chunks, missing.axis_across(array.shape, feature_axis)
    counts = chunk_counts(array.shape, cell)
    if keys := _listed_keys(array):
        matches = filter(None, map(_CHUNK_KEY.fullmatch, keys))
        indices = ([int(n) for n in re.split("[./]", match[1])] for match in matches)
        # A chunk may be left over from a time when the array was wider.
        inside = (
            i for i in indices if len(i) == array.ndim and all(map(lt, i, counts, strict=True))
        )
        is_written: Any = missing.chunks_per_run(inside, axis).__contains__
    else:
        is_written = partial(_is_served, array, axis, 1 if axis is None else counts[axis])
    missing.refuse_absent_rows(name, array.shape, cell, axis, is_written)


def _listed_keys(array: zarr.Array) -> list[str]:
    """The keys below the array. A web server may list none."""
    if type(array.store) is LocalStore:  # Its own listing is slower, and skips linked folders.
        root = str(array.store.root / array.path)
        walk = os.walk(root, followlinks=True)
        keys = (f"{folder[len(root) :]}/{file}" for folder, _, files in walk for file in files)
        return [key.replace(os.sep, "/").lstrip("/") for key in keys]
    prefix = f"{array.path}/" if array.path else ""
    with suppress(FileNotFoundError, NotImplementedError):
        return [k.removeprefix(prefix) for k in collect_aiterator(array.store.list_prefix(prefix))]
    return []


def _is_served(array: zarr.Array, axis: int | None, across: int, run: tuple[int, ...]) -> bool:
    places = range(0, across, -(-across // _MOST_REQUESTS_A_RUN))
    indices = (tuple(j if i == axis else n for i, n in enumerate(run)) for j in places)
    paths = (array.store_path / array.metadata.encode_chunk_key(index) for index in indices)
    return any(sync(path.exists()) for path in paths)


def _read_shards(array: zarr.Array, feature_axis: int | None, where: Any) -> np.ndarray:
    """Read whole chunks, and refuse rows whose chunks are all absent from a shard that exists."""
    block, fill = np.asarray(array[where]), array.fill_value
    starts = [axis.start for axis in where] if isinstance(where, tuple) else [where.start, 0]
    axis = missing.axis_across(array.shape, feature_axis)
    corners = block[tuple(slice(None, None, step) for step in array.chunks)]
    blank = np.isnan(corners) if fill != fill else corners == fill
    for inner in np.argwhere(blank if axis is None else blank.all(axis, keepdims=True)):
        # Only absent values change with the fill value.
        other: Any = replace(array.metadata, fill_value=array.dtype.type(fill != 1))
        probe = zarr.Array(zarr.AsyncArray(other, array.store_path))
        corner = (starts + inner * array.chunks).tolist()
        row = tuple(slice(None) if i == axis else start for i, start in enumerate(corner))
        if all(np.all(probe[each] == other.fill_value) for each in (tuple(corner), row)):
            index = np.floor_divide(corner, array.chunks)
            rows = missing.rows_of_chunk(index, array.shape, array.chunks, axis)
            raise ValueError(f"no chunks are stored for rows {rows}; {missing.HINT}")
    return block
