import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from rpdask import find_duplicates
from rpdask.curation import duplicates


@pytest.fixture
def short_segments(monkeypatch):
    monkeypatch.setattr("rpdask.curation.segments.SEGMENT_BYTES", 2**17)


@pytest.fixture
def cells(monkeypatch):
    monkeypatch.setattr(duplicates, "CHEAP_PAIRS", 0)


def clumps(count=1500, width=24, seed=0):
    """Pairs at every distance, with chains among them."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(count // 3, width))[rng.integers(count // 3, size=count)]
    return (rows + rng.normal(size=rows.shape) * rng.uniform(0, 0.4, (count, 1))).astype("f4")


def greedy(X, threshold, metric="cosine", order=None):
    """The definition, in plain float64."""
    is_near = cdist(X, X, metric) <= (1 - threshold if metric == "cosine" else threshold)
    duplicate_of, kept = np.full(len(X), -1), []
    for row in range(len(X)) if order is None else order:
        if len(near := np.flatnonzero(is_near[row, kept])):
            duplicate_of[row] = kept[near[0]]
        else:
            kept.append(row)
    return duplicate_of


@pytest.mark.parametrize("seed", range(12))
def test_it_is_the_greedy_rule_on_any_shape(seed, short_segments):
    rng = np.random.default_rng(seed)
    X = clumps(rng.choice([3, 40, 1200]), rng.choice([2, 7, 64, 150]), seed)
    X = X * 10.0 ** rng.integers(-8, 8)
    metric, threshold = "cosine", rng.choice([0.5, 0.9, 0.97])
    if seed % 2:
        metric, threshold = "euclidean", X.std() * X.shape[1] ** 0.5 * rng.uniform(0.05, 0.5)
        X = X + X.std() * 1000
    X = X.astype("f4")
    found = find_duplicates(X, threshold, metric=metric)
    np.testing.assert_array_equal(found.duplicate_of, greedy(X, threshold, metric))
    rows = np.flatnonzero(found.duplicate_of >= 0)
    apart = cdist(X[rows], X, metric)[np.arange(len(rows)), found.duplicate_of[rows]]
    np.testing.assert_allclose(found.similarity[rows], apart if seed % 2 else 1 - apart, 1e-9)
    assert np.isnan(np.delete(found.similarity, rows)).all()
    assert (found.recall, found.recall_rows) == (1, None)


def test_the_strictest_thresholds_find_just_the_copies():
    X = np.random.default_rng(0).integers(1, 255, (300, 40)).astype(np.uint8)
    X[200:250], X[250:] = X[:50], X[:50] + np.eye(50, 40, dtype=np.uint8)[[0] * 50]
    expected = np.r_[[-1] * 200, :50, [-1] * 50]
    np.testing.assert_array_equal(find_duplicates(X, 1).duplicate_of, expected)
    np.testing.assert_array_equal(find_duplicates(X, 0, metric="euclidean").duplicate_of, expected)
    on_the_edge = find_duplicates(X, 1, metric="euclidean")
    assert (on_the_edge.duplicate_of[250:] == np.arange(50)).all()


@pytest.mark.slow  # Each kind of row compiles the kernels again.
@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_float64_and_wide_sparse_rows(scale, short_segments):
    X = np.zeros((600, 3000))
    X[:, np.random.default_rng(0).choice(3000, 24, replace=False)] = clumps(600).round()
    expected = greedy(X, 0.93)
    for rows in (X * scale, sparse.csr_array(X * scale)):
        np.testing.assert_array_equal(find_duplicates(rows, 0.93).duplicate_of, expected)
    mixed = find_duplicates(sparse.csr_array(X[300:]), 0.93, against=X[:300])
    np.testing.assert_array_equal(
        mixed.duplicate_of >= 0, cdist(X[300:], X[:300], "cosine").min(1) < 0.07
    )


def test_cells_reach_the_recall_and_report_it(cells):
    X = clumps(4000, 12)
    found = find_duplicates(X, 0.95, recall=0.9)
    is_kept, cosines = found.duplicate_of < 0, 1 - cdist(X, X, "cosine")
    assert is_kept[found.duplicate_of[~is_kept]].all()
    assert (cosines[~is_kept, found.duplicate_of[~is_kept]] >= 0.95).all()
    missed = np.tril(cosines[np.ix_(is_kept, is_kept)] >= 0.95, -1).any(axis=1).sum()
    assert found.recall_rows == is_kept.sum()
    assert found.recall == pytest.approx(1 - missed / min(is_kept.sum(), (~is_kept).sum() + missed))
    assert found.recall >= 0.9


def test_a_search_that_falls_short_is_done_again(cells, monkeypatch):
    monkeypatch.setattr(duplicates, "_TRIES", (90, 0))
    monkeypatch.setattr("rpdask.nearest.pairs._BATCH_ROWS", 64)
    X = clumps(2000, 12)
    np.testing.assert_array_equal(find_duplicates(X).duplicate_of, greedy(X, 0.95))


def test_higher_values_are_preferred(short_segments):
    X, rng = clumps(), np.random.default_rng(1)
    scores = np.where(rng.random(len(X)) < 0.1, np.nan, rng.integers(-5, 5, len(X)))
    expected = greedy(X, 0.95, order=np.argsort(-scores, kind="stable"))
    np.testing.assert_array_equal(find_duplicates(X, prefer=scores).duplicate_of, expected)
    frame = pd.DataFrame(X).add_prefix("x")
    for column in (scores, pd.Timestamp("2020-01-01") + pd.to_timedelta(scores, "D")):
        found = find_duplicates(frame.assign(best=column), prefer="best")
        np.testing.assert_array_equal(found.duplicate_of, expected)


@pytest.mark.parametrize("form", ["array", "frame", "npy", "parquet", "csv"])
def test_whole_numbers_that_float64_would_round_keep_their_order(form, tmp_path):
    source = frame = pd.DataFrame({"x": [1.5] * 4, "y": [2.5] * 4})
    prefer = 2**60 + np.array([1, 0, 3, 2])
    if form == "npy":
        np.save(tmp_path / "best.npy", prefer)
        prefer = str(tmp_path / "best.npy")
    elif form != "array":
        column = pd.array(prefer)
        column[1] = None
        source, prefer = frame.assign(best=column), "best"
    if form in ("parquet", "csv"):
        getattr(source, f"to_{form}")(tmp_path / f"rows.{form}", index=False)
        source = tmp_path / f"rows.{form}"
    assert np.asarray(find_duplicates(source, prefer=prefer).duplicate_of).tolist() == [2, 2, -1, 2]


def test_against_marks_the_rows_that_match_another_set(short_segments):
    X, other = np.split(clumps(), [700])
    is_near = cdist(X, other, "cosine") <= 0.05
    expected = np.where(is_near.any(axis=1), is_near.argmax(axis=1), -1)
    np.testing.assert_array_equal(find_duplicates(X, against=other).duplicate_of, expected)


def test_workers_give_the_same_result_lazily(client, cells, monkeypatch):
    monkeypatch.setattr("rpdask.curation.segments.SEGMENT_BYTES", 2**18)
    X = clumps(3000)
    scores = np.random.default_rng(0).random(len(X))
    here, there = (find_duplicates(rows, prefer=scores) for rows in (X, da.from_array(X, 700)))
    assert isinstance(there.duplicate_of, da.Array)
    np.testing.assert_array_equal(there.duplicate_of.compute(), here.duplicate_of)
    np.testing.assert_array_equal(there.similarity.compute(), here.similarity)
    assert there.recall == here.recall


@pytest.mark.parametrize("few_pairs", [0, 2**25])
def test_trials_tell_what_nearby_thresholds_would_drop(few_pairs, monkeypatch, short_segments):
    monkeypatch.setattr("rpdask.curation.thresholds._FEW_PAIRS", few_pairs)
    X = clumps(900)
    trials, cosines = find_duplicates(X, 0.95).trials(), 1 - cdist(X, X, "cosine")
    assert [trial.threshold for trial in trials] == [0.99, 0.975, 0.95, 0.925, 0.9]
    for threshold, share, is_estimate, examples in trials:
        assert is_estimate == (not few_pairs and threshold != 0.95)
        assert share == pytest.approx(np.mean(greedy(X, threshold) >= 0), abs=0.03 * is_estimate)
        assert len(examples) == 5
        for row, other, cosine in examples:
            assert threshold <= cosine == pytest.approx(cosines[row, other])


def test_invalid_rows_are_refused_or_passed_over():
    X = np.ones((6, 3), np.float32)
    X[0], X[3, 1] = 0, np.nan
    with pytest.raises(ValueError, match="row 0 of X is all zeros"):
        find_duplicates(X)
    assert find_duplicates(X, on_invalid="skip").duplicate_of.tolist() == [-1, -1, 1, -1, 1, 1]
    assert (find_duplicates(X * np.nan, on_invalid="skip").duplicate_of == -1).all()
    assert find_duplicates(X[1:2]).duplicate_of.tolist() == [-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 1.5}, "threshold is a cosine"),
        ({"threshold": -1, "metric": "euclidean"}, "distance of 0 or more"),
        ({"recall": 0}, "recall must be"),
        ({"prefer": [1, 2]}, r"prefer has shape \(2,\)"),
        ({"prefer": "score"}, "prefer: "),
        ({"against": np.ones((2, 4))}, "against has 4 features, but X"),
        ({"against": np.ones((0, 3))}, "against has no rows"),
        ({"against": np.ones((2, 3)), "prefer": np.ones(5)}, "prefer cannot be used"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        find_duplicates(np.ones((5, 3), np.float32), **options)


def test_a_pickle_holds_no_rows():
    X = clumps(300)
    pickled = pickle.dumps(found := find_duplicates(X))
    assert X[0].tobytes() not in pickled
    np.testing.assert_array_equal(pickle.loads(pickled).duplicate_of, found.duplicate_of)
