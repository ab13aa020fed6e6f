import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from scipy.stats import entropy

from rpdask import RPHash, select
from rpdask.curation.subsets import _quotas


def long_tail(count=12_000, width=40, kinds=20, seed=0):
    rng = np.random.default_rng(seed)
    shares = np.arange(1.0, kinds + 1) ** -1.5
    labels = np.sort(rng.choice(kinds, count, p=shares / shares.sum()))
    rows = rng.uniform(-1, 1, (kinds, width))[labels] + rng.normal(0, 0.25, (count, width))
    return rows.astype(np.float32), labels


@pytest.fixture(scope="module")
def tail():
    return long_tail()


@pytest.fixture(scope="module")
def model(tail):
    return RPHash(20, random_state=0).fit(tail[0])


def effective(labels):
    return np.exp(entropy(np.bincount(labels)))


def test_rare_kinds_stay_in(tail):
    X, labels = tail
    assert effective(labels) < 8
    assert effective(labels[select(X, 200, random_state=0)]) > 18


@pytest.mark.parametrize("width", [3, 40])
def test_it_does_not_fill_up_with_noise(width):
    X = long_tail(width=width)[0]
    noise = np.random.default_rng(1).uniform(X.min(0), X.max(0), (len(X) // 100, width))
    rows = select(np.vstack([X, noise.astype(np.float32)]), 150, random_state=0)
    assert np.mean(rows >= len(X)) <= 0.1


@pytest.mark.parametrize(("size", "count"), [(1, 1), (0.5, 350), (699, 699), (1.0, 700)])
def test_it_picks_exactly_so_many_in_order(size, count, tail):
    rows = select(tail[0][::17][:700], size, random_state=0)
    assert len(rows) == count
    assert (np.diff(rows) > 0).all()


@pytest.mark.parametrize(
    "X", [np.ones((50, 3)), np.eye(3), np.arange(9.0)[:, None] % 2, np.ones((2, 1))]
)
def test_few_distinct_rows(X):
    assert len(set(select(X.astype(np.float32), 2, random_state=0))) == 2


def test_only_the_seed_changes_the_result(tail, client):
    X = tail[0][::4]
    rows = select(X, 100, random_state=1)
    np.testing.assert_array_equal(select(da.from_array(X, 700), 100, random_state=1), rows)
    assert len(np.intersect1d(select(X, 100, random_state=2), rows)) < 50


def test_wide_sparse_rows_under_cosine():
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(4), [1700, 200, 70, 30])
    columns = labels[:, None] * 500 + rng.integers(0, 40, (2000, 20))
    X = sparse.coo_array((np.ones(40_000), (np.arange(40_000) // 20, columns.ravel()))).tocsr()
    assert effective(labels[select(X, 80, metric="cosine", random_state=0)]) > 2.5


@pytest.mark.parametrize("take", ["typical", "hardest", "random"])
def test_each_cluster_gives_its_quota(take, tail, model, monkeypatch):
    monkeypatch.setattr("rpdask.io.chunking.BLOCK_VALUES", 2**17)
    X = np.vstack([tail[0], tail[0][::3]])  # Copies tie.
    labels, rows = model.predict(X), select(X, 2001, clusters=model, take=take, random_state=0)
    distances = np.linalg.norm(X - model.cluster_centers_[labels], axis=1)
    sizes, quotas = np.bincount(labels), np.bincount(labels[rows])
    assert quotas.sum() == 2001
    assert (quotas >= np.minimum(sizes, quotas.max() - 1)).all()
    for label in np.flatnonzero(quotas < sizes):
        picked, ranked = distances[rows[labels[rows] == label]], np.sort(distances[labels == label])
        if take == "random":
            assert np.median(picked) == pytest.approx(np.median(ranked), rel=0.05)
        else:
            ends = ranked[: len(picked)] if take == "typical" else ranked[-len(picked) :]
            np.testing.assert_allclose(np.sort(picked), ends, 1e-5)


def test_quotas_add_up_and_fit():
    rng = np.random.default_rng(0)
    for _ in range(300):
        sizes = rng.integers(0, 10 ** rng.integers(1, 7), rng.integers(1, 40))
        total = rng.choice([sizes.sum(), rng.integers(sizes.sum() + 1)])
        quotas = _quotas(total, rng.exponential(size=len(sizes)), sizes, rng)
        assert quotas.sum() == total
        assert ((quotas >= 0) & (quotas <= sizes)).all()


def test_invalid_rows_are_refused_or_never_picked(tail):
    X = tail[0][:100].copy()
    X[7:17] = np.nan
    with pytest.raises(ValueError, match="row 7 of X holds NaN"):
        select(X, 5)
    np.testing.assert_array_equal(select(X, 90, on_invalid="skip"), np.r_[:7, 17:100])
    with pytest.raises(ValueError, match="only 90 rows"):
        select(X, 91, on_invalid="skip")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 0}, "size must be"),
        ({"size": 2.5}, "size must be"),
        ({"size": 6}, "only 5 rows"),
        ({"size": 2, "take": "typical"}, "needs clusters"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        select(np.ones((5, 3)), **options)


def test_many_blocks_of_labels_on_workers(tail, model, client, small_blocks):
    X, options = tail[0][::20], {"clusters": model, "random_state": 0}
    rows = select(da.from_array(X, (8, -1)), 100, **options)
    np.testing.assert_array_equal(rows, select(X, 100, **options))
