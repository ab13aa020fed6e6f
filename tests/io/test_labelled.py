import netCDF4
import numpy as np
import pytest
import xarray as xr

from rpdask.io import open_dataset

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:The data type")


@pytest.fixture
def image():
    values = np.arange(1, 1 + 3 * 10 * 8, dtype=np.int16).reshape(3, 10, 8)
    values[1, 2, 3] = -9
    coords = {"band": ["r", "g", "b"], "y": np.arange(10) / 2, "x": -np.arange(8), "crs": 4326}
    return xr.DataArray(values, coords, ("band", "y", "x"), "image", {"nodata": -9})


@pytest.mark.parametrize("form", ["memory", "chunked", "dataset", "zarr", "netcdf"])
def test_values_come_back_with_their_coordinates(tmp_path, image, form, small_blocks):
    source = {"chunked": image.chunk(2), "dataset": image.to_dataset()}.get(form, image)
    if form == "zarr":
        image.chunk(4).to_zarr(source := tmp_path / "image.zarr")
    if form == "netcdf":
        image.to_netcdf(source := tmp_path / "image.nc", engine="h5netcdf")
    dataset = open_dataset(source, feature_dim="band")
    assert dataset.columns == ["r", "g", "b"] and dataset.rows.shape == (80, 3)
    green = image.sel(band="g", drop=True)
    xr.testing.assert_equal(dataset.unflatten(dataset.rows[:, 1]), green.where(green != -9))


def test_the_feature_dimension_must_be_named(image):
    for options in ({}, {"feature_dim": "colour"}):
        with pytest.raises(ValueError, match="set feature_dim to one of: band, y, x"):
            open_dataset(image, **options)


def test_variables_as_features_and_weights(image):
    bands = image.to_dataset("band").assign(area=image[0].T.drop_vars("band"))
    dataset = open_dataset(bands, columns=["b", "r"], weights="area")
    np.testing.assert_array_equal(dataset.rows, image.values[[2, 0]].reshape(2, -1).T)
    np.testing.assert_array_equal(dataset.weights, image.values[0].ravel())
    assert open_dataset(bands, feature_dim="variable", weights="area").columns == ["r", "g", "b"]


@pytest.mark.parametrize("feature_dim", ["band", 0])
def test_packed_values_and_absent_chunks_in_zarr(tmp_path, image, feature_dim):
    packing = {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -1, "chunks": (3, 5, 8)}
    data = image.where(image != -9).drop_attrs() / 2
    data.to_zarr(path := tmp_path / "image.zarr", encoding={"image": packing})
    rows = open_dataset(path, feature_dim=feature_dim).rows
    np.testing.assert_array_equal(rows, data.values.reshape(3, -1).T)
    assert not rows.dask.keys() & open_dataset(path, feature_dim=feature_dim).rows.dask.keys()
    (path / "image/c/0/1/0").unlink()
    with pytest.raises(ValueError, match="rows 5 to 9 x 0 to 7"):
        open_dataset(path, feature_dim=feature_dim)


def test_bounds_and_other_descriptions_are_no_features(tmp_path):
    grid = ("lat", "lon"), np.ones((3, 4))
    data = xr.Dataset(
        {"tas": (*grid, {"cell_measures": "area: area"}), "pr": grid, "area": grid},
        {"lat": ("lat", [1.0, 2, 3], {"bounds": "edges"})},
    ).assign(edges=(("lat", "side"), np.ones((3, 2))))
    data.to_netcdf(tmp_path / "a.nc")
    for source in (
        data,
        tmp_path / "a.nc",
        xr.open_dataset(tmp_path / "a.nc", decode_coords="all"),
    ):
        dataset = open_dataset(source, feature_dim="variable", weights="area")
        assert dataset.columns == ["tas", "pr"] and dataset.weights.shape == (12,)
    with pytest.raises(ValueError, match=r"different grids.*edges\(lat side\)"):
        open_dataset(data.drop_attrs(), feature_dim="variable")


@pytest.mark.parametrize("name", ["a.nc", "a.zarr"])
def test_a_group_sees_the_coordinates_above_it(tmp_path, image, name):
    tree = xr.DataTree.from_dict({"/": xr.Dataset(coords=image.coords), "geo": image.to_dataset()})
    (tree.to_zarr if name == "a.zarr" else tree.to_netcdf)(tmp_path / name)
    for source, array in (
        (tmp_path / name, None),
        (tmp_path / name, "geo/image"),
        (tree, "geo/image"),
    ):
        dataset = open_dataset(source, array=array, feature_dim="band")
        xr.testing.assert_equal(dataset.unflatten(dataset.rows[:, 0]), image[0].drop_vars("band"))
    with pytest.raises(ValueError, match="it holds: geo/image"):
        open_dataset(tmp_path / name, array="sea/image", feature_dim="band")


@pytest.mark.parametrize(
    ("attrs", "first"),
    [
        ({"units": "days since 1960-01-01"}, "1960-03-01"),
        ({"units": "days since 1960-01-01", "calendar": "noleap"}, "1960-03-02"),
        ({"units": "months since 1960-01-01"}, "60"),
    ],
)
def test_calendars(tmp_path, attrs, first):
    wet = ("time", "y"), np.ones((2, 3)), {"units": "days"}
    xr.Dataset({"wet": wet}, {"time": ("time", [60, 61], attrs)}).to_netcdf(tmp_path / "a.nc")
    dataset = open_dataset(tmp_path / "a.nc")
    assert str(dataset.grid.coords["time"].to_numpy()[0]).startswith(first)
    assert dataset.rows.sum().compute() == 6


