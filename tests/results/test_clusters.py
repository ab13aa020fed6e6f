import json
from dataclasses import fields, replace

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp
import xarray as xr
import zarr

from rpdask.clustering.fit import fit
from rpdask.clustering.passes.buckets import bucket_codes
from rpdask.clustering.passes.labels import assign
from rpdask.clustering.settings import Settings
from rpdask.io import open_array, open_dataset
from rpdask.results.clusters import Labelled, load_model, save_model, write_clustering
from rpdask.results.marks import kind_of
from rpdask.results.rows import write_rows
from rpdask.results.staging import claim

pytestmark = pytest.mark.filterwarnings("error")
ROWS = (np.random.default_rng(0).normal(size=(300, 4)) + np.arange(300)[:, None] % 3 * 9).astype(
    "f4"
)


@pytest.fixture(scope="module")
def model():
    return fit(open_array(ROWS), Settings(n_clusters=3, on_invalid="skip"))


@pytest.fixture
def write(tmp_path, model, small_blocks, monkeypatch):
    for module in ("stores", "tables"):
        monkeypatch.setattr(f"rpdask.results.{module}.VECTOR_ROWS", 70)

    def write(name, source, model=model, overwrite=False, **options):
        dataset = open_dataset(source)
        labelled = Labelled(model, dataset, assign(dataset.rows, model), **options)
        with claim(tmp_path / name, overwrite=overwrite) as output:
            write_clustering([output], labelled)
        return tmp_path / name

    return write


@pytest.fixture
def expected(model):
    distances = np.linalg.norm(ROWS[:, None] - model.centers, axis=2)
    return distances.argmin(1), distances.min(1)


def assert_same(first, second):
    for field in fields(first):
        a, b = getattr(first, field.name), getattr(second, field.name)
        np.testing.assert_array_equal(a, b, strict=isinstance(a, np.ndarray))


def test_a_result_is_a_model_and_an_xarray_dataset(tmp_path, write, model, expected, client):
    write_rows(source := tmp_path / "rows.zarr", ROWS)
    codes = bucket_codes(open_array(source), model)
    path = write("out.zarr", source, codes=codes, run={"seconds": {"pilot": 1}})
    assert kind_of(path) == "clusters"
    assert_same(load_model(path), model)
    result, (labels, distances) = xr.open_zarr(path), expected
    assert result.centers.dims == ("cluster", "feature") and result.labels.dtype == np.int32
    np.testing.assert_array_equal(result.labels, labels)
    np.testing.assert_allclose(result.distances, distances, rtol=1e-4)
    np.testing.assert_array_equal(result["sizes"], [100] * 3)
    np.testing.assert_array_equal(result.codes, codes)
    assert result.worst_rows[0] == distances.argmax()
    assert distances.argmin() in result.nearest_rows[:, 0]
    assert result.attrs["inertia"] == pytest.approx((distances**2).sum(), rel=1e-4)
    assert result.attrs["settings"]["n_clusters"] == 3
    assert list(result.attrs["run"]["seconds"]) == ["pilot", "labels"]


def test_loading_refuses_what_it_cannot_trust(tmp_path, model):
    with pytest.raises(FileNotFoundError):
        load_model(path := tmp_path / "model.zarr")
    write_rows(path, ROWS)
    with pytest.raises(ValueError, match="holds rows; expected clusters"):
        load_model(path)
    save_model(path, model, overwrite=True)
    (path / "centers/c/0/0").unlink()
    with pytest.raises(ValueError, match="centers: chunks are missing"):
        load_model(path)
    metadata = json.loads((path / "zarr.json").read_text())
    metadata["attributes"]["rpdask"]["format"] = 99
    (path / "zarr.json").write_text(json.dumps(metadata))
    with pytest.raises(ValueError, match=r"format 99.*upgrade"):
        load_model(path)


