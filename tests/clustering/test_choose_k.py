import numpy as np
import pytest
from sklearn.datasets import make_blobs

from rpdask import RPHash
from tests.clustering.data import blobs


def chosen(rows):
    return RPHash("auto", random_state=0).fit(rows)


@pytest.mark.parametrize(
    ("n", "d", "k", "sd", "skew"),
    [(200, 5, 2, 0.1, 0), (1500, 300, 7, 0.3, 0), (3000, 32, 45, 0.2, 0), (4000, 64, 20, 0.2, 1.3)],
)
def test_made_data(n, d, k, sd, skew):
    model = chosen(blobs(n, d, k, sd, skew)[0])
    assert model.n_clusters_ == k
    assert model.model_.clear_k


def test_unequal_sizes_and_spreads():
    sizes, spreads = [900, 500, 300, 100, 50, 30], [1, 2, 0.5, 1, 2, 1]
    assert chosen(make_blobs(sizes, 10, cluster_std=spreads, random_state=2)[0]).n_clusters_ == 6


@pytest.mark.parametrize(
    ("name", "k"), [("s1", 15), ("s2", 15), ("a1", 20), ("a2", 35), ("a3", 50), ("unbalance", 8)]
)
def test_standard_sets(outside_data, name, k):
    with np.load(outside_data / f"{name}.npz") as data:
        assert chosen(data["X"]).n_clusters_ == k


@pytest.mark.parametrize(("n", "d"), [(2000, 1), (2000, 2), (100, 3), (1000, 50)])
def test_one_gaussian(n, d):
    model = chosen(np.random.default_rng(0).standard_normal((n, d)) * np.linspace(4, 1, d))
    assert model.n_clusters_ == 1
    assert model.model_.clear_k


def test_even_data_has_no_clear_k():
    rows = np.random.default_rng(0).random((2000, 2))
    with pytest.warns(UserWarning, match="no clear number"):
        model = chosen(rows).model_
    assert not model.clear_k
    assert model.error_curve[0] == pytest.approx(rows.var(axis=0).sum(), rel=1e-4)
    assert (np.diff(model.error_curve) <= 0).all()


@pytest.mark.parametrize("rows", [np.ones((1, 2)), np.ones((50, 2)), np.eye(3)])
def test_next_to_no_data(rows):
    assert chosen(rows).n_clusters_ == 1
