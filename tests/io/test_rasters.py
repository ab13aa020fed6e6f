"""GeoTIFF in and out, and where on the earth the results lie. rasterio and rioxarray judge."""

import fsspec
import numpy as np
import pytest
import rasterio
import rioxarray
import xarray as xr
from rasterio import Affine
from rasterio.control import GroundControlPoint

from rpdask import RPHash
from rpdask.cli import run
from rpdask.io import open_array, open_dataset
from rpdask.results.rows import write_rows
from rpdask.results.staging import claim
from tests.io.forms import write_geotiff

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:The data type")
NORTH_UP, TURNED = Affine(0.1, 0, 1 / 3, 0, -0.3, 50.7), Affine(3, 1, 5e5, 1, -3, 46e5)
# Two kinds of land, left and right, and one pixel of no data.
CUBE = (np.random.default_rng(0).integers(1, 9, (3, 10, 8)) + np.arange(8) // 4 * 90).astype("i2")
CUBE[1, 2, 3] = -9


def cluster(source, output, *flags):
    arguments = ["-k", "2", "--on-invalid", "skip", "--quiet", "-o", output, *flags]
    return run(["cluster", str(source), *map(str, arguments)])


def assert_is_the_map(labels):
    expected = np.broadcast_to(np.repeat([labels[0, 0], 1 - labels[0, 0]], 4), (10, 8)).copy()
    expected[2, 3] = -1
    np.testing.assert_array_equal(labels, expected)


@pytest.mark.parametrize("transform", [NORTH_UP, TURNED])
def test_the_place_survives_every_output(tmp_path, transform, small_blocks):
    write_geotiff(scene := tmp_path / "scene.tif", CUBE, nodata=-9, transform=transform)
    write_rows(tmp_path / "rows.zarr", scene)
    cluster(tmp_path / "rows.zarr", tmp_path / "map.tif")
    cluster(scene, tmp_path / "map.zarr")
    with rasterio.open(tmp_path / "map.tif") as raster:
        assert (raster.crs, raster.transform, raster.nodata) == ("EPSG:32633", transform, -1)
        assert_is_the_map(raster.read(1))
    model = RPHash(2, on_invalid="skip").fit(scene)
    for labels in (model.labels_, model.predict(scene), xr.open_zarr(tmp_path / "map.zarr").labels):
        assert (labels.rio.crs, labels.rio.nodata) == ("EPSG:32633", -1)
        assert labels.rio.transform().almost_equals(transform, 1e-9)
        assert_is_the_map(labels.to_numpy())


@pytest.mark.parametrize("dimensions", [("band", "lat", "lon"), ("lon", "band", "lat")])
def test_the_crs_of_netcdf_survives(tmp_path, dimensions):
    ticks = {"lat": np.float32(50.55 - 0.3 * np.arange(10)), "lon": 7.05 + 0.1 * np.arange(8)}
    # As GDAL writes it: a character, with the CF conventions' attributes.
    mapping = {
        "grid_mapping_name": "latitude_longitude",
        "crs_wkt": rasterio.CRS.from_epsg(4258).wkt,
    }
    values = ("band", "lat", "lon"), CUBE, {"_FillValue": -9, "grid_mapping": "earth"}
    data = xr.Dataset({"v": values, "earth": ((), np.bytes_(b" "), mapping)}, ticks)
    data.transpose(*dimensions).to_netcdf(source := tmp_path / "scene.nc")
    for output in ("map.zarr", "map.tif"):
        cluster(source, tmp_path / output, "--feature-dim", "band")
    stored = xr.open_zarr(tmp_path / "map.zarr", decode_coords="all")
    assert stored.labels.rio.crs == stored.distances.rio.crs == "EPSG:4258"
    with rasterio.open(tmp_path / "map.tif") as raster:
        assert raster.crs == "EPSG:4258"
        assert raster.transform.almost_equals(Affine(0.1, 0, 7, 0, -0.3, 50.7))
        assert_is_the_map(raster.read(1))


def test_a_crop_has_its_own_transform(tmp_path):
    write_geotiff(tmp_path / "scene.tif", CUBE, nodata=-9, transform=NORTH_UP)
    with rioxarray.open_rasterio(tmp_path / "scene.tif") as scene:
        write_rows(tmp_path / "crop.tif", open_dataset(scene[:, 2:3, 1::2], feature_dim="band"))
    with rasterio.open(tmp_path / "crop.tif") as raster:
        assert raster.transform.almost_equals(Affine(0.2, 0, 1 / 3 + 0.05, 0, -0.3, 50.1))
        crop = CUBE[:, 2:3, 1::2]
        np.testing.assert_array_equal(raster.read(), np.where(crop == -9, np.nan, crop))


def test_a_converted_grid_keeps_a_dimension_called_row(tmp_path):
    image = xr.DataArray(CUBE, {"row": np.arange(10) * 2}, ("band", "row", "feature"))
    write_rows(tmp_path / "rows.zarr", open_dataset(image, feature_dim="band"))
    dataset = open_dataset(tmp_path / "rows.zarr")
    xr.testing.assert_equal(dataset.unflatten(dataset.rows[:, 0]), image[0])


def test_control_points_survive_on_another_file_system(tmp_path):
    points = [GroundControlPoint(r, c, 7 + c, 50 - r, 0) for r, c in ((0, 0), (0, 8), (10, 0))]
    write_geotiff(tmp_path / "radar.tif", CUBE, gcps=points, crs="EPSG:4326", transform=None)
    write_rows(url := f"memory://{tmp_path}/copy.tif", tmp_path / "radar.tif")
    with fsspec.open(url) as stream, rasterio.open(stream) as raster:
        assert [(p.row, p.col, p.x, p.y) for p in raster.gcps[0]] == [
            (p.row, p.col, p.x, p.y) for p in points
        ]
        assert raster.gcps[1] == "EPSG:4326"
    np.testing.assert_array_equal(open_array(url), CUBE.reshape(3, -1).T)


def test_what_no_geotiff_can_hold_is_refused_before_the_fit(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("rpdask.operations.clustering.fit_many", None)
    np.save(tmp_path / "rows.npy", CUBE[0])
    uneven = xr.DataArray(CUBE, {"y": np.arange(10) ** 2}, ("band", "y", "x"), "v")
    uneven.to_netcdf(tmp_path / "uneven.nc")
    for name, cause in (("rows.npy", "needs a grid"), ("uneven.nc", "evenly spaced y")):
        assert cluster(tmp_path / name, tmp_path / "map.tif", "--feature-dim", 0)
        assert cause in capsys.readouterr().err and not (tmp_path / "map.tif").exists()


def test_only_our_own_unchanged_raster_is_replaced(tmp_path):
    write_geotiff(scene := tmp_path / "scene.tif", CUBE)
    write_geotiff(theirs := tmp_path / "theirs.tif", CUBE)
    for _ in range(2):
        with claim(ours := tmp_path / "ours.tif", overwrite=True) as claimed:
            write_rows(claimed, scene)
    with rasterio.open(ours, "r+") as raster:
        raster.write(CUBE + 1)
    for output in (theirs, ours):
        with (
            pytest.raises(FileExistsError, match="not an rpdask result"),
            claim(output, overwrite=True) as claimed,
        ):
            write_rows(claimed, scene)


def test_files_on_one_grid_are_bands(tmp_path):
    for number, band, dtype in zip((2, 3, 10), CUBE, ("u1", "i2", "f4"), strict=True):
        nodata = -9 if dtype == "i2" else None
        write_geotiff(tmp_path / f"B{number}.TIF", band[None].astype(dtype), nodata=nodata)
    expected = np.where(CUBE == -9, np.nan, CUBE).reshape(3, -1).T
    np.testing.assert_array_equal(open_array(tmp_path), expected)
    dataset = open_dataset(tmp_path, columns=["3", "1"], weights=tmp_path / "B2.TIF")
    np.testing.assert_array_equal(dataset.rows, expected[:, [2, 0]])
    np.testing.assert_array_equal(dataset.weights, expected[:, 0])
    write_geotiff(tmp_path / "B11.TIF", CUBE[:1], transform=TURNED)
    with pytest.raises(ValueError, match=r"B11\.TIF lie on different grids"):
        open_array(tmp_path)


def test_bands_by_description(tmp_path):
    write_geotiff(path := tmp_path / "scene.tif", CUBE)
    with rasterio.open(path, "r+") as raster:
        raster.descriptions = "red", "green", "nir"
    assert open_dataset(path).columns == ["red", "green", "nir"]
    np.testing.assert_array_equal(open_array(path, columns=["nir", "1"]).T[0], CUBE[2].ravel())
    with pytest.raises(ValueError, match="no band 'blue'; it has: red, green, nir"):
        open_array(path, columns=["blue"])


def test_rasters_that_would_lose_pixels_are_refused(tmp_path):
    for append in ("no", "yes"):
        write_geotiff(tmp_path / "pages.tif", CUBE, append_subdataset=append)
    write_geotiff(
        tmp_path / "half.tif", CUBE * (np.arange(10) < 4)[:, None], sparse_ok=True, blockysize=2
    )
    write_geotiff(
        tmp_path / "band.tif", CUBE * [[[1]], [[0]], [[0]]], sparse_ok=True, interleave="band"
    )
    write_geotiff(cut := tmp_path / "cut.tif", CUBE)
    cut.write_bytes(cut.read_bytes()[:-30])
    causes = {"pages": "2 pages", "half": "rows 4 to 5", "band": "no tiles", "cut": "truncated"}
    for name, cause in causes.items():
        with pytest.raises((ValueError, OSError), match=rf"{name}\.tif.*{cause}"):
            open_array(tmp_path / f"{name}.tif").compute()
    assert open_array(tmp_path / "half.tif", fill_missing=True)[-1].sum().compute() == 0
    with rasterio.open(cut) as raster, pytest.raises(ValueError, match="pass its path"):
        open_array(raster)


@pytest.mark.parametrize("nodata", [-3.4028230607370965e38, -3.40282e38, -3.4e38, 3.4e38])
def test_nodata_at_the_end_of_float32_may_be_rounded(tmp_path, nodata):
    cube = np.where(CUBE == -9, np.sign(nodata) * np.finfo("f4").max, CUBE).astype("f4")
    write_geotiff(scene := tmp_path / "scene.tif", cube, nodata=nodata, transform=NORTH_UP)
    with rasterio.open(scene) as raster, rioxarray.open_rasterio(scene) as image:
        expected = raster.read(masked=True).filled(np.nan).reshape(3, -1).T
        assert np.isnan(expected).sum() == 1
        np.testing.assert_array_equal(open_array(scene), expected)
        np.testing.assert_array_equal(open_array(image, feature_dim="band"), expected)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("tag", [None, -9999, -np.inf])
def test_the_end_of_a_float_type_is_no_data_without_its_tag(tmp_path, dtype, tag):
    cube = np.where(CUBE == -9, np.finfo(dtype).min, CUBE).astype(dtype)
    write_geotiff(scene := tmp_path / "scene.tif", cube, nodata=tag)
    expected = np.where(CUBE == -9, np.nan, CUBE).reshape(3, -1).T
    with rioxarray.open_rasterio(scene) as image:
        for source in (scene, image):
            np.testing.assert_array_equal(open_array(source, feature_dim="band"), expected)
    np.testing.assert_array_equal(open_array(cube, feature_dim=0, nodata=-1.8e308), expected)


@pytest.mark.filterwarnings("ignore:.* differ across bands")
@pytest.mark.parametrize("scales", [(2, 2, 2), (0.5, 2, -4)])
@pytest.mark.parametrize("offsets", [(7, 7, 7), (0, 100, -3)])
def test_each_band_has_its_own_scale_and_offset(tmp_path, scales, offsets):
    write_geotiff(scene := tmp_path / "scene.tif", CUBE, nodata=-9)
    with rasterio.open(scene, "r+") as raster:
        raster.scales, raster.offsets = scales, offsets
    expected = np.where(CUBE == -9, np.nan, CUBE).reshape(3, -1).T * scales + offsets
    np.testing.assert_array_equal(open_array(scene), expected)
    for how in ("cache", "masked", "mask_and_scale", "chunks"):
        with rioxarray.open_rasterio(scene, **{how: True}) as image:
            for source, columns in (
                (image, [0, 1, 2]),
                (image.sel(band=[3, 2]), [2, 1]),
                (image.assign_coords(band=list("rgb")).transpose(), None),
            ):
                rows = open_array(source.transpose("y", "x", ...), feature_dim="band")
                np.testing.assert_array_equal(rows, expected[:, columns or slice(None)])
    if len(set(scales)) > 1:
        with rioxarray.open_rasterio(scene) as image, pytest.raises(ValueError, match="scales"):
            open_array((image * 0.5).assign_attrs(image.attrs), feature_dim="band")


def test_a_world_file_places_a_remote_image(tmp_path):
    write_geotiff(tmp_path / "scene.tif", CUBE, transform=TURNED, PROFILE="BASELINE", TFW="YES")
    fsspec.filesystem("memory").put(str(tmp_path), str(tmp_path), recursive=True)
    for source in (tmp_path / "scene.tif", f"memory://{tmp_path}/scene.tif"):
        assert open_dataset(source).unflatten(np.zeros(80)).rio.transform() == TURNED


LAYOUTS = [
    {"interleave": interleave, **blocks}
    for interleave in ("pixel", "band")
    for blocks in ({"blockysize": 8}, {"tiled": True, "blockxsize": 16, "blockysize": 16})
]


def opened_for_writing(path, dtype, **profile):
    size = {"count": 3, "height": 45, "width": 40, "transform": Affine.scale(2, -2)}
    return rasterio.open(path, "w", "GTiff", dtype=dtype, **size, **profile)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("dtype", "profile"),
    [
        ("uint8", {}),
        ("uint8", {"nodata": 7}),
        ("uint16", {"nbits": 11}),
        ("int16", {"endianness": "big"}),
        ("float32", {"nbits": 16}),
        ("float32", {"nodata": 7, "bigtiff": "yes"}),
        ("float64", {"endianness": "big"}),
    ],
)
def test_uncompressed_pixels_come_as_written(tmp_path, small_blocks, layout, dtype, profile):
    cube = np.random.default_rng(0).integers(0, 200, (3, 45, 40)).astype(dtype)
    with opened_for_writing(path := tmp_path / "a.tif", dtype, **layout, **profile) as raster:
        raster.write(cube)
    rows = np.where(cube == profile.get("nodata"), np.nan, cube).reshape(3, -1).T
    np.testing.assert_array_equal(open_array(path), rows)
    np.testing.assert_array_equal(open_array(path, columns=["3", "1"]), rows[:, [2, 0]])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_uncompressed_pixels_that_are_absent_are_never_zeros(tmp_path, layout):
    cube = np.ones((3, 45, 40), "float32")
    with opened_for_writing(path := tmp_path / "cut.tif", "float32", **layout) as raster:
        raster.write(cube)
    path.write_bytes(path.read_bytes()[:-3000])
    with pytest.raises(OSError, match="truncated"):
        open_array(path).compute()

    path = tmp_path / "gap.tif"
    with opened_for_writing(path, "float32", sparse_ok=True, **layout) as raster:
        for top, bottom in (0, 16), (32, 45):
            raster.write(cube[:, top:bottom], window=((top, bottom), (0, 40)))
    with pytest.raises(ValueError, match="no tiles are stored"):
        open_array(path)

    path = tmp_path / "nodata.tif"
    with opened_for_writing(path, "float32", sparse_ok=True, nodata=-1, **layout) as raster:
        raster.write(cube[:, :16], window=((0, 16), (0, 40)))
    cube[:, 16:] = np.nan
    np.testing.assert_array_equal(open_array(path), cube.reshape(3, -1).T)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_file_that_is_cut_once_it_is_open_is_refused(tmp_path, layout):
    with opened_for_writing(path := tmp_path / "a.tif", "uint16", **layout) as raster:
        raster.write(np.ones((3, 45, 40), "uint16"))
    rows = open_array(path)
    path.write_bytes(path.read_bytes()[:-3000])
    with pytest.raises(OSError, match="truncated"):
        rows.compute()


@pytest.mark.parametrize("interleave", ["pixel", "band"])
@pytest.mark.parametrize("compress", [None, "deflate"])
def test_one_long_strip_is_whole(tmp_path, interleave, compress):
    cube = np.random.default_rng(0).integers(1, 200, (3, 2001, 10), "uint8")
    write_geotiff(
        path := tmp_path / "a.tif", cube, blockysize=2001, interleave=interleave, compress=compress
    )
    np.testing.assert_array_equal(
        open_array(path, columns=[3, 1]), cube.reshape(3, -1).T[:, [2, 0]]
    )
