"""The labels pass at a large k and on wide sparse rows: totals, agreement and memory."""

import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from rpdask.clustering.model import Model
from rpdask.clustering.passes.labels import Labeller, assign, centre_distances
from rpdask.clustering.settings import Settings


def model_of(centres, **options):
    ones = np.ones(len(centres))
    return Model(Settings(len(centres), **options), centres, ones, ones)


@pytest.mark.parametrize("exact", [True, False])
def test_totals_and_agreement_are_those_of_the_labels(exact, monkeypatch):
    monkeypatch.setattr("rpdask.nearest.centres._LABEL_MISSES", 0.05)
    rng = np.random.default_rng(0)
    centres, rows = rng.random((5000, 16), np.float32), rng.random((4000, 16), np.float32)
    nearest, weights = cdist(rows, centres).argmin(axis=1), rng.random(len(rows))
    rows[-1] = np.nan
    model = model_of(centres, exact_labels=exact, on_invalid="skip")
    found = assign(da.from_array(rows, (400, -1)), model, da.from_array(weights, 400))
    labels, totals = dask.compute(found.labels, found.totals)
    assert np.array_equal(Labeller(model).label_here(rows), labels)

    totals, own = totals.item(), labels[:-1]
    assert (labels[-1], totals.invalid, totals.outliers) == (-1, 1, 0)
    assert np.array_equal(totals.sizes, np.bincount(own, minlength=len(centres)))
    errors = weights[:-1] * ((rows[:-1] - centres[own]) ** 2).sum(axis=1)
    np.testing.assert_allclose(totals.errors, np.bincount(own, errors, len(centres)), rtol=1e-5)
    # So few rows are all checked.
    assert totals.agreement == np.mean(own == nearest[:-1])
    assert (totals.agreement == 1) == exact
    for row in np.flatnonzero(own != nearest[:-1])[:1]:
        assert Labeller(model).label_here(rows[[row]]) == own[row]


@pytest.mark.parametrize("offset", [0, 1e9])
def test_sparse_rows_get_the_labels_and_distances_of_dense_ones(offset):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(700, 2000)) * (rng.random((700, 2000)) < 0.005)
    values[:, 5] += offset * (rng.random(700) < 0.5)
    centres, rows = values[:120], values[100:]
    rows[-1] = 0
    lazy, model = da.from_array(csr_array(rows), (400, -1), asarray=False), model_of(centres)
    found, expected = assign(lazy, model), cdist(rows, centres)
    labels, least, distances = dask.compute(
        found.labels, found.distances, centre_distances(lazy, model)
    )
    assert np.array_equal(labels, expected.argmin(axis=1))
    np.testing.assert_allclose(least, expected.min(axis=1), rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(distances, expected, rtol=1e-12, atol=1e-6)


def test_wide_sparse_rows_need_no_copy_of_the_centres():
    places = np.arange(10_000) // 20, np.random.default_rng(0).integers(2**20, size=10_000)
    rows = csr_array((np.ones(10_000, np.float32), places), (500, 2**20))
    model, lazy = model_of(rows[:20].toarray()), da.from_array(rows, (250, -1), asarray=False)
    assign(lazy, model).labels.compute()
    tracemalloc.start()
    labels = assign(lazy, model).labels.compute(scheduler="sync")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(labels[:20], np.arange(20))
    assert peak < model.centers.nbytes / 4
