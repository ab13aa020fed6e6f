"""Zarr groups of ours: writing their arrays, sealing them, and opening them again."""

import os
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from math import prod
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
import zarr

from rpdask.graphs.internals import ArraySliceDep
from rpdask.io.chunking import block_rows, even_runs, with_row_chunks
from rpdask.io.dataset import Dataset, slabs
from rpdask.io.location import Location, printable
from rpdask.io.parts import reading
from rpdask.results.marks import FORMAT, KEY, new_mark, read_mark
from rpdask.results.staging import location_of, staged

# Rows in a chunk of labels: few files, and little to hold while a chunk fills.
VECTOR_ROWS = 2**19


def staged_group(path: Any, **options: Any) -> AbstractContextManager[Location]:
    """As `staged`, for a Zarr group. End the block with `seal`."""
    target = location_of(path)
    is_other = target.suffix in (".csv", ".parquet", ".mat", ".tif", ".tiff")
    if is_other or not (target.local or target.suffix == ".zarr"):
        raise ValueError(f"{target}: this result is a Zarr group, so end its name with .zarr")
    return staged(path, **options)


def create_array(
    at: Location,
    shape: tuple[int, ...],
    chunks: tuple[int, ...],
    dtype: Any,
    dimensions: Sequence[str] | None = None,
    attributes: dict[str, Any] | None = None,
) -> zarr.Array:
    """An array at its own root, so that no group above it exists before `seal`."""
    dtype = np.dtype(dtype)
    return zarr.create_array(
        at.store(),
        shape=shape,
        chunks=tuple(max(1, length) for length in chunks),
        dtype=str if dtype.kind in "OUT" else dtype.newbyteorder("="),
        dimension_names=dimensions,
        attributes=attributes,
        # An absent chunk must mean damage, never a run of zeros.
        config={"write_empty_chunks": True},
    )


def write_array(at: Location, values: np.ndarray, dimensions: Sequence[str]) -> None:
    """Write an array that is in memory."""
    chunks = values.shape and (min(len(values), block_rows(prod(values.shape[1:]))),)
    array = create_array(at, values.shape, chunks + values.shape[1:], values.dtype, dimensions)
    if values.size:
        array[...] = values


def array_writes(
    at: Location,
    values: da.Array,
    dimensions: Sequence[str],
    chunks: tuple[int, ...] | None = None,
    attributes: dict[str, Any] | None = None,
) -> da.Array:
    """Create an array, and return the tasks that fill it: one a chunk, so each can be retried."""
    chunks = tuple(np.minimum(chunks or in_long_runs(values).chunksize, values.shape).tolist())
    array = create_array(at, values.shape, chunks, values.dtype, dimensions, attributes)
    values = values.rechunk(chunks, method="tasks")
    axes = tuple(range(values.ndim))
    return da.blockwise(
        _write_chunk, axes, values, axes, ArraySliceDep(values.chunks), axes, array, None, at, None,
        name=f"rpdask-write-{uuid4().hex}", meta=np.empty((0,) * values.ndim, bool),
        adjust_chunks=dict.fromkeys(axes, 1), align_arrays=False,
    )  # fmt: skip


def in_long_runs(values: da.Array) -> da.Array:
    """A few values a row, with whole blocks joined up to about VECTOR_ROWS values."""
    block, width = values.chunks[0][0], prod(values.shape[1:])
    length = block * max(1, VECTOR_ROWS // width // block)
    return values.rechunk((length, *values.shape[1:]), method="tasks")


def _write_chunk(block: Any, where: tuple[slice, ...], array: Any, at: Location) -> np.ndarray:
    require_shared(at)
    array[where] = block
    return np.ones((1,) * block.ndim, bool)


def require_shared(folder: Location) -> None:
    """A worker on another disk would make the folder afresh, and its chunks would be lost."""
    if folder.local and not os.path.isdir(folder.path):
        raise FileNotFoundError(
            f"{folder}: a worker cannot see this output; write to a shared file system or a URL"
        )


def seal(group: Location, kind: str, attributes: dict[str, Any], **marked: Any) -> None:
    """Write the group's own metadata, which makes it a result."""
    contents = sorted({"zarr.json", *(child.basename for child in group.children())})
    mark = new_mark(kind, contents=contents, **marked)
    root = zarr.open_group(group.store(), mode="a", use_consolidated=False)
    root.update_attributes({**attributes, KEY: mark})
    # xarray looks for consolidated metadata, and zarr warns that it is an extension.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        zarr.consolidate_metadata(root.store)


def open_result(path: Any, *kinds: str) -> zarr.Group:
    """A stored result of one of the given kinds."""
    location = location_of(path)
    if not location.exists():
        raise FileNotFoundError(f"{location}: no such file or folder")
    mark = read_mark(location)
    if mark.get("kind") not in kinds:
        found = f"holds {mark.get('kind')}" if mark else "is not an rpdask result"
        raise ValueError(f"{location} {found}; expected {' or '.join(kinds)}")
    if mark.get("format") not in range(1, FORMAT + 1):
        raise ValueError(
            f"{location} has format {mark.get('format')}, from rpdask {mark.get('version')}; this "
            f"version reads up to format {FORMAT}, so upgrade rpdask"
        )
    return zarr.open_group(location.store(), mode="r")


def read_array(group: zarr.Group, name: str) -> np.ndarray:
    """A whole array of a result. Absent chunks are refused."""
    shown = f"{printable(group.store_path)}/{name}"
    with reading(shown):
        array: Any = group[name]
        if array.ndim and array.size and array.nchunks_initialized < array.nchunks:
            raise ValueError("chunks are missing, so the result is damaged")
        return np.asarray(array[...])


def row_writes(at: Location, values: da.Array, dataset: Dataset, *more: str) -> da.Array:
    """As `array_writes`, laid out as the source was. `more` names dimensions after the first."""
    if dataset.grid is None:
        return array_writes(at, values, ("row", *more))
    shape = dataset.grid.shape
    chunk = slabs(shape, max(1, VECTOR_ROWS // prod(values.shape[1:])))
    # Cut at the edges of the chunks first, so that the reshape moves nothing.
    sizes = [1]
    for length, step in zip(shape, chunk, strict=True):
        sizes = [size * run for size in sizes for run in even_runs(length, step)]
    shaped = with_row_chunks(values, tuple(sizes)).reshape(*shape, *values.shape[1:])
    dimensions, attrs = (*dataset.grid.dimensions, *more), dataset.grid.attrs
    attrs = dataset.grid.attrs_for(values.dtype) if at.basename == "labels" else attrs
    return array_writes(at, shaped, dimensions, chunk + values.shape[1:], attrs)


def write_coordinates(group: Location, dataset: Dataset) -> None:
    if dataset.grid is not None and dataset.grid.coords:
        import xarray

        coordinates = xarray.Dataset(coords=dataset.grid.coords).drop_encoding().compute()
        ours = {child.basename for child in group.children()}
        coordinates = coordinates.rename_vars({c: f"{c}_" for c in coordinates.coords if c in ours})
        coordinates.to_zarr(group.store(), mode="a", consolidated=False, zarr_format=3)
