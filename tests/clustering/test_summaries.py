"""Sites and streams."""

import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits

import rpdask
from rpdask import RPHash
from tests.clustering.data import blobs, mean_squared_error, missed


def digits_by_class():
    digits = load_digits()
    return digits.data[np.argsort(digits.target, kind="stable")]


@pytest.mark.parametrize(
    ("rows", "k"), [(digits_by_class(), 10), (blobs(9000, 40, 30, skew=1.0)[0], 30)]
)
def test_sites_with_different_clusters_merge_to_the_whole(rows, k):
    model = RPHash(k, random_state=0)
    model.merge([model.summarize(site) for site in np.array_split(rows, 3)])
    whole = RPHash(k, random_state=0).fit(rows).inertia_ / len(rows)
    assert mean_squared_error(rows, model.cluster_centers_) <= 1.02 * whole
    assert model.cluster_sizes_.sum() == pytest.approx(len(rows))


def test_stored_summaries_merge_as_those_in_memory(tmp_path):
    model, paths = RPHash(4, random_state=0), [tmp_path / "a.zarr", tmp_path / "b.zarr"]
    sites = np.array_split(blobs(1000, 5, 4)[0], 2)
    held = [model.summarize(site, path=path) for site, path in zip(sites, paths, strict=True)]
    assert np.array_equal(model.merge(held).cluster_centers_, model.merge(paths).cluster_centers_)


def test_a_summary_is_bounded_and_keeps_the_moments():
    for n in (2000, 40_000):
        rows = blobs(n, 6, 5)[0].astype(np.float64)
        summary = RPHash(5, random_state=0).summarize(rows)
        assert len(summary.means) <= 40
        np.testing.assert_allclose(summary.masses @ summary.means, rows.sum(axis=0))
        squares = summary.masses @ (summary.means**2).sum(axis=1) + summary.errors.sum()
        assert squares == pytest.approx((rows**2).sum(), rel=1e-5)


def test_a_summary_never_holds_a_lone_row():
    rows = blobs(500, 4, 3)[0]
    rows[:3] = [[50], [-80], [1e4]]
    assert RPHash(6, random_state=0).summarize(rows, min_rows=25).masses.min() >= 25


def test_a_heavy_weight_cannot_expose_its_row():
    rows, weights = blobs(500, 4, 3)[0], np.ones(500)
    weights[7] = 1e6
    with pytest.raises(ValueError, match="similar weight"):
        RPHash(3).summarize(rows, sample_weight=weights)


def test_unlike_summaries_are_refused():
    rows, model = blobs(200, 4, 3)[0], RPHash(3)
    with pytest.raises(ValueError, match="columns"):
        model.merge([model.summarize(rows), model.summarize(rows[:, :3])])
    with pytest.raises(ValueError, match="metric"):
        model.merge([model.summarize(rows), RPHash(3, metric="cosine").summarize(rows)])
    with pytest.raises(ValueError, match="min_rows"):
        model.summarize(rows[:9])


def test_a_sorted_stream_matches_a_fit_of_the_whole():
    rows, model = digits_by_class(), RPHash(12, random_state=0)
    for batch in np.array_split(rows, 15):
        assert model.partial_fit(batch).cluster_centers_.shape == (12, 64)
    theirs = KMeans(12, random_state=0).fit(rows).inertia_ / len(rows)
    assert mean_squared_error(rows, model.cluster_centers_) <= 1.03 * theirs


def test_a_long_stream_stays_bounded_and_keeps_early_clusters():
    rows, _, centres = blobs(12_000, 8, 8, sd=0.05, skew=1.5)
    model = RPHash(8, random_state=0)
    for batch in np.array_split(rows[::-1], 60):
        model.partial_fit(batch)
    assert len(model.model_.stream.means) <= 256
    assert model.cluster_sizes_.sum() == pytest.approx(12_000)
    assert missed(centres, model.cluster_centers_) == 0


def test_large_and_lazy_batches():
    rows, _, centres = blobs(24_000, 400, 6)
    model = RPHash(6, random_state=0)
    model.partial_fit(da.from_array(rows[:12_000])).partial_fit(rows[12_000:])
    assert missed(centres, model.cluster_centers_) == 0


@pytest.mark.parametrize(("half_life", "reach"), [(None, 0), (200, 49)])
def test_forgetting_follows_drift(half_life, reach):
    rows, model = blobs(400, 4, 2, sd=0.05)[0], RPHash(2, half_life=half_life, random_state=0)
    for shift in [0] * 5 + [50] * 15:
        model.partial_fit(rows + shift)
    assert model.cluster_centers_.min() == pytest.approx(reach, abs=1.5)


def test_a_saved_stream_goes_on_as_if_never_stopped(tmp_path):
    batches = np.array_split(digits_by_class(), 4)
    model = RPHash(10, half_life=900, random_state=0).partial_fit(batches[0])
    model.partial_fit(batches[1]).save(tmp_path / "stream.zarr")
    loaded = rpdask.load(tmp_path / "stream.zarr")
    for batch in batches[2:]:
        model.partial_fit(batch), loaded.partial_fit(batch)
    assert np.array_equal(model.cluster_centers_, loaded.cluster_centers_)


def test_a_stream_goes_on_from_a_fit():
    rows, _, centres = blobs(3000, 10, 6, sd=0.05)
    model = RPHash(6, random_state=0).fit(rows[:1500]).partial_fit(rows[1500:])
    assert missed(centres, model.cluster_centers_) == 0


def test_a_refused_batch_leaves_the_stream_as_it_was():
    rows = blobs(300, 4, 3)[0]
    model = RPHash(3, random_state=0).partial_fit(rows)
    before = model.cluster_centers_
    with pytest.raises(ValueError, match="row 0 "):
        model.partial_fit(np.full((5, 4), np.nan))
    assert np.array_equal(model.cluster_centers_, before)


def test_wide_sparse_rows_make_few_groups(monkeypatch):
    monkeypatch.setattr("rpdask.clustering.summaries.sites._WIDE_VALUES", 2**19)
    rng, topics = np.random.default_rng(0), np.arange(600) % 12
    words = topics[:, None] * 2000 + rng.integers(20, size=(600, 15))
    places = np.repeat(np.arange(600), 15), words.ravel()
    rows, model = (
        sparse.csr_array((np.ones(9000), places), (600, 2**15)),
        RPHash(12, random_state=0),
    )
    summary = model.summarize(rows)
    assert len(summary.means) <= 16
    merged = RPHash(12, random_state=0).merge([summary])
    assert len(model.partial_fit(rows[:300]).partial_fit(rows[300:]).model_.stream.means) <= 64
    for each in (merged, model):
        assert len(set(zip(topics, each.predict(rows), strict=True))) == each.n_clusters_ == 12