@pytest.mark.parametrize("suffix", ["nc", "zarr"])
@pytest.mark.parametrize("along", ["y", "x", "band"])
def test_files_are_joined_where_their_coordinates_differ(tmp_path, image, along, suffix):
    for i, where in enumerate((slice(2), slice(2, None))):
        part = image.isel({along: where})
        (part.to_zarr if suffix == "zarr" else part.to_netcdf)(tmp_path / f"{i}.{suffix}")
    dataset, whole = (open_dataset(s, feature_dim="band") for s in (f"{tmp_path}/*", image))
    np.testing.assert_array_equal(dataset.rows, whole.rows)
    assert dataset.columns == whole.columns and dataset.grid.coords.equals(whole.grid.coords)


def test_files_without_coordinates_follow_one_another(tmp_path):
    for i, count in enumerate((3, 3, 2)):
        variables = {"v": (("n", "f"), np.full((count, 2), i)), "id": ("n", [f"p{i}"] * count)}
        xr.Dataset(variables).to_netcdf(tmp_path / f"{i}.nc")
    assert open_dataset(f"{tmp_path}/[01].nc").rows.shape == (6, 2)
    dataset = open_dataset(tmp_path, id_column="id")
    assert dataset.ids.compute().tolist() == [
        f"p{i}" for i in dataset.rows[:, 0].compute().astype(int)
    ]


@pytest.mark.parametrize(
    "change", [lambda a: a.rename("other"), lambda a: a[::-1], lambda a: a[:, 1:, 1:]]
)
def test_files_that_do_not_fit_are_refused(tmp_path, image, change):
    image.to_netcdf(tmp_path / "1.nc")
    change(image).to_netcdf(tmp_path / "2.nc")
    with pytest.raises(ValueError, match="do not fit end to end"):
        open_dataset(tmp_path, feature_dim="band")


def test_a_range_does_not_outlive_arithmetic(tmp_path, image):
    image.drop_attrs().assign_attrs(valid_min=np.int16(0)).to_netcdf(tmp_path / "a.nc")
    with xr.open_dataarray(tmp_path / "a.nc") as opened, xr.set_options(keep_attrs=True):
        assert np.isnan(open_dataset(opened, feature_dim=0).rows).sum().compute() == 1
        assert not np.isnan(open_dataset(opened - 100, feature_dim=0).rows).any().compute()


def test_gdal_marks_apply_before_unpacking(tmp_path, image):
    image.assign_attrs(scale_factor=0.1).to_netcdf(path := tmp_path / "a.nc")
    for source in (path, xr.load_dataarray(path)):
        assert np.isnan(open_dataset(source, feature_dim=0).rows).sum().compute() == 1


@pytest.mark.parametrize("version", ["CLASSIC", "64BIT_OFFSET", "64BIT_DATA"])
@pytest.mark.parametrize(("length", "others"), [(5, 1), (None, 0), (None, 1)])
def test_a_truncated_classic_file_is_refused(tmp_path, version, length, others):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w", format=f"NETCDF3_{version}") as file:
        file.title, dimensions = (
            "odd",
            (file.createDimension("n", length), file.createDimension("m", 3)),
        )
        for name in ["other"] * others + ["v"]:
            file.createVariable(name, "i2", dimensions, fill_value=9)[:5] = np.full((5, 3), 257)
    whole = path.read_bytes()
    path.write_bytes(whole[: whole.rindex(b"\1") + 1])
    assert open_dataset(path, array="v").rows.min().compute() == 257
    path.write_bytes(whole[: whole.rindex(b"\1")])
    with pytest.raises(ValueError, match=r"a\.nc: it is truncated"):
        open_dataset(path, array="v")


def test_a_full_byte_is_data_and_an_unwritten_one_is_refused(tmp_path):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w") as file:
        file.createDimension("n", 4)
        file.createVariable("white", "u1", (file.createDimension("m", 4), "n"))[:] = 255
        file.createVariable("half", "u1", ("m", "n"), chunksizes=(2, 4))[:2] = 1
    assert open_dataset(path, array="white").rows.min().compute() == 255
    with pytest.raises(ValueError, match="never written for rows 2 to 3"):
        open_dataset(path, array="half")


@pytest.mark.parametrize("shape", [(4000, 5), (5, 80, 50)])
@pytest.mark.parametrize("stored", [{}, {"chunksizes": 4}])
def test_a_large_variable_that_xarray_has_not_read_stays_in_its_file(
    tmp_path, small_blocks, shape, stored
):
    dims = ("row", "band") if len(shape) == 2 else ("band", "y", "x")
    values = np.random.default_rng(0).normal(size=shape)
    encoding = {"v": {key: (length,) * len(shape) for key, length in stored.items()}}
    xr.Dataset({"v": (dims, values)}).to_netcdf(tmp_path / "a.nc", encoding=encoding)
    with xr.open_dataset(tmp_path / "a.nc") as source:
        data = open_dataset(source, feature_dim="band")
        rows = np.moveaxis(values, dims.index("band"), -1).reshape(-1, 5)
        np.testing.assert_array_equal(data.rows, rows)
        assert data.in_memory
        assert not source["v"].variable._in_memory
