"""HDF5 files, AnnData's .h5ad among them."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from math import prod
from typing import IO, Any

import h5py
import numpy as np

from rpdask.io.arrays import FORMATS, missing
from rpdask.io.arrays.dtypes import is_real, widened
from rpdask.io.arrays.groups import needs_labels, read_group, values_of
from rpdask.io.arrays.missing import HINT, Decoder
from rpdask.io.arrays.raw import RawArray
from rpdask.io.chunking import chunk_counts
from rpdask.io.dataset import Dataset
from rpdask.io.location import Location
from rpdask.io.options import ReadOptions
from rpdask.io.parts import Part, reading

with suppress(ImportError):
    import hdf5plugin  # noqa: F401  It teaches h5py Zstandard, Blosc, LZ4 and other filters.

# HDF5 makes many small reads, which a remote file serves from cached blocks of this size.
_REMOTE_BLOCK_BYTES = 2**21

_held: ContextVar[h5py.File | None] = ContextVar("held", default=None)


def read(files: list[Location], options: ReadOptions) -> list[Dataset]:
    datasets = []
    for file in files:
        with reading(file.name), opened(file) as root:
            if needs_labels(root, options, lambda array: array.ndim > 2 and _is_netcdf(array)):
                break
            part_at = partial(_part, file, root, options)
            datasets.append(read_group(root, file.name, part_at, options))
    else:
        return datasets
    return FORMATS["netcdf"].load().read(files, options)


def from_node(node: Any, options: ReadOptions) -> Dataset:
    """A dataset or group that the caller has opened."""
    inside = replace(options, array=f"{node.name}/{options.array or ''}".strip("/") or None)
    file = Location.of(node.file.filename)
    if node.file.driver not in ("sec2", "windows") or node.file.mode != "r":
        # Workers could not open this file, or would not see what is yet to be written.
        def loaded(path: str, feature_axis: int | None) -> tuple[Part, Decoder]:
            part, decoder = _part(file, node.file, options, path, feature_axis)
            values = values_of(node.file[path])
            return Part(part.name, part.shape, part.dtype, values.__getitem__), decoder

        return replace(read_group(node.file, "the HDF5 file", loaded, inside), in_memory=True)
    (dataset,) = read([file], inside)
    return replace(dataset, name=file.name, locations=(file,))


def remote_stream(file: Location) -> IO[bytes]:
    return file.open(cache_type="blockcache", block_size=_REMOTE_BLOCK_BYTES)


@contextmanager
def opened(file: Location, **options: Any) -> Iterator[h5py.File]:
    source = nullcontext(file.path) if file.local else remote_stream(file)
    with source as stream, h5py.File(stream, "r", **options) as root:
        yield root


def _is_netcdf(array: h5py.Dataset) -> bool:
    marks = "_NCProperties" in array.file.attrs, "_Netcdf4Coordinates" in array.attrs
    return "DIMENSION_LIST" in array.attrs and any(marks)


def _part(
    file: Location, root: h5py.File, options: ReadOptions, path: str, feature_axis: int | None
) -> tuple[Part, Decoder]:
    array, name = root[path], f"{file}/{path}"
    if root.driver == "fileobj" and _lies_elsewhere(root, path):
        raise ValueError(f"{name} is stored in other files, which HDF5 cannot follow from a URL")
    if array.dtype.shape:
        raise ValueError(f"{name} has an array in each element; read it with h5py, and pass that")
    layout = array.id.get_create_plist()
    filters = [layout.get_filter(i)[0] for i in range(layout.get_nfilters())]
    if not all(map(h5py.h5z.filter_avail, filters)):
        raise ValueError(f"{name} is compressed with a plugin: pip install hdf5plugin")
    dtype = np.dtype(object) if h5py.check_string_dtype(array.dtype) else array.dtype
    # Chunks of whole rows go straight into the block, sooner than through the chunk cache.
    whole_rows = array.chunks and array.chunks[1:] == array.shape[1:]
    holding = partial(_holding, file, rdcc_nbytes=0 if whole_rows else None)
    read = partial(_read, holding, path)
    part = Part(name, array.shape, dtype, read, chunk=array.chunks, holding=holding)
    if _is_plain(array, root):
        # Outside h5py, whose one lock lets a single thread read at a time.
        part = RawArray(file, array.id.get_offset(), array.shape, dtype).part()
    elif whole_rows and not filters:
        part = replace(part, chunk=None)
    decoder = Decoder.of(array.attrs, dtype, _is_netcdf(array))
    if not options.fill_missing:
        refuse_unwritten(file, root, path, feature_axis, decoder)
    return part, decoder


def _is_plain(array: h5py.Dataset, root: h5py.File) -> bool:
    """Whether the values lie in one run of this file, just as NumPy would hold them."""
    return (
        array.dtype.kind in "iuf"
        and array.file == root
        and (root.mode, root.driver) in (("r", "sec2"), ("r", "windows"), ("r", "fileobj"))
        and array.id.get_storage_size() == array.nbytes
        and array.id.get_offset() is not None
        and array.id.get_type() == h5py.h5t.py_create(array.dtype)
    )


@contextmanager
def _holding(file: Location, **options: Any) -> Iterator[h5py.File]:
    held = _held.get()
    with nullcontext(held) if held else opened(file, **options) as root, _held.set(root):
        yield root


def _read(holding: Any, path: str, where: Any) -> np.ndarray:
    with holding() as root:
        return values_of(root[path], where)


def refuse_unwritten(
    file: Location, root: h5py.File, path: str, feature_axis: int | None, decoder: Decoder
) -> None:
    """HDF5 gives its fill value, mostly zero, for all that was never written or cannot be found."""
    array, name = root.get(path), f"{file}/{path}"
    if not isinstance(array, h5py.Dataset) or not array.size or not is_real(array.dtype):
        return
    fill = widened(np.array([array.fillvalue], array.dtype))
    is_declared = "_FillValue" in array.attrs or not np.isnan(fill[0])
    is_missing = bool(is_declared and np.isnan(decoder.decode(fill)[0]))
    if array.is_virtual:
        _refuse_lost_sources(array, name, is_missing)
    elif not is_missing:
        _refuse_absent_chunks(array, name, feature_axis)


def _lies_elsewhere(root: h5py.File, path: str) -> bool:
    array, above = root[path], path
    while above and not isinstance(root.get(above, getlink=True), h5py.ExternalLink):
        above = posixpath.dirname(above)
    sources = array.virtual_sources() if array.is_virtual else ()
    return bool(above or array.external or any(each.file_name != "." for each in sources))


def _refuse_absent_chunks(array: h5py.Dataset, name: str, feature_axis: int | None) -> None:
    if not array.chunks:
        if not array.id.get_storage_size():
            raise ValueError(f"{name}: none of its rows were written; {HINT}")
        left = array.nbytes
        for path, offset, size in array.external or ():
            if left > 0 and os.path.getsize(path) < offset + min(left, size):
                raise ValueError(f"{name} takes rows from {path}, which is too short; {HINT}")
            left -= size
        return
    shape, chunk = array.shape, array.chunks
    counts, axis = chunk_counts(shape, chunk), missing.axis_across(shape, feature_axis)
    if array.id.get_num_chunks() < prod(counts):
        corners: list[tuple[int, ...]] = []
        array.id.chunk_iter(lambda stored: corners.append(stored.chunk_offset))
        found = missing.chunks_per_run((chunk_counts(corner, chunk) for corner in corners), axis)
        # Unlike Zarr, HDF5 stores every chunk that was written, so none may be absent.
        needed = 1 if axis is None else counts[axis]
        fault = "chunks were never written"
        missing.refuse_absent_rows(name, shape, chunk, axis, lambda i: found[i] == needed, fault)


def _refuse_lost_sources(array: h5py.Dataset, name: str, gaps_are_missing: bool) -> None:
    mapped = 0
    for source in array.virtual_sources():
        mapped += (size := source.vspace.get_select_npoints())
        with _source_file(array.file, source.file_name) as root:
            found = root.get(source.dset_name) if root else None
            if not isinstance(found, h5py.Dataset) or found.size < size:
                raise ValueError(
                    f"{name} takes rows from {source.dset_name} in {source.file_name}, "
                    f"which is missing or too short; {HINT}"
                )
            shown = f"{source.file_name}/{source.dset_name.lstrip('/')}"
            if found.is_virtual:
                _refuse_lost_sources(found, shown, gaps_are_missing=False)
            else:
                _refuse_absent_chunks(found, shown, -1)
    if mapped < array.size and not gaps_are_missing:
        raise ValueError(f"{name} has rows that none of its sources give; {HINT}")


def _source_file(root: h5py.File, name: str) -> Any:
    """Looked for where HDF5 looks: at an absolute path, then beside the file, then here."""
    inner = os.path.basename(name) if os.path.isabs(name) and not os.path.isfile(name) else name
    beside = (os.path.dirname(each) for each in (root.filename, os.path.realpath(root.filename)))
    places = (os.path.join(folder, inner) for folder in beside)
    path = next(filter(os.path.isfile, places), None)
    return nullcontext(root) if name == "." else h5py.File(path, "r") if path else nullcontext()
