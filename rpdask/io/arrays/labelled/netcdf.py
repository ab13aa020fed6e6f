"""NetCDF files, classic or on HDF5."""

import posixpath
from collections.abc import Callable
from functools import partial
from math import prod
from typing import IO, Any

import numpy as np
import xarray as xr

from rpdask.io.arrays import hdf5
from rpdask.io.arrays.labelled.groups import select_in_group
from rpdask.io.arrays.labelled.variables import as_rows
from rpdask.io.arrays.missing import Decoder
from rpdask.io.dataset import Dataset
from rpdask.io.location import Location
from rpdask.io.options import ReadOptions
from rpdask.io.parts import Part, reading

_CLASSIC = b"CDF"
# The bytes of a value, by the format's number for its type.
_SIZES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), 1))


def read(files: list[Location], options: ReadOptions) -> list[Dataset]:
    return [as_rows([_select_in_file(file, options) for file in files], options)]


def _select_in_file(file: Location, options: ReadOptions) -> xr.Dataset:
    groups: dict[str, xr.Dataset] = {}

    def open_group(folder: str, **decoding: Any) -> xr.Dataset:
        source = file.path if file.local else hdf5.remote_stream(file)
        groups[folder] = xr.open_dataset(source, group=folder or None, cache=False, **decoding)
        return groups[folder]

    def part_at(path: str, feature_axis: int | None) -> tuple[Part, Decoder]:
        folder, key = posixpath.split(path)
        stored = groups[folder].variables[key]
        read, chunk = partial(_read, stored.to_base_variable()), stored.encoding.get("chunksizes")
        part = Part(f"{file}/{path}", stored.shape, stored.dtype, read, chunk=chunk)
        decoder = Decoder.of(stored.attrs, stored.dtype, is_netcdf=True)
        if root is not None and not options.fill_missing:
            hdf5.refuse_unwritten(file, root, path, feature_axis, decoder)
        return part, decoder

    with reading(file.name):
        if file.read(0, len(_CLASSIC)) != _CLASSIC:
            with hdf5.opened(file) as root:
                return select_in_group(root, file.name, options, open_group, part_at)
        selection = select_in_group(root := None, file.name, options, open_group, part_at)
        with file.open() as stream:
            if (size := file.size()) < (needed := _stated_bytes(stream)):
                raise ValueError(f"it is truncated: its variables need {needed} bytes, not {size}")
        return selection


def _read(variable: xr.Variable, where: Any) -> np.ndarray:
    return variable[where].to_numpy()


def _stated_bytes(stream: IO[bytes]) -> int:
    """Where a classic file's last value ends. Past the file's end, netCDF's library reads zeros."""
    version = stream.read(4)[3]

    def number(size: int = 8 if version == 5 else 4) -> int:
        return int.from_bytes(stream.read(size), "big")

    def named_list(read: Callable[[], Any]) -> list[Any]:
        number(4)
        return [stream.read(_padded(number())) and read() for _ in range(number())]

    def attribute() -> None:
        stream.read(_padded(_SIZES[number(4)] * number()))

    def variable() -> tuple[int, int, bool]:
        shape = [lengths[number()] for _ in range(number())]
        named_list(attribute)
        size = _SIZES[number(4)] * prod(filter(None, shape))
        number()
        return number(4 if version == 1 else 8), size, 0 in shape

    records, lengths = number(), named_list(number)
    named_list(attribute)
    variables = named_list(variable)
    # A record holds a slice of each variable on the unlimited dimension, whose length is 0 here.
    slices = [size for _, size, is_unlimited in variables if is_unlimited]
    step = sum(map(_padded, slices) if len(slices) > 1 else slices)
    ends = (at + size + is_unlimited * (records - 1) * step for at, size, is_unlimited in variables)
    return max(ends, default=0)


def _padded(size: int) -> int:
    return size + -size % 4
