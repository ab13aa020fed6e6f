import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import RobustScaler, StandardScaler

from rpdask import RPHash, load

UNITS = np.array([1e-3, 1, 50, 1e5])
# The last column, in the largest unit, tells only two kinds apart.
MIDDLES = np.array([[0, 0, 0, 0], [6, 0, 6, 0], [0, 6, 6, 6], [6, 6, 0, 6]])


def mixed(count=2000, seed=0):
    """Sorted by cluster."""
    truth = np.arange(count) * len(MIDDLES) // count
    noise = np.random.default_rng(seed).normal(0, 0.3, (count, 4))
    return (MIDDLES[truth] + noise) * UNITS, truth


def agreement(truth, labels):
    return adjusted_rand_score(truth, np.asarray(labels))


@pytest.fixture
def nothing_is_small(monkeypatch):
    """As an input that is too large to keep."""
    for module in ("sizes", "memory", "columns.measuring"):
        monkeypatch.setattr(f"rpdask.clustering.{module}.SMALL_VALUES", 0)
    monkeypatch.setattr("rpdask.clustering.memory._CACHE", 0)


def test_a_scaled_model_speaks_the_users_units(tmp_path):
    rows, truth = mixed()
    model = RPHash(4, scale="standard", random_state=0).fit(rows)
    assert agreement(truth, model.labels_) == 1
    np.testing.assert_allclose(model.scale_, rows.std(axis=0))
    means = [rows[model.labels_ == j].mean(axis=0) for j in range(4)]
    np.testing.assert_allclose(model.cluster_centers_ / UNITS, means / UNITS, atol=1e-5)
    distances = cdist(rows / model.scale_, model.cluster_centers_ / model.scale_)
    assert model.inertia_ == pytest.approx((distances.min(axis=1) ** 2).sum())
    assert model.inertia_curve_[0] == pytest.approx(rows.size, 1e-3)
    model.save(tmp_path / "model.zarr")
    again = load(tmp_path / "model.zarr")
    np.testing.assert_allclose(again.transform(rows), distances, atol=1e-6)
    for form in (rows, rows[:1], sparse.csr_array(rows)):
        np.testing.assert_array_equal(again.predict(form), model.labels_[: form.shape[0]])
    np.testing.assert_array_equal(again.bucket_codes(rows), model.bucket_codes(rows))


@pytest.mark.parametrize("width", [6, 1100], ids=["dense", "sparse"])
@pytest.mark.parametrize("method", ["standard", "robust"])
def test_the_divisors_are_those_of_scikit_learn(method, width):
    rng = np.random.default_rng(0)
    rows = np.zeros((301, width))
    rows[:, 0], rows[:, 1] = rng.pareto(1.2, 301), 1e9 + rng.normal(size=301)
    rows[:, 2], rows[:5, 3], rows[::2, 4] = 0.1, 7, rng.normal(size=151)
    rows[-1, 0] = np.nan
    expected = StandardScaler().fit(rows[:-1]).scale_
    if method == "robust":  # The rare flag has no range between its quartiles.
        ranges = RobustScaler(unit_variance=True).fit(rows[:-1]).scale_
        is_spread = np.subtract(*np.quantile(rows[:-1], [0.75, 0.25], axis=0)) > 0
        expected = np.where(is_spread, ranges, expected)
    expected[2] = 0.1
    form = rows if width < 1024 else sparse.csr_array(rows)
    model = RPHash(2, scale=method, on_invalid="skip", max_iter=0, random_state=0).fit(form)
    np.testing.assert_allclose(model.scale_, expected, rtol=1e-6)


def test_a_weight_counts_as_repeats():
    rows, weights = mixed(200)[0], np.arange(200) % 3
    model = RPHash(4, scale="standard", random_state=0).fit(rows, sample_weight=weights)
    np.testing.assert_allclose(model.scale_, np.repeat(rows, weights, axis=0).std(axis=0))


