"""Cloning and pickling."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import sklearn
import xarray as xr
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import rpdask
from rpdask import DictionaryLearning, RPHash, SparseCoder
from rpdask.graphs.events import listening

ROWS = np.random.default_rng(0).normal(size=(600, 4)).astype("f4")


def test_a_clone_keeps_its_output_and_its_routing():
    assert isinstance(
        clone(RPHash(3).set_output(transform="pandas")).fit_transform(ROWS), pd.DataFrame
    )
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(RPHash(1).set_fit_request(sample_weight=True))
        fitted = clone(pipeline).fit(ROWS, sample_weight=np.arange(600) == 5)
    np.testing.assert_allclose(fitted[-1].cluster_centers_, ROWS[5:6], atol=1e-6)


@pytest.mark.parametrize("make", [np.random.RandomState, np.random.default_rng])
def test_clones_of_one_random_state_agree(make):
    model = RPHash(8, random_state=make(0))
    first, second = (clone(model).fit(ROWS).model_.settings.seed for _ in range(2))
    assert first == second == model.fit(ROWS).model_.settings.seed
    assert model.fit(ROWS).model_.settings.seed != first


def test_predict_follows_centres_that_were_edited_in_place():
    model = RPHash(3, random_state=0).fit(ROWS)
    before = model.predict(ROWS)
    model.cluster_centers_[:] = model.cluster_centers_[::-1].copy()
    np.testing.assert_array_equal(model.predict(ROWS), 2 - before)


@pytest.mark.parametrize("form", ["lazy", "persisted", "grid"])
def test_a_pickle_holds_the_labels_and_none_of_the_rows(client, form):
    source = lazy = da.from_array(ROWS, (200, 4))
    if form == "persisted":
        source = lazy.persist()
    if form == "grid":
        coords = {"height": (("y", "x"), lazy[:, 0].reshape(20, 30) * 2)}
        cube = xr.DataArray(lazy.reshape(20, 30, 4), coords, ("y", "x", "band"))
        source = rpdask.open_dataset(cube, feature_dim="band")
    model = RPHash(3, init=lazy[:3], random_state=0).fit(source)
    labels, pickled = np.asarray(model.labels_), pickle.dumps(model)
    assert ROWS[7].tobytes() not in pickled
    np.testing.assert_array_equal(pickle.loads(pickled).labels_.compute(), labels)


def test_a_pickle_of_very_many_lazy_labels_leaves_them_out(client, monkeypatch):
    monkeypatch.setattr("rpdask.operations.labels._FEW_ROWS", 10)
    twin = pickle.loads(pickled := pickle.dumps(RPHash(3).fit(da.from_array(ROWS))))
    assert ROWS[7].tobytes() not in pickled
    assert not hasattr(twin, "labels_") and twin.predict(ROWS).max() == 2


def test_a_fitted_model_can_be_sent_to_the_workers(client):
    lazy = da.from_array(ROWS, (200, 4))
    model = RPHash(3, init=lazy[:3]).fit(lazy)
    assert client.scatter(model).result().n_clusters_ == 3
    labels = lazy.map_blocks(model.predict, drop_axis=1, dtype="i4")
    np.testing.assert_array_equal(labels, model.labels_)


def test_a_model_in_a_graph_computes_nothing_on_the_client_that_sends_it(client):
    lazy, events = da.from_array(ROWS, (200, 4)), []
    model = RPHash(3).fit(lazy)
    with listening(events.append):
        sent = client.submit(getattr, model, "n_clusters_", pure=False)
    assert (sent.result(), events) == (3, [])


def test_every_estimator_takes_requests_for_metadata():
    """scikit-learn reads signatures while a class is made, and hides an annotation that fails."""
    methods = {RPHash: "fit partial_fit score", DictionaryLearning: "fit partial_fit transform"}
    for estimator, names in (methods | {SparseCoder: "fit transform"}).items():
        assert all(hasattr(estimator, f"set_{name}_request") for name in names.split())
