"""xarray objects, and the NetCDF and Zarr files that xarray reads."""

from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
from dask.graph_manipulation import clone

from rpdask.io.arrays import grids, in_memory
from rpdask.io.arrays.groups import choose
from rpdask.io.dataset import Dataset, Grid
from rpdask.io.extras import require
from rpdask.io.location import Location
from rpdask.io.options import ReadOptions
from rpdask.io.parts import reading

# The attributes in which CF conventions, GDAL and rasterio name a missing value.
_NODATA = ("_FillValue", "missing_value", "nodata", "nodatavals")
# The feature dimension that stacks a Dataset's variables.
_VARIABLES = "variable"


def read(files: list[Location], options: ReadOptions) -> list[Dataset]:
    xarray = require("h5netcdf", "xarray")
    datasets = []
    for file in files:
        with reading(file.name):
            opened = xarray.open_dataset(file.path if file.local else file.open(), chunks="auto")
            datasets.append(from_xarray(_freshly_named(opened), options, file.name))
    return datasets


def from_zarr(group: Any, name: str, options: ReadOptions) -> Dataset:
    from rpdask.io.zarr.arrays import refuse_absent_rows

    folder, _, variable = (options.array or "").strip("/").rpartition("/")
    group = group[folder] if folder else group
    with reading(name):
        opened = require("xarray").open_zarr(
            group.store, group=group.path, consolidated=False, chunks="auto"
        )
    options = replace(options, array=variable or None)
    for array in () if options.fill_missing else _variables(opened, options, name):
        feature = (
            None
            if _stacks_variables(options)
            else _feature_dimension(array, options.feature_dim, name)
        )
        axis = None if feature is None else array.dims.index(feature)
        refuse_absent_rows(group[array.name], f"{name}/{array.name}", axis)
    return from_xarray(_freshly_named(opened), options, name)


def _freshly_named(opened: Any) -> Any:
    """xarray names its tasks after the path, so workers could hold on to an older file's blocks."""
    return clone(opened) if opened.chunks else opened


def from_xarray(source: Any, options: ReadOptions, name: str = "X") -> Dataset:
    weights = None
    if hasattr(source, "data_vars"):
        if isinstance(options.weights, str) and options.weights in source:
            weights = source[options.weights]
        chosen = [_masked(array) for array in _variables(source, options, name)]
        if _stacks_variables(options):
            source = source.assign({array.name: array for array in chosen})
            source = source[[array.name for array in chosen]].to_dataarray(_VARIABLES)
            options = replace(options, feature_dim=_VARIABLES)
        else:
            source = chosen[0]
    else:
        source = _masked(source)
    feature = _feature_dimension(source, options.feature_dim, name)
    source = source.transpose(..., feature)
    dims, is_held = source.dims[:-1], source.chunks is None
    coords = source.isel({feature: 0}, drop=True).coords if source.size else None
    weights = options.weights if hasattr(options.weights, "dims") else weights
    dataset = Dataset(
        rows=(in_memory.from_numpy if is_held else in_memory.from_dask)(source.data),
        weights=None if weights is None else da.asarray(weights.transpose(*dims).data),
        columns=[str(c) for c in source[feature].values] if feature in source.coords else None,
        name=name,
        in_memory=is_held,
        grid=Grid(source.shape[:-1], tuple(map(str, dims)), coords),
    )
    return grids.flattened(dataset, -1) if source.size else dataset


def _stacks_variables(options: ReadOptions) -> bool:
    return options.columns is not None or options.feature_dim == _VARIABLES


def _variables(source: Any, options: ReadOptions, name: str) -> list[Any]:
    """The variables of a Dataset that hold the features."""
    weights = options.weights if isinstance(options.weights, str) else None
    names = [str(key) for key, array in source.items() if array.ndim and key != weights]
    if _stacks_variables(options):
        return [source[choose(name, names, column)] for column in options.columns or names]
    if isinstance(options.feature_dim, str) and options.array is None:
        names = [key for key in names if options.feature_dim in source[key].dims] or names
    return [source[choose(name, [key for key in names if source[key].ndim > 1], options.array)]]


def _feature_dimension(array: Any, wanted: int | str | None, name: str) -> str:
    if wanted is None and array.ndim <= 2:
        wanted = -1
    if isinstance(wanted, int) and -array.ndim <= wanted < array.ndim:
        return array.dims[wanted]
    if wanted not in array.dims:
        raise ValueError(f"{name}: set feature_dim to one of: {', '.join(map(str, array.dims))}")
    return str(wanted)


def _masked(array: Any) -> Any:
    marks = [m for key in _NODATA for m in np.ravel(array.attrs.get(key, [])) if m is not None]
    marks = [float(mark) for mark in marks if not np.isnan(float(mark))]
    return array.copy(data=grids.without_nodata(array.data, marks)) if marks else array
