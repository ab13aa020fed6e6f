import numpy as np
import pytest

from rpdask import RPHash
from tests.clustering.data import blobs, missed


@pytest.mark.parametrize("reach", [1, 2.5])
@pytest.mark.parametrize(("n", "d", "k", "sd"), [(6000, 1000, 20, 0.283), (20_000, 128, 100, 0.5)])
def test_uniform_noise_is_flagged_and_takes_no_cluster(n, d, k, sd, reach):
    rows, _, centres = blobs(n, d, k, sd)
    noise = np.random.default_rng(1).uniform(-reach, reach, (n // 5, d)).astype(np.float32)
    model = RPHash(k, outliers=True, random_state=0).fit(np.vstack([rows, noise]))
    flagged = model.labels_ == -1
    assert missed(centres, model.cluster_centers_) == 0
    assert flagged[n:].mean() >= 0.95
    assert flagged[:n].mean() <= 0.01
    assert model.cluster_sizes_.sum() == (~flagged).sum()


@pytest.mark.parametrize("d", [2, 30])
def test_clean_data_keeps_its_rows(d):
    rows, _, centres = blobs(5000, d, 6, sd=0.02)
    model = RPHash(6, outliers=True, random_state=0).fit(rows)
    assert missed(centres, model.cluster_centers_) == 0
    assert (model.labels_ == -1).mean() <= 0.01


def test_lone_far_rows_are_outliers_not_clusters():
    rows, _, centres = blobs(3000, 8, 5, sd=0.05)
    rows[[7, 1500]] = [[1e4], [-3e3]]
    model = RPHash(5, outliers=True, random_state=0).fit(rows)
    assert missed(centres, model.cluster_centers_) == 0
    assert model.labels_[[7, 1500]].tolist() == [-1, -1]


def test_unknown_k_among_noise():
    rows = blobs(3000, 64, 12)[0]
    noise = np.random.default_rng(1).uniform(-1, 1, (600, 64))
    assert (
        RPHash("auto", outliers=True, random_state=0).fit(np.vstack([rows, noise])).n_clusters_
        == 12
    )


def test_a_score_is_the_distance_in_radii():
    rows = blobs(2000, 20, 4, sd=0.1)[0]
    model = RPHash(4, random_state=0).fit(rows)
    assert np.mean(model.outlier_scores(rows) ** 2) == pytest.approx(1, rel=1e-3)
    assert model.outlier_scores(rows[:1] + 3) > 10
    assert model.predict(rows[:1] + 3) >= 0


@pytest.mark.parametrize(("d", "wide"), [(2, 2), (3, 3), (20, 20), (100, 5)])
def test_merges_and_streams_flag_far_rows_alone(d, wide):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2000, d)) * np.where(np.arange(d) < wide, 1, 0.05)
    rows[:, 0] += 25 * rng.integers(4, size=2000)
    stream = RPHash(4, outliers=True, random_state=0)
    for batch in np.split(rows, 4):
        stream.partial_fit(batch)
    sites = [RPHash(4, random_state=0).summarize(part) for part in np.split(rows, 2)]
    for model in (stream, RPHash(4, outliers=True, random_state=0).merge(sites)):
        assert (model.predict(rows) == -1).mean() <= 0.01
        assert (model.predict(rows + 16 * np.eye(d)[1]) == -1).all()


@pytest.mark.filterwarnings("ignore:found only")
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("distinct", [1, 7])
def test_equal_rows_are_no_outliers(method, metric, distinct):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(distinct, 5))[rng.integers(distinct, size=600)]
    if metric == "cosine":
        rows *= np.arange(1, 601)[:, None]
    model = getattr(RPHash(12, metric=metric, outliers=True, random_state=0), method)(rows)
    assert (model.labels_ >= 0).all()
    assert model.predict(rows[:1] + 0.01).tolist() == [-1]
