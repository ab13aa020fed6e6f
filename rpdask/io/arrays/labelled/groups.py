"""Finding a variable and its coordinates in a NetCDF file, or a Zarr group laid out like one."""

import posixpath
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import xarray as xr

from rpdask.io.arrays.groups import PartAt, candidates
from rpdask.io.arrays.labelled.variables import select, stacks_variables
from rpdask.io.arrays.missing import Decoder
from rpdask.io.arrays.names import choose
from rpdask.io.options import ReadOptions
from rpdask.io.parts import stack


def select_in_group(
    root: Any, name: str, options: ReadOptions, open_group: Callable[..., Any], part_at: PartAt
) -> xr.Dataset:
    """As `select`, in an HDF5 or Zarr hierarchy. `root` is None for a file without groups."""
    # As they are stored, since marks and ranges apply before unpacking.
    opened = partial(open_group, mask_and_scale=False, decode_times=False, decode_timedelta=False)
    folder, variable = ("", options.array) if root is None else _place(root, name, options)
    source, parent = opened(folder), folder
    while parent:
        parent = posixpath.dirname(parent)
        source = source.assign_coords(_inherited(source, opened(parent)))

    def values_of(array: xr.DataArray, axis: int | None) -> tuple[da.Array, Decoder]:
        part, decoder = part_at(posixpath.join(folder, str(array.name)), axis)
        return stack([part], feature_axis=axis), decoder

    source = source.assign_coords(_decoded_coordinates(source))
    return select(source, replace(options, array=variable), name, values_of)


def _place(root: Any, name: str, options: ReadOptions) -> tuple[str, str | None]:
    """The group, and the variable if it is known by now."""
    path = (options.array or "").strip("/")
    if not path:
        paths = list(candidates(root))
        folders = {posixpath.dirname(path) for path in paths}
        if not paths or "" in folders:
            return "", None
        is_group_wanted = len(folders) == 1 or stacks_variables(options)
        path = choose(name, list(folders) if is_group_wanted else paths, None)
    if path not in root:
        choose(name, list(candidates(root)), path)
    return posixpath.split(path) if hasattr(root[path], "shape") else (path, None)


def _inherited(group: xr.Dataset, parent: xr.Dataset) -> dict[Any, xr.Variable]:
    """The coordinates that a group sees above it. A grid mapping has no dimensions."""
    return {
        key: variable
        for key, variable in parent.variables.items()
        if key not in group.variables
        and (key in parent.coords or not variable.ndim)
        and variable.sizes.items() <= group.sizes.items()
    }


def _decoded_coordinates(source: xr.Dataset) -> xr.Coordinates:
    coordinates = xr.Dataset(coords=source.coords)
    with warnings.catch_warnings(action="ignore"):
        try:
            return xr.decode_cf(coordinates).coords
        except ValueError, OverflowError, ImportError:
            # Such times as "months since 1960" stay numbers, and keep their units.
            return xr.decode_cf(coordinates, decode_times=False).coords
