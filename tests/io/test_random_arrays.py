"""Random arrays, written by a format's own library in random layouts, against what it reads."""

import tempfile
import warnings
from pathlib import Path
from unittest import mock

import anndata
import dask
import h5py
import ml_dtypes
import netCDF4
import numpy as np
import pandas as pd
import pytest
import rasterio
import scipy.sparse as sp
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

from rpdask.io import open_array, open_dataset
from tests.io.forms import write_geotiff

DTYPES = st.sampled_from(["i1", "u1", "i2", "u2", "i4", "u4", "i8", "f4", "f8"])
SHAPES = st.lists(st.integers(1, 7), min_size=2, max_size=3).map(tuple)


def trials(count):
    """Runs `test(draw, folder)`, with blocks so small that these arrays have several."""

    def decorate(test):
        @settings(max_examples=count, derandomize=True, deadline=None, database=None)
        @given(data=st.data())
        def run(data):
            with (
                tempfile.TemporaryDirectory() as folder,
                mock.patch("rpdask.io.chunking.BLOCK_VALUES", 24),
                dask.config.set(scheduler="synchronous"),
                warnings.catch_warnings(action="ignore"),
            ):
                test(data.draw, Path(folder))

        return run

    return decorate


def random_values(draw, shape, dtype):
    """From 1 to 20, so that marks and bounds meet some, and no chunk is all fill."""
    return np.random.default_rng(draw(st.integers(0, 99))).integers(1, 21, shape).astype(dtype)


def chunks_within(draw, shape):
    return tuple(draw(st.integers(1, length)) for length in shape)


def as_rows(values, axis):
    return np.moveaxis(values, axis, -1).reshape(-1, values.shape[axis])


def cf_attributes(draw, dtype):
    number = st.integers(1, 20).map(np.dtype(dtype).type)
    real = draw(st.sampled_from([np.float32, np.float64]))
    optional = {
        "missing_value": number | st.lists(number, min_size=2, max_size=2).map(np.array),
        "scale_factor": st.sampled_from([0.01, -2, 1]).map(real),
        "add_offset": st.sampled_from([0, 273.15]).map(real),
        "_FillValue": number,
    }
    return draw(st.fixed_dictionaries({}, optional=optional)), number


@trials(60)
def test_netcdf_is_read_as_netcdf4_reads_it(draw, folder):
    shape, dtype = draw(SHAPES), draw(DTYPES)
    attrs, number = cf_attributes(draw, dtype)
    ranges = {"valid_min": number, "valid_max": number, "valid_range": st.tuples(number, number)}
    attrs |= draw(st.fixed_dictionaries({}, optional=ranges))
    values = random_values(draw, shape, dtype)
    if dtype[0] == "i" and draw(st.booleans()):
        attrs["_Unsigned"], values.flat[0] = "true", -3
    is_classic = dtype in ("i1", "i2", "i4", "f4", "f8") and draw(st.booleans())
    group = "" if is_classic else draw(st.sampled_from(["", "sea/deep/"]))
    path = folder / ("v.nc" if is_classic else draw(st.sampled_from(["v.nc", "v.h5"])))
    dimensions, axis = "abc"[: len(shape)], draw(st.integers(0, len(shape) - 1))
    with netCDF4.Dataset(path, "w", format="NETCDF3_CLASSIC" if is_classic else "NETCDF4") as file:
        for name, length in zip(dimensions, shape, strict=True):
            file.createDimension(name, length)
        is_chunked = not is_classic and draw(st.booleans())
        layout = {"chunksizes": chunks_within(draw, shape), "zlib": True} if is_chunked else {}
        fill = attrs.pop("_FillValue", None)
        variable = file.createVariable(
            f"{group}v", dtype, tuple(dimensions), fill_value=fill, **layout
        )
        has_fill = fill is not None or (dtype[1] != "1" and "_Unsigned" not in attrs)
        written = draw(st.integers(1, shape[0])) if has_fill else shape[0]
        variable[:written] = values[:written]
        variable.setncatts(attrs)
    with netCDF4.Dataset(path) as file:
        try:
            expected = as_rows(file[f"{group}v"][...].astype(float).filled(np.nan), axis)
        except TypeError:  # netCDF4 cannot mask unsigned values with its signed default fill.
            return
    sources = [(path, axis), (path, dimensions[axis])]
    with xr.open_dataset(path, group=group or None, mask_and_scale=draw(st.booleans())) as opened:
        for source, feature_dim in (*sources, (opened, axis)):
            rows = open_array(source, feature_dim=feature_dim)
            assert rows.compute().dtype == rows.dtype
            np.testing.assert_allclose(rows, expected, rtol=1e-6)


