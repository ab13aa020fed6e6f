"""What the bucket counts do: find small clusters, and tell each row's density."""

import numpy as np
import pytest

from rpdask import RPHash, open_array
from rpdask.clustering.fit import fit
from rpdask.clustering.passes.buckets import density
from rpdask.clustering.settings import Settings
from tests.clustering.data import blobs, missed


@pytest.fixture(scope="module")
def skewed():
    """Halving the largest cluster saves more error than the smallest, of 20 rows, could."""
    return blobs(120_000, 32, 60, sd=0.25, skew=2.0)


def test_seeds_alone_find_small_clusters():
    rows, _, centres = blobs(100_000, 64, 100, sd=0.3, skew=1.3)
    assert missed(centres, RPHash(100, max_iter=0, random_state=0).fit(rows).cluster_centers_) <= 1


@pytest.mark.parametrize(("k", "noise"), [(60, 0), (60, 120), ("auto", 0)])
def test_every_group_that_stands_apart_gets_a_cluster(skewed, k, noise):
    rows, _, centres = skewed
    rows = np.vstack([rows, np.random.default_rng(0).uniform(-1, 1, (noise, 32)).astype("f4")])
    model = fit(open_array(rows), Settings(k, rare=True))
    assert (len(model.centers), missed(centres, model.centers), model.reads) == (60, 0, 3)


def test_rare_leaves_overlapping_classes_as_they_were():
    rows = open_array(blobs(20_000, 10, 8, sd=1.0)[0])
    plain, rare = (fit(rows, Settings(8, rare=wanted)) for wanted in (False, True))
    assert rare.masses @ rare.radii**2 <= 1.002 * plain.masses @ plain.radii**2


def test_density_is_the_weight_that_shares_a_bucket(skewed):
    rows, labels, _ = skewed
    weights = np.random.default_rng(0).uniform(1, 5, len(rows))
    model = RPHash(60, max_iter=0, random_state=0).fit(rows, sample_weight=weights)
    found, codes = density(open_array(rows), model.model_).compute(), model.bucket_codes(rows)
    shared = [np.bincount(column, weights)[column] for column in codes.astype(int).T]
    np.testing.assert_allclose(found, np.mean(shared, axis=0), rtol=1e-5)
    assert np.median(found[labels == 0]) > 10 * np.median(found[labels > 30])