def test_robust_is_not_misled_by_a_wild_value():
    rows, truth = mixed()
    rows[7, 1] = 1e7
    labels = RPHash(5, scale="robust", random_state=0).fit(rows).labels_
    assert agreement(truth, labels) > 0.99


@pytest.mark.parametrize(
    ("metric", "width"), [("euclidean", 5), ("cosine", 5), ("euclidean", 1100)]
)
def test_a_large_sorted_input_takes_no_extra_read(nothing_is_small, monkeypatch, metric, width):
    monkeypatch.setattr("rpdask.io.chunking.BLOCK_VALUES", 100 * width)
    rows, truth = mixed(4000)
    rows = np.pad(rows + 2 * UNITS * (metric == "cosine"), ((0, 0), (0, width - 4)))
    # A cluster that the first guess cannot see, in a column that is constant elsewhere.
    rows[500:600, 4], truth[500:600] = 1e8, 4
    reads = np.zeros(len(rows), int)

    def read(numbers):
        reads[numbers[:, 0]] += 1
        return rows[numbers[:, 0]] if width < 1024 else sparse.csr_array(rows[numbers[:, 0]])

    numbers = da.arange(len(rows), chunks=100)[:, None]
    lazy = numbers.map_blocks(read, chunks=(100, width), meta=read(np.empty((0, 1), int)))
    model = RPHash(5, scale="standard", metric=metric, random_state=0).fit(lazy)
    assert set(reads) == {3, 4}  # The pilot reads a few blocks once more.
    assert agreement(truth, model.labels_) > 0.99
    np.testing.assert_allclose(model.scale_[:5], rows.std(axis=0)[:5])
    # The stored hash is the one that counted.
    codes = model.bucket_codes(rows)
    assert (codes == model.buckets_[0]).sum() == model.bucket_counts_[0]


@pytest.mark.parametrize("method", ["standard", "robust"])
def test_sites_and_streams_that_each_see_one_cluster(method):
    rows, truth = mixed()
    sites = np.split(rows, 4)
    model = RPHash(4, scale=method, random_state=0)
    merged = RPHash(4, random_state=0).merge([model.summarize(site) for site in sites])
    for site in sites:
        model.partial_fit(site)
    for each in (merged, model):
        assert agreement(truth, each.predict(rows)) == 1
        np.testing.assert_allclose(
            each.scale_, rows.std(axis=0), 0.1 if method == "robust" else 1e-9
        )
        assert each.inertia_ == pytest.approx(-each.score(rows), 0.25)
    with pytest.raises(ValueError, match="made with scale None, not"):
        RPHash(4, scale=method).merge([RPHash(4).summarize(rows)])


def test_a_fit_inherits_the_metric_and_the_divisors():
    rows = np.pad(mixed()[0], ((0, 0), (0, 1)))
    first = RPHash(4, scale="standard", metric="cosine", random_state=0).fit(rows)
    later = rows[:1500] + np.arange(1500)[:, None] * [0, 0, 0, 0, 1e6]
    second = RPHash(4, init=first, random_state=0).fit(later)
    assert second.model_.geometry == {"metric": "cosine", "scale": "standard"}
    np.testing.assert_allclose(second.scale_, [*first.scale_[:4], later[:, 4].std()])


@pytest.mark.parametrize("method", ["fit", "partial_fit", "summarize"])
def test_a_column_that_decides_alone_is_named(method, recwarn):
    table = pd.DataFrame(mixed(400)[0], columns=["a", "b", "c", "income"])
    with pytest.warns(UserWarning, match=r"'income' holds 100.0% of the variance.*--scale"):
        getattr(RPHash(2, random_state=0), method)(table)
    getattr(RPHash(2, scale="standard", random_state=0), method)(table)
    getattr(RPHash(2, random_state=0), method)(table / table.std() * [1, 1, 1, 4.5])
    assert not [warning for warning in recwarn if "variance" in str(warning.message)]
