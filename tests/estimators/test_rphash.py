import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

import rpdask
from rpdask import RPHash
from tests.clustering.data import blobs, same_partition

ROWS, TRUTH, CENTRES = blobs(3000, 20, 8, sd=0.2)


@parametrize_with_checks([RPHash()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("seed", range(12))
def test_labels_are_the_exact_nearest_centres(seed):
    rng = np.random.default_rng(seed)
    n, d, k = rng.integers(100, 900), int(2 ** rng.uniform(0, 9)), rng.integers(2, 90)
    rows = (rng.standard_normal((n, d)) + 10.0 ** rng.integers(4)).astype(rng.choice(["f4", "f8"]))
    model = RPHash(k, max_iter=2, random_state=seed).fit(rows)
    centres = model.cluster_centers_
    # Rows a hair from the border between two centres, where float32 cannot tell.
    pairs = centres[rng.integers(k, size=(2, 200))].astype(np.float64)
    hard = (pairs.mean(axis=0) + 1e-7 * rng.standard_normal((200, d))).astype(rows.dtype)
    for points in (rows, hard, hard[:1], rows[:3]):
        distances = cdist(points, centres)
        chosen = distances[np.arange(len(points)), model.predict(points)]
        assert (chosen <= distances.min(axis=1) * (1 + 1e-12)).all()
    distances = cdist(rows, centres)
    assert np.array_equal(model.labels_, model.predict(rows))
    assert np.array_equal(model.cluster_sizes_, np.bincount(model.labels_, minlength=k))
    assert model.inertia_ == pytest.approx((distances.min(axis=1) ** 2).sum(), rel=1e-9)
    assert model.score(rows) == pytest.approx(-model.inertia_)
    assert float(model.score(da.from_array(rows))) == model.score(rows)
    np.testing.assert_allclose(model.transform(rows), distances, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("n_projections", "count"), [(1, 1), (3, 3), ("log", 12)])
def test_the_heavy_buckets_count_the_rows_codes(n_projections, count):
    model = RPHash(8, n_projections=n_projections, random_state=0).fit(ROWS)
    codes = model.bucket_codes(da.from_array(ROWS)).compute()
    assert codes.shape == (3000, count)
    buckets, counts = np.unique(codes, return_counts=True)
    assert np.array_equal(model.bucket_counts_, np.sort(counts)[::-1][:12])
    assert np.array_equal(model.bucket_counts_, counts[np.searchsorted(buckets, model.buckets_)])


@pytest.mark.parametrize("n_projections", [1, "log"])
def test_plain_two_pass_rphash_finds_clear_clusters(n_projections):
    rows, truth, _ = blobs(3000, 20, 8, sd=0.02)
    model = RPHash(8, max_iter=0, n_projections=n_projections, random_state=0).fit(rows)
    assert model.n_iter_ == 0
    assert same_partition(model.labels_, truth)


def test_cosine_ignores_length():
    lengths = 10 ** np.random.default_rng(0).uniform(-3, 3, (3000, 1))
    model = RPHash(8, metric="cosine", random_state=0).fit(ROWS * lengths)
    assert same_partition(model.labels_, TRUTH)
    np.testing.assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)
    assert np.array_equal(model.labels_, (ROWS @ model.cluster_centers_.T).argmax(axis=1))
    assert np.array_equal(model.predict((ROWS * lengths)[::1000]), model.labels_[::1000])


def test_weights_move_the_centres_and_zero_removes_a_row():
    rows, truth, _ = blobs(60_000, 6, 4, sd=0.05)
    weights = np.random.default_rng(0).lognormal(0, 2, len(rows))
    rows[:50], weights[:50] = 1e6, 0
    model = RPHash(4, random_state=0).fit(rows, sample_weight=weights)
    for label in range(4):
        mean = np.average(rows[truth == label], axis=0, weights=weights[truth == label])
        assert cdist([mean], model.cluster_centers_).min() < 1e-6


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf])
def test_bad_weights_are_refused(bad):
    weights = np.ones(3000)
    weights[12] = bad
    with pytest.raises(ValueError, match="weight of row 12"):
        RPHash(8).fit(ROWS, sample_weight=weights)


