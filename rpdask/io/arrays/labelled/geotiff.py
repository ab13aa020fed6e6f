"""GeoTIFF, through rasterio: a row for each pixel, and a column for each band."""

from contextlib import nullcontext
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
from rpdask.io.chunking import chunk_counts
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
                grid, stored, order = _grid(raster, transform), bands[:], _plain_order(file, raster)
        if places[-1] != places[0]:
            raise ValueError(
                f"{files[0]} and {file} lie on different grids, so they are not bands of one "
                "image; join tiles with `rio merge`, or match grids with `rio warp`"
            )
    bands, columns = _chosen(bands, options.columns, name)
    (height, width), dtype = grid.shape, np.result_type(*(band.decoded_type for band in bands))
    shape, stripe = (height * width, len(bands)), width * max(band.lines for band in bands)
    # To pick or convert values, GDAL is quicker through its cache.
    is_direct = bands == stored and dtype == bands[0].dtype
    reader = partial(_read, bands, width, dtype, None)
    if order and is_direct:
        reader = partial(_read_directly, bands, width, order, files[0].size())
    part = Part(name, shape, dtype, reader, chunk=(stripe, len(bands)))
    return [Dataset(stack([part]), columns=columns, grid=grid, locations=tuple(sidecars))]


def _opened(file: Location) -> Any:
    # Any other driver might follow the file's contents to other files and hosts.
    return rasterio.open(file.path, driver="GTiff", opener=None if file.local else file.fs)


def _plain_order(file: Location, raster: Any) -> Any:
    """NumPy's order of (pixels, bands), if a local file holds every tile as it is, end to end."""
    is_masked = MaskFlags.per_dataset in raster.mask_flag_enums[0]
    if not file.local or raster.compression or is_masked or raster.overviews(1):
        return None
    (lines, width), by_pixel = raster.block_shapes[0], raster.interleaving == Interleaving.pixel
    down, across = chunk_counts(raster.shape, (lines, width))
    planes = 1 if by_pixel else raster.count
    first = int(raster.get_tag_item("BLOCK_OFFSET_0_0", "TIFF", 1) or 0)
    last = int(raster.get_tag_item(f"BLOCK_OFFSET_{across - 1}_{down - 1}", "TIFF", planes) or 0)
    line = width * np.dtype(raster.dtypes[0]).itemsize * raster.count // planes
    is_gapless = first > 0 and last - first == (down * across * planes - 1) * lines * line
    # Past its cache, GDAL does not notice that a file ends early.
    is_whole = last + (raster.height - (down - 1) * lines) * line <= file.size()
    return ("C" if by_pixel else "F") if is_gapless and is_whole else None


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
    if raster.nodata is None and not options.fill_missing and not _plain_order(file, raster):
        # GDAL shows one long strip as many lines, which have no place of their own.
        unsplit = rasterio.Env(GDAL_ENABLE_TIFF_SPLIT=False)
        with unsplit, _opened(file) if lines == 1 else nullcontext(raster) as stored:
            _refuse_unwritten(file, stored)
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
        return all(map(partial(raster.get_tag_item, tag, "TIFF"), numbers))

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
    known, columns = numbered | named, list(map(str, wanted or named))
    if unknown := [column for column in columns if column not in known]:
        raise ValueError(f"{name} has no band {unknown[0]!r}; it has: {listing(list(named))}")
    return [known[column] for column in columns], columns


def _read(bands: list[_Band], width: int, dtype: np.dtype, order: Any, rows: slice) -> np.ndarray:
    """`rows` are whole lines of the image. In the file's own `order`, they bypass GDAL's cache."""
    block = np.empty((rows.stop - rows.start, len(bands)), dtype, order or "F")
    planes, start = block.T.reshape(len(bands), -1, width, copy=False), 0
    window = (rows.start // width, rows.stop // width), (0, width)
    for file, group in groupby(bands, lambda band: band.file):
        own = list(group)
        with rasterio.Env(GTIFF_DIRECT_IO=bool(order)), _opened(file) as raster:
            _fill(planes[start : start + len(own)], own, raster, window)
        start += len(own)
    return block


def _read_directly(
    bands: list[_Band], width: int, order: str, size: int, rows: slice
) -> np.ndarray:
    block = _read(bands, width, bands[0].dtype, order, rows)
    if bands[0].file.size() < size:
        raise OSError("it has been truncated since it was opened")
    return block


def _fill(planes: np.ndarray, bands: list[_Band], raster: Any, window: Any) -> None:
    try:
        raster.read([band.number for band in bands], planes, window)
    except rasterio.RasterioIOError as error:  # Its own message only points to this one.
        raise OSError(f"it is truncated or damaged ({error.__cause__})") from error
    for missing in bands[0].decoder.masks(planes):
        np.copyto(planes, np.nan, where=missing)
    if bands[0].is_masked:
        np.copyto(planes, np.nan, where=raster.read_masks(1, window=window) == 0)
    for plane, band in zip(planes, bands, strict=True):
        if (band.scale, band.offset) != (1, 0):
            plane *= band.scale
            plane += band.offset
