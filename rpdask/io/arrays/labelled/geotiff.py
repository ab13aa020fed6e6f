"""GeoTIFF, through rasterio: a row for each pixel, and a column for each band."""

from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import affine
import numpy as np
import rasterio
import rioxarray  # noqa: F401  It gives xarray's objects their `rio`.
import xarray as xr
from rasterio.enums import Interleaving, MaskFlags

from rpdask.io.arrays.missing import Decoder, refuse_absent_rows
from rpdask.io.arrays.names import listing
from rpdask.io.dataset import Dataset, Grid
from rpdask.io.location import Location, name_of_all
from rpdask.io.options import ReadOptions
from rpdask.io.parts import Part, reading, stack

_WORLD_FILES = (".tfw", ".tifw", ".wld", ".TFW")


@dataclass(frozen=True)
class _Band:
    file: Location
    number: int
    description: str | None
    dtype: np.dtype
    # The height of its tiles or strips, which are decoded whole.
    lines: int
    # It knows the stored values that mean none.
    decoder: Decoder
    # Whether the file has a mask or an alpha band.
    is_masked: bool
    scale: float
    offset: float

    @property
    def decoded_type(self) -> np.dtype:
        is_plain = (self.scale, self.offset) == (1, 0) and not (
            self.is_masked or self.decoder.marks
        )
        return self.dtype if is_plain else np.result_type(self.dtype, np.float32)


def read(files: list[Location], options: ReadOptions) -> list[Dataset]:
    """Several files are more bands of one grid."""
    name, bands, places = name_of_all(files), [], []
    sidecars: list[Location] = []
    if options.feature_dim not in (None, "band", 0):
        raise ValueError(f"{name} has its bands as features, so leave feature_dim unset")
    for file in files:
        with reading(file.name), _opened(file) as raster:
            bands += _bands(file, raster, options)
            places.append((raster.shape, raster.crs, transform := _transform(file, raster)))
            sidecars += map(Location.of, raster.files[1:] if file.local else ())
            if len(places) == 1:
                grid = _grid(raster, transform)
        if places[-1] != places[0]:
            raise ValueError(
                f"{files[0]} and {file} lie on different grids, so they are not bands of one "
                "image; join tiles with `rio merge`, or match grids with `rio warp`"
            )
    bands, columns = _chosen(bands, options.columns, name)
    (height, width), dtype = grid.shape, np.result_type(*(band.decoded_type for band in bands))
    shape, stripe = (height * width, len(bands)), width * max(band.lines for band in bands)
    part = Part(name, shape, dtype, partial(_read, bands, width, dtype), chunk=(stripe, len(bands)))
    return [Dataset(stack([part]), columns=columns, grid=grid, locations=tuple(sidecars))]


def _opened(file: Location) -> Any:
    # Any other driver might follow the file's contents to other files and hosts.
    return rasterio.open(file.path, driver="GTiff", opener=None if file.local else file.fs)


def _transform(file: Location, raster: Any) -> Any:
    """GDAL reads a world file only beside a local image."""
    if not file.local and raster.transform.is_identity:
        for suffix in _WORLD_FILES:
            if (world := file.sibling(file.basename.rpartition(".")[0] + suffix)).exists():
                return affine.loadsw(world.read().decode())
    return raster.transform


def _bands(file: Location, raster: Any, options: ReadOptions) -> list[_Band]:
    if raster.subdatasets:
        raise ValueError(f"it has {len(raster.subdatasets)} pages; save them as bands of one image")
    if "complex" in raster.dtypes[0]:
        raise ValueError("it holds complex numbers")
    dtype, (lines, _) = np.dtype(raster.dtypes[0]), raster.block_shapes[0]
    decoder = Decoder.of({"nodata": raster.nodata, "missing_value": options.nodata}, dtype)
    decoder = decoder.for_raster()
    is_masked = MaskFlags.per_dataset in raster.mask_flag_enums[0]
    if raster.nodata is None and not options.fill_missing:
        _refuse_unwritten(file, raster)
    facts = zip(raster.descriptions, raster.scales, raster.offsets, strict=True)
    return [
        _Band(
            file, number, description, dtype, min(lines, raster.height), decoder, is_masked, *rest
        )
        for number, (description, *rest) in enumerate(facts, 1)
    ]


def _refuse_unwritten(file: Location, raster: Any) -> None:
    """Without nodata, GDAL gives zeros for a tile that is absent."""
    numbers = raster.indexes if raster.interleaving == Interleaving.band else (1,)

    def is_written(tile: tuple[int, ...]) -> bool:
        tag = f"BLOCK_OFFSET_{tile[1]}_{tile[0]}"
        return all(raster.get_tag_item(tag, "TIFF", number) for number in numbers)

    fault = "no tiles are stored"
    refuse_absent_rows(file.name, raster.shape, raster.block_shapes[0], None, is_written, fault)


def _grid(raster: Any, transform: Any) -> Grid:
    """With the coordinates that rioxarray would give it."""
    place, (points, crs) = xr.Dataset(), raster.gcps
    if not (transform.b or transform.d or points):
        place["y"] = transform.f + transform.e * (np.arange(raster.height) + 0.5)
        place["x"] = transform.c + transform.a * (np.arange(raster.width) + 0.5)
    if raster.crs:
        place = place.rio.write_crs(raster.crs)
        place = place.rio.write_coordinate_system() if "x" in place else place
    place = place.rio.write_gcps(points, crs) if points else place.rio.write_transform(transform)
    return Grid(raster.shape, ("y", "x"), place.coords, {"grid_mapping": place.rio.grid_mapping})


def _chosen(bands: list[_Band], wanted: list[str] | None, name: str) -> tuple[list[_Band], list]:
    """Bands go by their numbers, and by their descriptions if each has its own."""
    numbered = {str(number): band for number, band in enumerate(bands, 1)}
    described = {band.description: band for band in bands if band.description}
    named = described if len(described) == len(bands) else numbered
    known, columns = numbered | named, wanted or list(named)
    if unknown := [column for column in columns if column not in known]:
        raise ValueError(f"{name} has no band {unknown[0]!r}; it has: {listing(list(named))}")
    return [known[column] for column in columns], columns


def _read(bands: list[_Band], width: int, dtype: np.dtype, rows: slice) -> np.ndarray:
    """`rows` are whole lines of the image."""
    top, bottom = rows.start // width, rows.stop // width
    block, window = np.empty((len(bands), bottom - top, width), dtype), ((top, bottom), (0, width))
    start = 0
    for file, group in groupby(bands, lambda band: band.file):
        own = list(group)
        with _opened(file) as raster:
            _fill(block[start : start + len(own)], own, raster, window)
        start += len(own)
    return block.reshape(len(bands), -1).T


def _fill(planes: np.ndarray, bands: list[_Band], raster: Any, window: Any) -> None:
    try:
        raster.read([band.number for band in bands], planes, window)
    except rasterio.RasterioIOError as error:  # Its own message only points to this one.
        raise OSError(f"it is truncated or damaged ({error.__cause__})") from error
    hidden = raster.read_masks(1, window=window) == 0 if bands[0].is_masked else None
    for plane, band in zip(planes, bands, strict=True):
        for missing in band.decoder.masks(plane):
            np.copyto(plane, np.nan, where=missing)
        if hidden is not None:
            np.copyto(plane, np.nan, where=hidden)
        if (band.scale, band.offset) != (1, 0):
            plane *= band.scale
            plane += band.offset
