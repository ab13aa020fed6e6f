"""Values as users bring them."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse

from rpdask import RPHash
from tests.clustering.data import blobs, mean_squared_error, missed, same_partition

ROWS, TRUTH, CENTRES = blobs(1200, 12, 6, sd=0.05)
SMALL_INTEGERS = np.rint(ROWS * 40 + 60)


def fitted(rows, k=6, **options):
    return RPHash(k, random_state=0, **options).fit(rows)


@pytest.mark.parametrize(
    "dtype", ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", ">f4", ">f8", ">i4"]
)
def test_every_dtype_gives_the_same_clusters(dtype):
    model, plain = fitted(SMALL_INTEGERS.astype(dtype)), fitted(SMALL_INTEGERS)
    assert model.cluster_centers_.dtype.kind == "f"
    assert np.array_equal(model.labels_, plain.labels_)
    assert same_partition(model.labels_, TRUTH)
    np.testing.assert_allclose(model.cluster_centers_, plain.cluster_centers_, rtol=1e-6)


def test_bool():
    rows = blobs(1200, 64, 6, sd=0.2)[0] > 0
    assert same_partition(fitted(rows).labels_, TRUTH)


@pytest.mark.parametrize(
    "layout", [np.asfortranarray, lambda x: np.repeat(x, 2, axis=1)[:, ::2], lambda x: x.copy()]
)
def test_layouts_and_read_only_input(layout):
    rows = layout(ROWS)
    rows.flags.writeable = False
    assert np.array_equal(fitted(rows).labels_, fitted(ROWS).labels_)
    assert np.array_equal(rows, ROWS)


@pytest.mark.parametrize("width", [12, 4000])
@pytest.mark.parametrize(
    "change",
    [
        lambda x: x + np.float32(1e5),
        lambda x: x.astype(np.float64) + 1e9,
        lambda x: x * np.float32(1e-6),
        lambda x: x * np.float32(1e12),
        lambda x: x * np.float32(1e-30),
        lambda x: x * np.float32(1e30),
        lambda x: x.astype(np.float64) * 1e100,
        lambda x: x * np.where(np.arange(x.shape[1]) % 2, 1e6, 1e-6),
        lambda x: np.hstack([x, np.full((len(x), 3), 1e7, np.float32)]),
    ],
)
def test_offsets_and_scales(change, width):
    assert same_partition(fitted(change(blobs(1200, width, 6, sd=0.05)[0])).labels_, TRUTH)


@pytest.mark.parametrize("d", [2, 40])
def test_tight_clusters_far_from_each_other(d):
    """|x|^2 - 2 x.c + |c|^2 cancels here, whatever the origin."""
    rows, truth, _ = blobs(1200, d, 6, sd=0.002)
    rows = rows.astype(np.float64) + 3e4 * (truth % 2)[:, None]
    assert same_partition(fitted(rows).labels_, truth)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_invalid_rows_are_refused_or_skipped(bad):
    rows = ROWS.copy()
    rows[[417, 900], 3] = bad
    with pytest.raises(ValueError, match="row 417 "):
        fitted(rows)
    with pytest.raises(ValueError, match="row 417 "):
        fitted(ROWS).predict(rows)
    model = fitted(rows, on_invalid="skip")
    assert np.flatnonzero(model.labels_ == -1).tolist() == [417, 900]
    assert same_partition(np.delete(model.labels_, [417, 900]), np.delete(TRUTH, [417, 900]))
    assert model.cluster_sizes_.sum() == 1198
    assert np.isfinite(model.inertia_)
    assert np.isnan(model.transform(rows)[417]).all()


def test_a_fitted_model_can_be_told_to_skip():
    model, rows = fitted(ROWS), np.vstack([ROWS[:1], np.full((1, 12), np.nan)])
    first = model.predict(rows[:1])[0]
    model.set_params(on_invalid="skip")
    assert model.predict(rows).tolist() == [first, -1]
    assert model.predict(da.from_array(rows)).compute().tolist() == [first, -1]


def test_the_first_invalid_row_is_named_across_blocks(small_blocks):
    rows = ROWS[:300].copy()
    rows[[77, 200, 290]] = np.nan
    with pytest.raises(ValueError, match="row 77 "):
        fitted(da.from_array(rows, chunks=(10, -1)), 2)


def test_nothing_valid():
    with pytest.raises(ValueError, match="every row is invalid"):
        fitted(np.full((20, 3), np.nan), 2, on_invalid="skip")


def test_a_zero_row_is_invalid_under_cosine():
    rows = ROWS.copy()
    rows[5] = 0
    with pytest.raises(ValueError, match="row 5 is all zeros"):
        fitted(rows, metric="cosine")
    assert fitted(rows, metric="cosine", on_invalid="skip").labels_[5] == -1


@pytest.mark.parametrize("size", [1e4, 1e12, 1e30])
@pytest.mark.parametrize(("n", "d"), [(1200, 12), (60_000, 12), (12_000, 400)])
def test_huge_outliers_leave_the_rest_alone(size, n, d):
    rows, truth, _ = blobs(n, d, 6, sd=0.05)
    outliers = [0, 611, n - 1]
    rows[outliers] = size * np.random.default_rng(1).standard_normal((3, d))
    labels = fitted(rows, 9).labels_
    assert same_partition(np.delete(labels, outliers), np.delete(truth, outliers))


@pytest.mark.parametrize(("distinct", "repeats"), [(3, 50), (1, 100), (3, 30_000)])
def test_fewer_distinct_rows_than_k(distinct, repeats):
    rows = np.tile(ROWS[::400][:distinct], (repeats, 1))
    with pytest.warns(UserWarning, match=f"only {distinct} distinct rows"):
        model = fitted(rows, 5)
    assert np.array_equal(model.cluster_centers_[model.labels_], rows)
    assert model.cluster_sizes_.tolist() == [repeats] * distinct


@pytest.mark.parametrize("n", [1200, 60_000])
def test_mostly_duplicates(n):
    rows, _, centres = blobs(n, 12, 6, sd=0.05)
    rows[np.random.default_rng(0).random(n) < 0.7] = rows[0]
    assert missed(centres, fitted(rows).cluster_centers_) == 0


@pytest.mark.parametrize(
    ("rows", "k", "message"),
    [
        (ROWS[:5], 6, "n_clusters=6"),
        (ROWS, 0, "n_clusters must be"),
        (ROWS, 2.5, "n_clusters must be"),
        (ROWS[:0], 1, "no rows"),
        (ROWS[:, 0], 2, "1D"),
        (ROWS.astype(complex), 2, "Complex"),
        (ROWS.astype(str), 2, "strings"),
    ],
)
def test_refusals(rows, k, message):
    with pytest.raises(ValueError, match=message):
        fitted(rows, k)


@pytest.mark.parametrize("lattice", ["e8", "bw16", "leech", "bw32"])
@pytest.mark.parametrize("d", [1, 2, 3])
def test_fewer_columns_than_the_lattice(d, lattice):
    rows = (TRUTH[:, None] + ROWS[:, :d] / 20).astype(np.float32)
    assert same_partition(fitted(rows, lattice=lattice).labels_, TRUTH)


def test_twenty_thousand_columns():
    rows, truth, _ = blobs(300, 20_000, 4)
    assert same_partition(fitted(rows, 4).labels_, truth)


def test_one_cluster():
    centres = fitted(ROWS, 1).cluster_centers_
    np.testing.assert_allclose(centres[0], ROWS.mean(axis=0, dtype=np.float64), atol=1e-7)


@pytest.mark.parametrize("max_iter", [0, 300])
@pytest.mark.parametrize("n", [1, 2, 7, 300, 2500])
def test_a_cluster_for_each_row(n, max_iter):
    model = fitted(blobs(n, 5, 1)[0], n, max_iter=max_iter)
    assert sorted(model.labels_) == list(range(n))
    assert model.inertia_ == 0


def test_more_rows_in_a_cluster_than_float32_can_count():
    rows = np.full((2**24 + 1001, 1), 3, np.uint8)
    rows[::2], rows[-1000:] = 4, 200
    model = fitted(rows, 2)
    assert sorted(model.cluster_sizes_) == [1000, 2**24 + 1]
    assert sorted(model.cluster_centers_[:, 0]) == pytest.approx([3.5, 200], rel=1e-7)


@pytest.mark.slow
def test_more_values_than_32_bits_can_index():
    block = blobs(2**15, 128, 130, sd=0.1)[0]
    rows = da.tile(da.from_array(block), (520, 1))
    model = fitted(rows, 130)
    assert rows.size > 2**31
    assert len(rows) * 130 > 2**31
    assert model.cluster_sizes_.sum() == len(rows)
    assert model.inertia_ / len(rows) == pytest.approx(128 * 0.01, rel=0.01)


@pytest.mark.parametrize(("d", "shift"), [(16, 3), (300, 6)])
def test_a_rare_class_hidden_in_the_last_rows(d, shift, monkeypatch):
    """It differs only along a column that is constant elsewhere, and the pilot never sees it."""
    monkeypatch.setattr("rpdask.clustering.sizes.Sizes.pilot_rows", np.arange(0, 39_000, 20))
    rows, truth, _ = blobs(40_000, d, 8, sd=0.1)
    rows[:, 0] = 0
    rows[-40:, 0], truth[-40:] = shift, 8
    assert same_partition(fitted(rows, 9).labels_, truth)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("n", [600, 2400])
def test_wide_sparse_rows_cluster_as_their_dense_twin(n, metric):
    rng, truth = np.random.default_rng(0), np.arange(n) % 6
    dense = np.zeros((n, 3000), np.float32)
    words = np.hstack(
        [rng.integers(0, 20, (n, 15)) + 100 * truth[:, None], rng.integers(0, 3000, (n, 5))]
    )
    dense[np.arange(n)[:, None], words] = 1
    model, twin = fitted(scipy.sparse.csr_array(dense), metric=metric), fitted(dense, metric=metric)
    assert same_partition(model.labels_, truth)
    assert same_partition(twin.labels_, truth)
    assert model.inertia_ == pytest.approx(twin.inertia_, rel=1e-5)
    sparse = scipy.sparse.csr_array(dense[:50])
    np.testing.assert_allclose(model.transform(sparse), model.transform(dense[:50]), rtol=1e-5)
    if metric == "euclidean":
        assert model.inertia_ / n == pytest.approx(
            mean_squared_error(dense, model.cluster_centers_)
        )


def test_sums_that_overflow_are_refused():
    rows = np.random.default_rng(0).normal(size=(400, 3))
    rows[:60] = np.finfo(np.float64).min
    with pytest.raises(ValueError, match="nodata"):
        RPHash(3).fit(rows)
