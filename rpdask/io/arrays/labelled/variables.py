"""From xarray's variables to rows: one dimension holds the features, and the others are a grid."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from rpdask.io.arrays import in_memory
from rpdask.io.arrays.dtypes import is_real
from rpdask.io.arrays.missing import RANGES, Decoder
from rpdask.io.arrays.names import choose, column_places, listing
from rpdask.io.chunking import block_rows
from rpdask.io.dataset import Dataset, Grid, flattened
from rpdask.io.options import ReadOptions
from rpdask.io.parts import Part, stack

# A variable's values and what decodes them, given the axis of its features if it has one.
ValuesOf = Callable[[xr.DataArray, int | None], tuple[da.Array, Decoder]]

# The feature dimension that stacks a Dataset's variables.
_VARIABLES = "variable"
# The attributes in which the CF conventions name variables that describe others.
_DESCRIPTIONS = ("bounds", "climatology", "grid_mapping", "cell_measures", "formula_terms")
# The attributes that place an array on the earth, for CF and for rasterio.
_GEOREFERENCE = ("grid_mapping", "crs", "transform")
# rioxarray's attributes with a value for each band, and the value that changes nothing.
_BAND_PACKING = {"scales": 1, "offsets": 0}
# A variable in a file is loaded if it has up to this many blocks, and else read in each pass.
_LOADED = 16
# Names that no coordinate has.
_FEATURES, _WEIGHTS, _IDS = "rpdask/features", "rpdask/weights", "rpdask/ids"


def from_xarray(source: Any, options: ReadOptions) -> Dataset:
    """A DataArray, Dataset, DataTree or Variable that a program already holds."""
    if isinstance(source, xr.DataTree):
        folder, _, variable = (options.array or "").strip("/").rpartition("/")
        source = source[folder or "."].to_dataset()
        options = replace(options, array=variable or None)
    source = xr.DataArray(source) if isinstance(source, xr.Variable) else source
    held = []

    def values_of(array: xr.DataArray, axis: int | None) -> tuple[da.Array, Decoder]:
        held.append(array.chunks is None)
        # Only what came from a file has an encoding, and `data` would load it whole.
        if (
            held[-1]
            and array.encoding
            and is_real(array.dtype)
            and array.size > _LOADED * block_rows(1)
        ):
            values = _in_blocks(array.variable, axis)
            return values, _decoder_of_object(array, values.dtype)
        wrap = in_memory.from_numpy if held[-1] else in_memory.from_dask
        if in_memory.is_sparse(array.data):
            raise ValueError("X wraps a sparse array; pass X.data, as rows and columns")
        values = wrap(array.data, axis)
        return values, _decoder_of_object(array, values.dtype)

    return replace(as_rows([select(source, options, "X", values_of)], options), in_memory=held[0])


def _in_blocks(variable: xr.Variable, axis: int | None) -> da.Array:
    stored = variable.encoding.get("preferred_chunks", {})
    chunk = tuple(int(np.max(stored.get(dim, 1))) for dim in variable.dims)
    part = Part("X", variable.shape, variable.dtype, partial(_values_at, variable), chunk=chunk)
    return stack([part], feature_axis=axis)


def _values_at(variable: xr.Variable, where: Any) -> np.ndarray:
    return variable[where].to_numpy()


def _decoder_of_object(array: xr.DataArray, dtype: np.dtype) -> Decoder:
    attrs, encoding = array.attrs, array.encoding
    if "dtype" not in encoding:
        # Arithmetic drops the encoding but keeps a valid range, which no longer holds.
        return Decoder.of({key: attrs[key] for key in attrs if key not in RANGES}, dtype)
    if encoding.keys() & _BAND_PACKING:  # rioxarray has masked and unpacked each band.
        return Decoder.of({}, dtype)
    is_netcdf = "original_shape" in encoding
    if attrs.keys() & {"scale_factor", "add_offset", "_Unsigned", *_BAND_PACKING}:
        # Not unpacked, though masking may have made floats of the stored integers.
        return Decoder.of(encoding | attrs, dtype, is_netcdf)
    decoder = Decoder.of(encoding | attrs, np.dtype(encoding["dtype"]), is_netcdf)
    return decoder.for_unpacked_values(dtype)


def stacks_variables(options: ReadOptions) -> bool:
    return options.columns is not None or options.feature_dim == _VARIABLES


def select(source: Any, options: ReadOptions, name: str, values_of: ValuesOf) -> xr.Dataset:
    """The features, with their dimension last, and any weights and ids."""

    def decoded(array: xr.DataArray, axis: int | None, nodata: float | None) -> xr.DataArray:
        values, decoder = values_of(array, axis)
        decoder = decoder.for_raster() if "band" in array.coords else decoder
        values = decoder.marking(nodata).apply(values)
        return _with_band_scales(array.copy(deep=False, data=values), name)

    if isinstance(source, xr.DataArray):
        chosen, named = [source], source.coords
    else:
        source = source.set_coords(_named_by(source, "grid_mapping"))
        chosen, named = _variables(source, options, name), source.variables
    if stacks_variables(options) and isinstance(source, xr.Dataset):
        variables = xr.Dataset({a.name: decoded(a, None, options.nodata) for a in chosen})
        features, feature = variables.to_dataarray(_VARIABLES), _VARIABLES
    else:
        feature = _feature_dimension(chosen[0], options.feature_dim, name)
        features = decoded(chosen[0], chosen[0].dims.index(feature), options.nodata)
    features = features.transpose(..., feature)
    if options.columns is not None:
        names = list(map(str, features[feature].to_numpy()))
        if names != options.columns:
            features = features[..., column_places(names, options.columns, name)]
    described = source.attrs | chosen[0].encoding | chosen[0].attrs
    features.attrs = {key: _plain(described[key]) for key in _GEOREFERENCE if key in described}
    selection = xr.Dataset({_FEATURES: features}, attrs={"name": name, "array": features.name})
    if isinstance(options.weights, str) and options.weights in named:
        selection[_WEIGHTS] = decoded(source[options.weights], None, None).variable
    if options.id_column in named:
        selection[_IDS] = source[options.id_column].variable.to_base_variable()
    return selection


def _with_band_scales(array: xr.DataArray, name: str) -> xr.DataArray:
    """rioxarray lists the scales or offsets in which bands differ, until it applies them."""
    notes = array.attrs
    if "band" not in array.coords or notes.keys().isdisjoint(_BAND_PACKING):
        return array
    scale, offset = (_of_bands(array, notes.get(k, v), name) for k, v in _BAND_PACKING.items())
    if (scale == 1).all() and (offset == 0).all():
        return array
    if array.dtype.kind == "f" and array.encoding.keys().isdisjoint(("dtype", "rasterio_dtype")):
        raise ValueError(
            f"{name} has the attribute scales or offsets, and was computed from stored values; "
            "remove these attributes, and apply them if you have not"
        )
    # An offset that all bands share has been added already.
    shared, dtype = notes.get("add_offset", 0), np.result_type(array.dtype, np.float32)
    offset = (offset + shared * (1 - scale)).astype(dtype)
    return array.copy(deep=False, data=(array.variable * scale.astype(dtype) + offset).data)


def _of_bands(array: xr.DataArray, stated: Any, name: str) -> xr.Variable:
    """A choice of bands keeps their numbers, and the values that were stated for all."""
    bands, values = array["band"].variable, np.ravel(stated).astype(np.float64)
    if len(set(values)) == 1:
        return xr.Variable((), values[0])
    if np.isin(bands, np.arange(len(values)) + 1).all():
        return xr.Variable(bands.dims, values[bands.to_numpy().astype(int) - 1])
    if bands.shape != values.shape:
        raise ValueError(f"{name} has {bands.size} bands, but scales or offsets for {len(values)}")
    return xr.Variable(bands.dims, values)


def _plain(attribute: Any) -> Any:
    """As JSON can hold it. A CRS object prints as its code or definition."""
    values = np.asarray(attribute)
    return values.tolist() if values.dtype.kind in "iuf" else str(attribute)


def _named_by(source: xr.Dataset, *attributes: str) -> set[str]:
    notes = [variable.encoding | variable.attrs for variable in source.variables.values()]
    words = " ".join(str(note.get(key, "")) for note in notes for key in attributes).split()
    return {word.rstrip(":") for word in words} & set(source.variables)


def _variables(source: xr.Dataset, options: ReadOptions, name: str) -> list[xr.DataArray]:
    """The variables that hold the features."""
    numeric = [str(key) for key, a in source.items() if a.ndim and is_real(a.dtype)]
    weights = options.weights if isinstance(options.weights, str) else None
    beside = {weights, options.id_column, *_named_by(source, *_DESCRIPTIONS)}
    measured = [key for key in numeric if key not in beside]
    if stacks_variables(options):
        names = [choose(name, numeric, key) for key in options.columns or measured]
        if not names:
            raise ValueError(f"{name} holds no numeric variable")
        dimensions = [set(source[key].dims) for key in names]
        # A variable is repeated along the dimensions that it lacks, so one must have them all.
        if set.union(*dimensions) not in dimensions:
            shown = listing([f"{key}({' '.join(map(str, source[key].dims))})" for key in names])
            raise ValueError(f"{name} has variables on different grids; set columns among: {shown}")
        return [source[key] for key in names]
    names = [key for key in (numeric if options.array else measured) if source[key].ndim > 1]
    if options.array is None:
        names = [key for key in names if options.feature_dim in source[key].dims] or names
    return [source[choose(name, names, options.array)]]


def _feature_dimension(array: xr.DataArray, wanted: int | str | None, name: str) -> Any:
    if wanted is None and array.ndim <= 2:
        wanted = -1
    if isinstance(wanted, int) and -array.ndim <= wanted < array.ndim:
        return array.dims[wanted]
    if wanted not in array.dims:
        raise ValueError(f"{name}: set feature_dim to one of: {', '.join(map(str, array.dims))}")
    return wanted


def as_rows(selections: list[xr.Dataset], options: ReadOptions) -> Dataset:
    """The rows of what `select` gave for each file."""
    joined = selections[0] if len(selections) == 1 else _joined(selections)
    features, name = joined[_FEATURES], selections[0].attrs["name"]
    *dimensions, feature = features.dims
    sizes = {dimension: features.sizes[dimension] for dimension in dimensions}

    def on_grid(values: Any, option: str) -> da.Array | None:
        if not hasattr(values, "dims"):
            return None
        if not values.sizes.items() <= sizes.items():
            raise ValueError(f"{option} has {dict(values.sizes)}, but the rows of {name} {sizes}")
        data = xr.Variable(values.dims, values.data).set_dims(sizes).data
        return data if isinstance(data, da.Array) else in_memory.held(data, data.shape[:1])

    coords = features.drop_vars([k for k, c in features.coords.items() if feature in c.dims]).coords
    dataset = Dataset(
        rows=features.data,
        weights=on_grid(joined.get(_WEIGHTS, options.weights), "weights"),
        ids=on_grid(joined.get(_IDS), "id_column"),
        columns=[str(c) for c in features[feature].values] if feature in features.coords else None,
        name=name,
        grid=Grid(features.shape[:-1], tuple(map(str, dimensions)), coords, features.attrs),
    )
    return flattened(dataset, -1) if features.size else dataset


def _joined(selections: list[xr.Dataset]) -> xr.Dataset:
    """Files follow one another along the one dimension in which they differ."""
    first = selections[0]
    *dimensions, feature = first[_FEATURES].dims
    layouts = [(s.attrs["array"], set(s[_FEATURES].dims), set(s.data_vars)) for s in selections]
    odd = [s for s, layout in zip(selections, layouts, strict=True) if layout != layouts[0]]
    differing = [
        key
        for key in ([] if odd else first[_FEATURES].dims)
        if not all(s[key].variable.equals(first[key].variable) for s in selections)
    ]
    has_coordinates = all(key in first.indexes for key in dimensions)
    along = differing[0] if differing else "file" if has_coordinates else dimensions[0]
    if not odd and len(differing) <= 1:
        joined = xr.concat(
            selections, along, data_vars="all" if along != feature else "minimal",
            coords="minimal", compat="override", join="exact",
        )  # fmt: skip
        # More features of the same rows: only coordinates can tell that the rows are the same.
        is_new = feature in joined.indexes and joined.indexes[feature].is_unique
        if along != feature or (has_coordinates and is_new):
            return joined
    other = (odd or selections[1:])[0].attrs["name"]
    raise ValueError(
        f"{first.attrs['name']} and {other if odd else 'the other files'} differ in their "
        f"{' and '.join(map(str, differing)) or 'variables'}, so they do not fit end to end; "
        "combine them with xarray"
    )