def test_init_keeps_its_numbers(tmp_path):
    nowhere = np.full((1, 20), 99.0)
    model = RPHash(9, init=np.vstack([CENTRES[:3] + 0.1, nowhere, CENTRES[3:] - 0.1])).fit(ROWS)
    assert np.array_equal(model.labels_, TRUTH + (TRUTH >= 3))
    assert np.array_equal(model.cluster_centers_[3:4], nowhere)
    model.save(tmp_path / "model.zarr")
    for earlier in (model, tmp_path / "model.zarr"):
        assert np.array_equal(clone(RPHash(9, init=earlier)).fit(ROWS).labels_, model.labels_)
    assert np.array_equal(RPHash(9, init=model).partial_fit(ROWS).predict(ROWS), model.labels_)
    with pytest.raises(ValueError, match="init has 8 centres"):
        RPHash(5, init=CENTRES).fit(ROWS)


def test_the_tree_is_scipys_ward_and_the_curve_its_error():
    rows = ROWS[::50].astype(np.float64)
    model = RPHash(60, random_state=0).fit(rows)
    np.testing.assert_allclose(model.linkage_, hierarchy.ward(model.cluster_centers_))
    assert len(hierarchy.dendrogram(model.linkage_, no_plot=True)["leaves"]) == 60
    cut = hierarchy.fcluster(model.linkage_, 8, "maxclust")[model.labels_]
    error = sum(rows[cut == label].var(axis=0).sum() * (cut == label).sum() for label in set(cut))
    assert model.inertia_curve_[7] == pytest.approx(error)


def test_the_curve_under_cosine_is_around_centres_of_length_one():
    rows = ROWS[::10] / np.linalg.norm(ROWS[::10], axis=1, keepdims=True).astype(np.float64)
    model = RPHash(12, metric="cosine", random_state=0).fit(rows)
    for k in (1, 3, 12):
        cut = hierarchy.fcluster(model.linkage_, k, "maxclust")[model.labels_]
        length = sum(np.linalg.norm(rows[cut == label].sum(axis=0)) for label in set(cut))
        assert model.inertia_curve_[k - 1] == pytest.approx(2 * (len(rows) - length), 1e-4)


def test_merge_takes_one_summary_or_one_glob(tmp_path):
    made = [RPHash(2).summarize(ROWS[:100], path=tmp_path / f"{site}.zarr") for site in "ab"]
    assert RPHash(2).merge(made[0]).cluster_sizes_.sum() == 100
    assert RPHash(2).merge(f"{tmp_path}/*.zarr").cluster_sizes_.sum() == 200


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_rows_whose_squares_float64_cannot_hold_need_a_scale(method, unit):
    rows = ROWS[::50].astype(np.float64) * unit
    with pytest.raises(ValueError, match="set scale"):
        getattr(RPHash(8), method)(rows)
    assert getattr(RPHash(8, scale="standard"), method)(rows).cluster_sizes_.all()


def test_a_saved_or_pickled_model_is_the_same_model(tmp_path, client):
    model = RPHash(8, metric="cosine", lattice="bw16", random_state=3).fit(da.from_array(ROWS))
    model.save(tmp_path / "model.zarr")
    pickled = pickle.loads(pickle.dumps(model))
    assert np.array_equal(pickled.labels_.compute(), model.labels_.compute())
    for twin in (rpdask.load(tmp_path / "model.zarr"), pickled):
        assert twin.get_params() == model.get_params()
        assert twin.inertia_ == model.inertia_
        assert np.array_equal(twin.cluster_sizes_, model.cluster_sizes_)
        assert np.array_equal(twin.predict(ROWS), model.labels_.compute())
        assert np.array_equal(twin.bucket_codes(ROWS), model.bucket_codes(ROWS))


def test_columns_in_another_order_are_refused(tmp_path):
    table = pd.DataFrame(ROWS[:, :3], columns=["a", "b", "c"])
    RPHash(3).fit(table).save(tmp_path / "model.zarr")
    with pytest.raises(ValueError, match="another order"):
        rpdask.load(tmp_path / "model.zarr").predict(table[["b", "a", "c"]])
