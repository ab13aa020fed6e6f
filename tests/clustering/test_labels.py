"""The labels pass at a large k: its totals, and the agreement that it reports."""

import dask
import dask.array as da
import numpy as np
import pytest
from scipy.spatial import KDTree

from rpdask.clustering.model import Model
from rpdask.clustering.passes.labels import Labeller, assign
from rpdask.clustering.settings import Settings


def model_of(centres, **options):
    ones = np.ones(len(centres))
    return Model(Settings(len(centres), **options), centres, ones, ones)


@pytest.mark.parametrize("exact", [True, False])
def test_totals_and_agreement_are_those_of_the_labels(exact):
    rng = np.random.default_rng(0)
    centres, rows = rng.random((5000, 8), np.float32), rng.random((4000, 8), np.float32)
    nearest, weights = KDTree(centres).query(rows)[1], rng.random(len(rows))
    rows[-1] = np.nan
    model = model_of(centres, exact_labels=exact, on_invalid="skip")
    found = assign(da.from_array(rows, (400, 8)), model, da.from_array(weights, 400))
    labels, totals = dask.compute(found.labels, found.totals)
    assert np.array_equal(Labeller(model).label_here(rows), labels)

    totals, own = totals.item(), labels[:-1]
    assert (labels[-1], totals.invalid, totals.outliers) == (-1, 1, 0)
    assert np.array_equal(totals.sizes, np.bincount(own, minlength=len(centres)))
    errors = weights[:-1] * ((rows[:-1] - centres[own]) ** 2).sum(axis=1)
    np.testing.assert_allclose(totals.errors, np.bincount(own, errors, len(centres)), rtol=1e-5)
    # So few rows are all checked.
    assert totals.agreement == np.mean(own == nearest[:-1]) >= 0.995
    assert (totals.agreement == 1) == exact
    for row in np.flatnonzero(own != nearest[:-1])[:1]:
        assert Labeller(model).label_here(rows[[row]]) == own[row]
