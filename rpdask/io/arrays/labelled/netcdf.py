"""NetCDF files, classic or on HDF5."""

import posixpath
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from rpdask.io.arrays import hdf5
from rpdask.io.arrays.labelled import classic
from rpdask.io.arrays.labelled.groups import select_in_group
from rpdask.io.arrays.labelled.variables import as_rows
from rpdask.io.arrays.missing import Decoder
from rpdask.io.dataset import Dataset
from rpdask.io.location import Location
from rpdask.io.options import ReadOptions
from rpdask.io.parts import Part, reading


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
        if file.read(0, len(classic.SIGNATURE)) != classic.SIGNATURE:
            with hdf5.opened(file) as root:
                return select_in_group(root, file.name, options, open_group, part_at)
        selection = select_in_group(root := None, file.name, options, open_group, part_at)
        with file.open() as stream:
            if (size := file.size()) < (needed := classic.stated_bytes(stream)):
                raise ValueError(f"it is truncated: its variables need {needed} bytes, not {size}")
        return selection


def _read(variable: xr.Variable, where: Any) -> np.ndarray:
    return variable[where].to_numpy()
