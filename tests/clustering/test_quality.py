"""Small floors under the quality that the benchmarks measure at full size."""

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import load_breast_cancer, load_digits, load_wine

from rpdask import RPHash
from tests.clustering.data import blobs, mean_squared_error, missed

OUTSIDE_SETS = ["s1", "s2", "s3", "s4", "a1", "a2", "a3", "unbalance", "birch1", "birch2"]


@pytest.mark.parametrize(
    "shape",
    [
        {"n": 6000, "d": 1000, "k": 20, "sd": 0.283},
        {"n": 100_000, "d": 30, "k": 20, "sd": 0.283},
        {"n": 50_000, "d": 128, "k": 60, "sd": 0.35, "skew": 1.5},
        {"n": 15_000, "d": 128, "k": 300, "sd": 0.5},
    ],
    ids=["wide", "long", "rare", "many"],
)
def test_no_made_cluster_is_missed(shape):
    for seed in range(2):
        rows, _, centres = blobs(**shape, seed=seed)
        model = RPHash(shape["k"], random_state=seed).fit(rows)
        assert missed(centres, model.cluster_centers_) == 0


def test_a_few_rounds_are_spent_on_the_rare_clusters():
    rows, _, centres = blobs(n=50_000, d=128, k=60, sd=0.35, skew=1.5)
    assert missed(centres, RPHash(60, max_iter=8, random_state=0).fit(rows).cluster_centers_) <= 3


def heavy_tails():
    return np.random.default_rng(0).lognormal(0, 1.5, (50_000, 3))


@pytest.mark.parametrize(
    ("load", "k"),
    [
        (lambda: load_digits().data, 10),
        (lambda: load_digits().data, 60),
        (lambda: load_breast_cancer().data, 12),
        (lambda: load_wine().data, 5),
        (heavy_tails, 30),
    ],
)
def test_the_error_is_no_worse_than_scikit_learns(load, k):
    rows = load()
    theirs = KMeans(k, random_state=0).fit(rows).inertia_
    assert RPHash(k, random_state=0).fit(rows).inertia_ <= 1.005 * theirs


@pytest.mark.parametrize("name", OUTSIDE_SETS)
def test_no_standard_cluster_is_missed(outside_data, name):
    with np.load(outside_data / f"{name}.npz") as data:
        rows, truth = data["X"], data["y"]
    centres = np.array([rows[truth == label].mean(axis=0) for label in np.unique(truth)])
    assert missed(centres, RPHash(len(centres), random_state=0).fit(rows).cluster_centers_) == 0


def test_thousands_of_clusters():
    rows, _, centres = blobs(30_000, 16, 2500, sd=0.03)
    model = RPHash(2500, random_state=0).fit(rows)
    assert missed(centres, model.cluster_centers_) <= 25


def test_max_iter_bounds_the_rounds_and_more_of_them_help():
    rows = load_digits().data
    models = [RPHash(30, max_iter=most, random_state=0).fit(rows) for most in (0, 3, 300)]
    assert [model.n_iter_ for model in models[:2]] == [0, 3]
    assert [len(model.cluster_centers_) for model in models] == [30] * 3
    errors = [mean_squared_error(rows, model.cluster_centers_) for model in models]
    assert errors[0] > errors[1] > errors[2]