@trials(25)
def test_labelled_zarr_is_read_as_xarray_reads_it(draw, folder):
    shape, dtype = draw(SHAPES), draw(DTYPES)
    attrs, _ = cf_attributes(draw, dtype)
    attrs.pop("missing_value" if "_FillValue" in attrs else "", None)
    dimensions, axis = "abc"[: len(shape)], draw(st.integers(0, len(shape) - 1))
    stored = xr.Dataset({"v": (tuple(dimensions), random_values(draw, shape, dtype), attrs)})
    stored.to_zarr(
        path := folder / "v.zarr",
        zarr_format=draw(st.sampled_from([2, 3])),
        consolidated=draw(st.booleans()),
        encoding={"v": {"chunks": chunks_within(draw, shape)}},
        write_empty_chunks=True,
    )
    expected = as_rows(xr.open_zarr(path)["v"].to_numpy(), axis)
    for source, feature_dim in ((path, axis), (path, dimensions[axis]), (path / "v", axis)):
        np.testing.assert_array_equal(open_array(source, feature_dim=feature_dim), expected)


@trials(40)
def test_zarr_is_read_or_refused_for_absent_rows(draw, folder):
    shape, axis = draw(SHAPES), draw(st.sampled_from([0, -1]))
    values, chunks = random_values(draw, shape, draw(DTYPES)), chunks_within(draw, shape)
    layout = draw(st.sampled_from([{}, {"zarr_format": 2}, {"compressors": None}, {"shards": 2}]))
    if "shards" in layout:
        layout = {"shards": tuple(2 * length for length in chunks)}
    array = zarr.create_array(folder, shape=shape, dtype=values.dtype, chunks=chunks, **layout)
    cut = draw(st.integers(0, len(shape) - 1))
    written = (slice(None),) * cut + (slice(chunks[cut] * draw(st.integers(1, 4))),)
    array[written] = values[written]
    expected = as_rows(array[...], axis)
    np.testing.assert_array_equal(open_array(folder, feature_dim=axis, fill_missing=True), expected)
    if expected.any(axis=1).all():
        np.testing.assert_array_equal(open_array(folder, feature_dim=axis), expected)
    else:
        with pytest.raises(ValueError, match=r"stored for rows.*fill_missing"):
            open_array(folder, feature_dim=axis).compute()


@trials(60)
def test_hdf5_is_read_or_refused_for_unwritten_chunks(draw, folder):
    shape, axis = draw(SHAPES), draw(st.sampled_from([0, 1, -1]))
    values = random_values(draw, shape, draw(st.sampled_from("<>")) + draw(DTYPES))
    chunks = chunks_within(draw, shape) if draw(st.booleans()) else None
    compression = chunks and draw(st.sampled_from([None, "gzip", "lzf"]))
    cut = draw(st.integers(0, len(shape) - 1))
    length = (chunks or shape)[cut] * draw(st.integers(0, 7))
    with h5py.File(
        path := folder / "x.h5", "w", libver=draw(st.sampled_from([None, "latest"]))
    ) as f:
        array = f.create_dataset("x", shape, values.dtype, chunks=chunks, compression=compression)
        if length:
            written = (slice(None),) * cut + (slice(length),)
            array[written] = values[written]
        expected = as_rows(array[...], axis)
    np.testing.assert_array_equal(open_array(path, feature_dim=axis, fill_missing=True), expected)
    if expected.all():
        np.testing.assert_array_equal(open_array(path, feature_dim=axis), expected)
    else:
        with pytest.raises(ValueError, match=r"x\.h5/x.*fill_missing"):
            open_array(path, feature_dim=axis)


@trials(30)
def test_numpy_files(draw, folder):
    shape, axis = draw(SHAPES), draw(st.sampled_from([0, 1, -1]))
    values = random_values(draw, shape, draw(st.sampled_from("<>")) + draw(DTYPES))
    values = np.asarray(values, order=draw(st.sampled_from("CF")))
    save = draw(st.sampled_from([np.save, np.savez, np.savez_compressed]))
    save(folder / "x", values)
    for source in (folder, values):
        np.testing.assert_array_equal(open_array(source, feature_dim=axis), as_rows(values, axis))


