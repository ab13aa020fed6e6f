"""A GeoTIFF on the input's grid. Workers fill a Zarr array beside it, and `finish` copies that."""

from dataclasses import replace
from math import prod
from tempfile import TemporaryDirectory
from typing import Any

import dask.array as da
import numpy as np
import zarr

from rpdask.io.dataset import Dataset, Grid
from rpdask.io.extras import require
from rpdask.io.location import Location
from rpdask.results.staging import location_of
from rpdask.results.stores import row_writes

SUFFIXES = (".tif", ".tiff")
_TILE = 256
# Every GIS reads Deflate. On maps of labels, its higher levels save little and take much longer.
_LAYOUT = {
    "driver": "GTiff", "tiled": True, "blockxsize": _TILE, "blockysize": _TILE,
    "compress": "deflate", "zlevel": 1, "bigtiff": "if_safer", "interleave": "band",
    "photometric": "minisblack",
}  # fmt: skip
_MOST_BANDS = 2**16 - 1
# Coordinates in float32 stray from a regular grid by up to this share of a pixel.
_MOST_DRIFT = 0.05
_Y_NAMES, _X_NAMES = ("y", "lat", "latitude"), ("x", "lon", "longitude")


class RasterWriter:
    """Dimensions besides y and x, such as time or the features, become bands."""

    def __init__(self, file: Location, dataset: Dataset) -> None:
        self.file, self.dataset, self.stored = file, dataset, file.sibling("pixels")
        self.axes, self.place = _placement(file, dataset)

    def writes(self, values: da.Array) -> da.Array:
        # GeoTIFF has neither booleans nor half floats.
        dtype = {"b1": np.uint8, "f2": np.float32}.get(values.dtype.str[1:], values.dtype)
        more = ["feature"] * (values.ndim - 1)
        return row_writes(self.stored, values.astype(dtype), self.dataset, *more)

    def finish(self, nodata: float | None, names: list[str] | None = None) -> None:
        if self.file.local:
            return self._copy(self.file.path, nodata, names)
        with TemporaryDirectory() as folder:  # GDAL seeks as it writes.
            self._copy(path := f"{folder}/new.tif", nodata, names)
            self.file.fs.put_file(path, self.file.path)

    def _copy(self, path: str, nodata: float | None, names: list[str] | None) -> None:
        stored = zarr.open_array(self.stored.store(), mode="r")
        height, width = (stored.shape[axis] for axis in self.axes)
        count = prod(stored.shape) // (height * width)
        if count > _MOST_BANDS:
            raise ValueError(
                f"{self.file} would have {count} bands, but the limit is {_MOST_BANDS}"
            )
        size = {"height": height, "width": width, "count": count, "dtype": stored.dtype}
        with require("rasterio").open(
            path, "w", nodata=nodata, **size, **self.place, **_LAYOUT
        ) as raster:
            if names and len(names) == count:
                raster.descriptions = names
            for top in range(0, height, _TILE):
                lines = (slice(None),) * self.axes[0] + (slice(top, top + _TILE),)
                stripe = np.moveaxis(np.asarray(stored[lines]), self.axes, (-2, -1))
                window = (top, top + stripe.shape[-2]), (0, width)
                raster.write(stripe.reshape(count, -1, width), window=window)


def check_grid(path: Any, dataset: Dataset) -> None:
    """Refuse a grid that a GeoTIFF at `path` could not hold. Cheap, so call it before the fit."""
    if (target := location_of(path)).suffix in SUFFIXES:
        _placement(target, dataset)


def _placement(file: Location, dataset: Dataset) -> tuple[tuple[int, int], dict[str, Any]]:
    """The grid's axes y and x, and what places it on the earth."""
    if dataset.grid is None or len(dataset.grid.shape) < 2:
        raise ValueError(f"{file}: a GeoTIFF needs a grid, but {dataset.name} has plain rows")
    xarray, _ = require("xarray"), require("rasterio", "rioxarray")
    grid = replace(dataset.grid, coords=dataset.grid.coords or {})
    blank = xarray.DataArray(np.broadcast_to(0, grid.shape), grid.coords, grid.dimensions)
    blank.attrs = grid.attrs
    y, x = _axis(grid, "Y", _Y_NAMES, -2), _axis(grid, "X", _X_NAMES, -1)
    if y == x:
        raise ValueError(f"{file}: none of {', '.join(grid.dimensions)} can be told to be y and x")
    rio = blank.rio.set_spatial_dims(x, y, inplace=True).rio
    axes = grid.dimensions.index(y), grid.dimensions.index(x)
    if points := rio.get_gcps():
        return axes, {"crs": rio.crs, "gcps": points}
    return axes, {"crs": rio.crs, "transform": _transform(file, blank, y, x)}


def _axis(grid: Grid, letter: str, names: tuple[str, ...], otherwise: int) -> str:
    """By its name or its attributes, as the CF conventions give them."""
    for dimension in grid.dimensions:
        attrs = grid.coords[dimension].attrs if dimension in grid.coords else {}
        standard = attrs.get("standard_name", "").removeprefix("projection_").partition("_")[0]
        if dimension.lower() in names or standard in names or attrs.get("axis") == letter:
            return dimension
    return grid.dimensions[otherwise]


def _transform(file: Location, blank: Any, y: str, x: str) -> Any:
    """The stated one has every digit, but after a crop or a join only the coordinates are right."""
    stated = blank.drop_vars([y, x], errors="ignore").rio.set_spatial_dims(x, y).rio.transform()
    terms = list(stated)[:6]
    for name, step, edge in ((x, 0, 2), (y, 4, 5)):
        if name not in blank.coords or stated.b or stated.d:
            continue
        ticks = blank[name].to_numpy()
        is_numeric = ticks.dtype.kind in "iuf"
        if is_numeric and not _fits(ticks, terms[step], terms[edge]):
            if len(ticks) > 1:
                terms[step] = (float(ticks[-1]) - float(ticks[0])) / (len(ticks) - 1)
            terms[edge] = float(ticks[0]) - terms[step] / 2
        if not is_numeric or not terms[step] or not _fits(ticks, terms[step], terms[edge]):
            raise ValueError(f"{file}: a GeoTIFF needs evenly spaced {name}; write .zarr instead")
    return type(stated)(*terms)


def _fits(ticks: np.ndarray, step: float, edge: float) -> bool:
    centres = edge + step * (np.arange(len(ticks)) + 0.5)
    return bool(np.abs(ticks - centres).max() <= _MOST_DRIFT * abs(step))
