"""HDF5 files, AnnData's .h5ad among them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import h5py
import numpy as np

from rpdask.io.arrays.groups import read_group
from rpdask.io.arrays.raw import RawArray
from rpdask.io.dataset import Dataset
from rpdask.io.location import Location
from rpdask.io.options import ReadOptions
from rpdask.io.parts import Part, reading


def read(files: list[Location], options: ReadOptions) -> list[Dataset]:
    if isinstance(options.feature_dim, str):
        from rpdask.io.arrays import labelled

        return labelled.read(files, options)
    datasets = []
    for file in files:
        with reading(file.name), _opened(file) as root:
            datasets.append(read_group(root, file.name, partial(_part, file, root), options))
    return datasets


def from_node(node: Any, options: ReadOptions) -> Dataset:
    """A dataset or group that the caller has opened."""
    inside = replace(options, array=f"{node.name}/{options.array or ''}".strip("/") or None)
    if node.file.driver not in ("sec2", "windows") or node.file.mode != "r":
        # Workers could not open this file, or would not see what is yet to be written.
        loaded = partial(_loaded_part, node.file)
        return replace(read_group(node.file, "the HDF5 file", loaded, inside), in_memory=True)
    file = Location.of(node.file.filename)
    (dataset,) = read([file], inside)
    return replace(dataset, name=file.name, locations=(file,))


@contextmanager
def _opened(file: Location, **options: Any) -> Iterator[h5py.File]:
    if file.local:
        with h5py.File(file.path, "r", **options) as root:
            yield root
    else:
        with (
            file.open(cache_type="blockcache", block_size=2**21) as stream,
            h5py.File(stream, **options) as root,
        ):
            yield root


def _part(file: Location, root: h5py.File, path: str) -> Part:
    array, name = root[path], f"{file}/{path}"
    if h5py.check_string_dtype(array.dtype):
        return Part(name, array.shape, np.dtype(object), partial(_read, file, path))
    if _is_plain(array, root):
        # Outside h5py, whose one lock lets a single thread read at a time.
        return RawArray(file, array.id.get_offset(), array.shape, array.dtype).part()
    seekable = array.ndim <= 2 and not array.id.get_create_plist().get_nfilters()
    # Chunks of whole rows go straight into the block, sooner than through the chunk cache.
    whole_rows = array.chunks and array.chunks[1:] == array.shape[1:]
    read = partial(_read, file, path, rdcc_nbytes=0 if whole_rows else None)
    return Part(name, array.shape, array.dtype, read, chunk=None if seekable else array.chunks)


def _loaded_part(root: h5py.File, path: str) -> Part:
    values = _values(root[path], ...)
    return Part(path, values.shape, values.dtype, values.__getitem__)


def _is_plain(array: h5py.Dataset, root: h5py.File) -> bool:
    """Whether the values lie in one run of this file, just as NumPy would hold them."""
    return (
        array.dtype.kind in "iuf"
        and array.file == root
        and array.id.get_storage_size() == array.nbytes
        and array.id.get_offset() is not None
        and array.id.get_type() == h5py.h5t.py_create(array.dtype)
    )


def _read(file: Location, path: str, where: Any, **options: Any) -> np.ndarray:
    with _opened(file, **options) as root:
        return _values(root[path], where)


def _values(array: h5py.Dataset, where: Any) -> np.ndarray:
    return (array.asstr() if h5py.check_string_dtype(array.dtype) else array)[where]
