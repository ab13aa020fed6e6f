"""format_1.zip holds results as the first format stored them. Never write them again.

A clustering is at its root. Each result in more/ is of ROWS, with ids a to e and columns x and y.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr

import rpdask
from rpdask.operations.summaries import load_summaries
from rpdask.results.marks import kind_of

ROWS = np.array([[0, 0], [0, 2], [10, 10], [10, 12], [10, 14]], np.float32)


@pytest.fixture
def kept(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format_1.zip"), tmp_path / "result.zarr")
    for result in (tmp_path / "result.zarr/more").iterdir():
        result.rename(tmp_path / result.name)
    return tmp_path


def assert_whole(record, path):
    """Every array and setting in the store has come back, as zarr itself reads it."""
    group = zarr.open_group(path, mode="r")
    assert list(group.arrays())
    for name, array in group.arrays():
        np.testing.assert_array_equal(getattr(record, name), array[...], name)
    for name, value in group.attrs.get("settings", {}).items():
        assert getattr(record.settings, name) == value
    for name in group.attrs.keys() - {"settings", "run", "rpdask"}:
        assert getattr(record, name) == group.attrs[name]


def test_a_clustering_loads_and_predicts(kept):
    model = rpdask.load(kept / "result.zarr")
    order = model.cluster_centers_[:, 0].argsort()
    assert model.cluster_centers_[order].tolist() == [[0, 1], [10, 12]]
    assert model.cluster_sizes_[order].tolist() == [2, 3] and model.inertia_ == 10
    np.testing.assert_array_equal(model.labels_, order[[0, 0, 1, 1, 1]])
    np.testing.assert_array_equal(model.predict(ROWS), model.labels_)
    assert model.bucket_codes(ROWS).shape == (5, 1)


def test_a_stream_goes_on(kept):
    model = rpdask.load(kept / "stream.zarr")
    assert_whole(model.model_, kept / "stream.zarr")
    assert_whole(model.model_.stream, kept / "stream.zarr/stream")
    assert (model.half_life, list(model.feature_names_in_)) == (1000, ["x", "y"])
    model.partial_fit(ROWS + 2)
    np.testing.assert_allclose(sorted(model.cluster_centers_.tolist()), [[1, 2], [11, 13]], 0.01)


def test_a_summary_merges(kept):
    assert_whole(*load_summaries([kept / "summary.zarr"]), kept / "summary.zarr")
    model = rpdask.RPHash(2, random_state=0).merge([kept / "summary.zarr"])
    np.testing.assert_allclose(
        sorted(model.cluster_centers_.tolist()), [[0, 1], [10, 12]], atol=1e-5
    )
    assert model.inertia_ == pytest.approx(10, 1e-4)


def test_a_dictionary_gives_the_codes_that_were_stored(kept):
    stored, coder = zarr.open_group(kept / "dictionary.zarr"), rpdask.load(kept / "dictionary.zarr")
    np.testing.assert_array_equal(coder.components_, stored["atoms"][...])
    np.testing.assert_array_equal(coder.objectives_, stored["objectives"][...])
    assert (coder.n_components, coder.alpha, coder.max_iter) == (2, 0.5, 3)
    codes = rpdask.open_array(kept / "codes.zarr").compute()
    np.testing.assert_array_equal(codes.data, zarr.open_array(kept / "codes.zarr/data")[...])
    assert codes.shape == (5, 2) and codes.nnz >= 4
    np.testing.assert_allclose(codes.toarray(), coder.transform(ROWS).toarray(), atol=0.01)


def test_rows_and_a_table_of_labels(kept):
    dataset = rpdask.open_dataset(kept / "rows.zarr")
    np.testing.assert_array_equal(dataset.rows, ROWS)
    assert (list(dataset.ids.compute()), dataset.columns) == (list("abcde"), ["x", "y"])
    assert kind_of(kept / "labels.parquet") == "labels"