@trials(12)
def test_anndata_ids_and_weights(draw, folder):
    count = draw(st.integers(2, 9))
    values = random_values(draw, (count, 5), "f4") // 10
    names = [2**53 + i // 2 for i in range(count)] if draw(st.booleans()) else list("aabcdefgh")
    kinds = ["category", "Int64" if isinstance(names[0], int) else "string"]
    ids = pd.Series(names[:count], dtype=draw(st.sampled_from(kinds)))
    weights = pd.Series(range(count), dtype=draw(st.sampled_from(["Int64", "category", "f8"])))
    if has_gap := draw(st.booleans()):
        ids[1] = weights[1] = None
    obs = pd.DataFrame({"name": ids, "w": weights}).set_axis([f"c{i}" for i in range(count)])
    data = anndata.AnnData(draw(st.sampled_from([np.array, sp.csr_matrix]))(values + 1), obs)
    path = folder / draw(st.sampled_from(["a.h5ad", "a.zarr"]))
    with anndata.settings.override(allow_write_nullable_strings=True):
        (data.write_zarr if path.suffix == ".zarr" else data.write_h5ad)(path)
    expected = ["" if pd.isna(x) else str(x) if has_gap else x for x in ids]
    for source in (data, path):
        dataset = open_dataset(source, id_column="name", weights="w")
        assert dataset.ids.compute().tolist() == expected
        np.testing.assert_array_equal(dataset.weights, weights.astype(float))
        np.testing.assert_array_equal(sp.csr_array(dataset.rows.compute()).toarray(), values + 1)
        assert open_dataset(source).ids.compute().tolist() == obs.index.tolist()


@trials(25)
def test_safetensors_are_read_as_their_library_reads_them(draw, folder):
    dtypes = DTYPES | st.sampled_from(["?", "f2", "u8", ml_dtypes.bfloat16])
    names = draw(
        st.lists(st.sampled_from(["a", "é", "h.0/w"]), min_size=1, max_size=3, unique=True)
    )
    tensors = {name: random_values(draw, draw(SHAPES), draw(dtypes)) for name in names}
    save_file(tensors, path := folder / "x.safetensors")
    axis = draw(st.sampled_from([0, 1, -1]))
    for name, values in load_file(path).items():
        rows = open_array(path, array=name, feature_dim=axis)
        np.testing.assert_array_equal(rows, as_rows(values.astype(float), axis))


@trials(40)
def test_geotiff_is_read_as_rasterio_reads_it(draw, folder):
    count, size = draw(st.integers(1, 5)), draw(st.tuples(st.integers(1, 35), st.integers(1, 18)))
    values = random_values(draw, (count, *size), draw(DTYPES))
    tiles = {"tiled": True, "blockxsize": 16, "blockysize": 16}
    profile = draw(st.sampled_from([{}, {"blockysize": 2}, tiles])) | {
        "compress": draw(st.sampled_from(["none", "deflate", "zstd"])),
        "interleave": draw(st.sampled_from(["pixel", "band"])),
        "endianness": draw(st.sampled_from(["little", "big"])),
        "nodata": draw(st.none() | st.integers(1, 20)),
    }
    if count == 4:  # In bytes, the last is an alpha band.
        values[3, 0, 0] = 0
    write_geotiff(path := folder / "x.tif", values, **profile)
    with rasterio.open(path, "r+") as raster:
        if draw(st.booleans()):
            raster.scales, raster.offsets = np.arange(1, count + 1) / 4, -np.arange(count)
        if profile["nodata"] is None and draw(st.booleans()):
            raster.write_mask(values[0] > 3)
    with rasterio.open(path) as raster:
        stored = raster.read(masked=True).astype(float).filled(np.nan)
        expected = as_rows(stored, 0) * raster.scales + raster.offsets
    rows = open_array(path).compute()
    is_valid = ~np.isnan(expected).any(axis=1)
    np.testing.assert_array_equal(~np.isnan(rows).any(axis=1), is_valid)
    np.testing.assert_array_equal(rows[is_valid], expected[is_valid])
