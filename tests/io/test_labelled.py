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