@pytest.mark.parametrize("dims", [("time", "y", "x"), ("i", "row", "k")])
def test_nd_labels_come_back_with_their_coordinates(write, expected, dims):
    coords = {dims[0]: pd.date_range("2020", periods=2), dims[1]: np.arange(10) / 2, "crs": 4326}
    cube = xr.DataArray(ROWS.reshape(2, 10, 15, 4), coords, (*dims, "band"))
    dataset = open_dataset(cube, feature_dim="band")
    labels = xr.open_zarr(write("out.zarr", dataset)).labels
    xr.testing.assert_equal(labels, cube[..., 0].copy(data=expected[0].reshape(2, 10, 15)))
    table = pd.read_parquet(write("out.parquet", dataset))
    assert table.loc[166, list(dims)].tolist() == [pd.Timestamp("2020-01-02"), 0.5, 1]


@pytest.mark.parametrize("suffix", [".zarr", ".parquet", ".csv"])
def test_ids_go_with_the_labels(write, expected, suffix):
    frame = pd.DataFrame(ROWS.copy(), [f'a,"{i}' for i in range(300)])
    frame.iloc[5, 0] = np.nan
    write(f"out{suffix}", ROWS)
    path = write(f"out{suffix}", frame, overwrite=True)
    if suffix == ".zarr":
        table = pd.DataFrame({c: zarr.open(path)[f"{c}s"][:] for c in ("id", "label", "distance")})
    else:
        table = getattr(pd, f"read_{suffix[1:]}")(path)
    labels, distances = expected
    labels[5], distances[5] = -1, np.nan
    assert list(table) == ["id", "label", "distance"] and table.id.tolist() == list(frame.index)
    np.testing.assert_array_equal(table.label, labels)
    np.testing.assert_allclose(table.distance, distances, rtol=1e-4)


def test_an_id_stays_text_in_a_spreadsheet(write):
    frame = pd.DataFrame(ROWS[:3], ["=1+1", "@a", "b-c"])
    assert pd.read_csv(write("out.csv", frame)).id.tolist() == ["'=1+1", "'@a", "b-c"]
    assert pd.read_parquet(write("out.parquet", frame)).id.tolist() == list(frame.index)


def test_tables_hold_outlier_scores_when_outliers_are_sought(write, model):
    seeking = replace(model, settings=replace(model.settings, outliers=True))
    assert list(pd.read_csv(write("out.csv", ROWS, seeking)))[3:] == ["outlier_score"]


@pytest.mark.parametrize("copies", [1, 3])
def test_partition_groups_the_rows_by_cluster(write, expected, copies):
    rows = np.vstack([*[ROWS] * copies, np.full((1, 4), np.nan, "f4")])
    write("out.parquet", ROWS)
    path = write("out.parquet", rows, partition=True, overwrite=True)
    assert sorted(p.name for p in path.glob("label=*")) == [f"label={i}" for i in range(-1, 3)]
    table = pd.read_parquet(path).sort_values("id")
    np.testing.assert_array_equal(np.stack(table.vector), rows)
    np.testing.assert_array_equal(table.label.astype(int), [*np.tile(expected[0], copies), -1])
    for file in path.glob("label=[0-9]/*"):
        assert (np.diff(pq.read_table(file)["distance"]) >= 0).all()
    assert write("out.parquet", ROWS, overwrite=True).is_file()


def test_partition_as_csv_and_of_sparse_rows(write, expected):
    members = np.flatnonzero(expected[0] == 1)
    table = pd.read_csv(write("out.csv", ROWS, partition=True) / "label=1/part-0.csv")
    np.testing.assert_array_equal(table.sort_values("id").iloc[:, 2:].astype("f4"), ROWS[members])
    table = pd.read_parquet(write("out.parquet", sp.csr_array(ROWS), partition=True) / "label=1")
    np.testing.assert_array_equal(np.stack(table.sort_values("id")["values"]), ROWS[members])


@pytest.mark.parametrize("name", ["out.zarr", "out.csv"])
def test_a_bad_last_row_leaves_nothing(tmp_path, write, model, name):
    strict = replace(model, settings=replace(model.settings, on_invalid="raise"))
    with pytest.raises(ValueError, match="row 300"):
        write(name, np.vstack([ROWS, [np.nan] * 4]), strict)
    assert not list(tmp_path.iterdir())
