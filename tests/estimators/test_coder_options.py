"""Masks, invalid rows and dense codes, which all solvers share."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import rpdask
from rpdask import DictionaryLearning, RPHash, SparseCoder
from tests.coding.reference import assert_optimal, problem

ATOMS, SIGNALS = problem()
SEEN = np.random.default_rng(0).random(SIGNALS.shape) < 0.7
SOLVERS = [{"alpha": 0.2}, {"algorithm": "omp"}, {"positive": True, "sum_to_one": True}]


def lazy(values):
    return da.from_array(values, (7, 5))


def test_a_mask_in_every_form(small_blocks):
    coder, holes = SparseCoder(ATOMS, 0.2, dense=True), np.where(SEEN, SIGNALS, np.nan)
    codes = coder.transform(SIGNALS, mask=SEEN)
    for code, signal, part in zip(codes, SIGNALS, SEEN, strict=True):
        assert_optimal(code[None], ATOMS[:, part], signal[None, part], 0.2)
    frame = pd.DataFrame(holes).add_prefix("x")
    for signals, mask in [
        (holes, SEEN),
        (np.where(SEEN, SIGNALS, np.inf), SEEN.astype("u1")),
        (lazy(holes), SEEN),
        (holes, lazy(SEEN)),
        (sparse.csr_array(SIGNALS), sparse.csr_array(SEEN)),
        (frame, frame.notna()),
        (frame, frame.notna().iloc[:, ::-1]),
    ]:
        np.testing.assert_array_equal(coder.fit_transform(signals, mask=mask), codes)
    coder.set_params(nan_is_missing=True)
    np.testing.assert_array_equal(coder.transform(holes), codes)
    np.testing.assert_array_equal(coder.encode(holes[3]), codes[3])


@pytest.mark.parametrize("mask", [SEEN[0], SEEN[:1]])
def test_one_mask_for_all_rows(mask):
    codes = SparseCoder(ATOMS, 0.2).transform(SIGNALS, mask=mask)
    assert_optimal(codes, ATOMS[:, SEEN[0]], SIGNALS[:, SEEN[0]], 0.2)


@pytest.mark.parametrize("how", SOLVERS)
@pytest.mark.parametrize("form", [np.array, lazy, sparse.csr_array])
def test_invalid_rows_are_refused_or_skipped(how, form):
    signals, bad = SIGNALS.copy(), np.isin(np.arange(30), [4, 29])
    signals[4, 2], signals[29] = np.nan, np.inf
    coder = SparseCoder(ATOMS, dense=True, **how)
    expected = np.where(bad[:, None], np.nan, coder.transform(SIGNALS))
    for mask in None, np.ones(12, bool):
        with pytest.raises(ValueError, match="row 4 holds NaN"):
            np.asarray(coder.set_params(on_invalid="raise").fit_transform(form(signals), mask=mask))
        codes = coder.set_params(on_invalid="skip").fit_transform(form(signals), mask=mask)
        np.testing.assert_array_equal(codes, expected)
    empty = coder.set_params(dense=False).transform(signals).getnnz(axis=1) == 0
    np.testing.assert_array_equal(empty, bad)


def test_dense_codes_in_a_pipeline_and_as_frames():
    expected = SparseCoder(ATOMS, 0.2).transform(SIGNALS).toarray()
    pipeline = make_pipeline(SparseCoder(ATOMS, 0.2, dense=True), StandardScaler())
    scaled = StandardScaler().fit_transform(expected)
    np.testing.assert_allclose(pipeline.fit_transform(SIGNALS), scaled)
    frame = pd.DataFrame(SIGNALS, index=range(100, 130)).add_prefix("x")
    codes = clone(SparseCoder(ATOMS, 0.2).set_output(transform="pandas")).fit_transform(frame)
    assert list(codes.index) == list(frame.index) and codes.columns[-1] == "sparsecoder39"
    np.testing.assert_array_equal(codes, expected)
    with config_context(transform_output="pandas"):
        assert DictionaryLearning(5, 0.2, max_iter=1).fit_transform(frame).shape == (30, 5)


@pytest.mark.parametrize("chunks", [None, {"y": 2}])
def test_codes_of_a_scene_keep_its_shape_and_coordinates(chunks):
    coords = {"y": np.arange(5) * 30.0, "x": list("abcdef")}
    scene = xr.DataArray(SIGNALS.T.reshape(12, 5, 6), coords, ("band", "y", "x"))
    scene = scene.chunk(chunks) if chunks else scene
    coder = SparseCoder(ATOMS, 0.2, dense=True)
    expected = coder.transform(SIGNALS).reshape(5, 6, 40)
    for source in scene, rpdask.open_dataset(scene, feature_dim="band"):
        codes = coder.transform(source)
        assert (codes.chunks is None) == (chunks is None)
        xr.testing.assert_equal(codes, xr.DataArray(expected, coords, ("y", "x", "atom")))
    np.testing.assert_array_equal(coder.transform(scene.data), expected)
    rebuilt = coder.inverse_transform(codes)
    assert rebuilt.dims == ("y", "x", "feature")
    np.testing.assert_allclose(rebuilt, expected @ ATOMS)
    masked = coder.transform(scene, mask=scene > -1).values.reshape(30, 40)
    np.testing.assert_array_equal(masked, coder.transform(SIGNALS, mask=SIGNALS > -1))
    with pytest.raises(ValueError, match="the dimensions of X"):
        coder.transform(scene, mask=(scene > 0).transpose("band", "x", "y"))


def test_a_pickle_holds_the_atoms_once_and_no_rows():
    signals = problem(rows=3000)[1]
    start = RPHash(40, random_state=0).fit(lazy(signals).rechunk(1000))
    learner = DictionaryLearning(40, 0.2, init=start, max_iter=2).fit(da.from_array(signals))
    for coder in learner, SparseCoder(lazy(signals)[:40] * 2, 0.2).fit(signals):
        codes, stored = coder.transform(SIGNALS), pickle.dumps(coder)
        assert not any(row.tobytes() in stored for row in signals[::50]) and b"Lasso" not in stored
        assert (pickle.loads(stored).transform(SIGNALS) != codes).nnz == 0


def test_clones_learn_the_same_atoms_from_a_generator_and_a_fitted_start():
    start = RPHash(5, random_state=0).fit(SIGNALS)
    for init in None, start:
        model = DictionaryLearning(5, 0.2, init=init, random_state=np.random.default_rng(1))
        twins = (clone(model).set_params(max_iter=2).fit(SIGNALS).components_ for _ in range(2))
        np.testing.assert_array_equal(*twins)


@pytest.mark.parametrize(
    ("arguments", "mask", "message"),
    [
        ({"algorithm": "lars"}, None, "algorithm must be one of lasso, omp"),
        ({"n_nonzero": 3}, None, "need the algorithm omp"),
        ({"algorithm": "omp", "positive": True}, None, "need the algorithm lasso"),
        ({"algorithm": "omp", "n_nonzero": 0}, None, "n_nonzero must be"),
        ({"algorithm": "omp", "max_error": -1}, None, "max_error must be"),
        ({"sum_to_one": True}, None, "sum_to_one needs positive"),
        ({"on_invalid": "drop"}, None, "on_invalid must be"),
        ({"dense": "yes"}, None, "dense must be"),
        ({}, SEEN[1:], "mask must have the shape"),
        ({}, SEEN / 2, "mask must be True where"),
    ],
)
def test_refusals(arguments, mask, message):
    with pytest.raises(ValueError, match=message):
        SparseCoder(ATOMS, **arguments).transform(SIGNALS, mask=mask)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [1e-155, 1e-170, 1e-300])
@pytest.mark.parametrize("algorithm", ["lasso", "omp"])
def test_signals_whose_squares_vanish_get_their_codes(algorithm, scale):
    atoms, signals = problem(40, 30, rows=6)
    signals[1], signals[2, :3] = 0, np.nan
    plain, faint = (
        SparseCoder(atoms, 0.2 * unit, algorithm=algorithm, nan_is_missing=True, dense=True)
        for unit in (1, scale)
    )
    expected = plain.transform(signals)
    assert expected[[0, 2]].any(axis=1).all()
    np.testing.assert_allclose(faint.transform(signals * scale) / scale, expected, atol=1e-4)
    for callback in (None, lambda objective, gap: None):
        code = faint.encode(signals[0] * scale, callback)
        np.testing.assert_allclose(code / scale, expected[0], atol=1e-4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", [{"alpha": 0.2}, {"algorithm": "omp", "max_error": 0.1}])
def test_a_faint_row_among_others_stays_within_their_limits(options):
    atoms, signals = problem(40, 30, rows=6)
    coder = SparseCoder(atoms, dense=True, **options)
    expected = coder.transform(signals)
    signals[3], expected[3] = signals[3] * 1e-200, 0
    np.testing.assert_array_equal(coder.transform(signals), expected)


def named_rows():
    return pd.DataFrame(np.random.default_rng(0).random((40, 5)), columns=list("abcde"))


@pytest.mark.parametrize("kind", ["frame", "file", "clusters", "learnt", "stored"])
def test_the_dictionarys_columns_in_another_order_are_refused(kind, tmp_path):
    rows = named_rows()
    learnt = DictionaryLearning(3, alpha=0.01, max_iter=2).fit(rows)
    learnt.save(tmp_path / "atoms.zarr")
    rows[:3].to_parquet(tmp_path / "atoms.parquet")
    atoms = {
        "frame": rows[:3],
        "file": tmp_path / "atoms.parquet",
        "clusters": RPHash(3).fit(rows),
        "learnt": learnt,
        "stored": tmp_path / "atoms.zarr",
    }[kind]
    coder, backwards = SparseCoder(atoms, alpha=0.01), rows[rows.columns[::-1]]
    with pytest.raises(ValueError, match="set columns to a,b,c,d,e"):
        coder.transform(backwards)
    with pytest.raises(ValueError, match="set columns to a,b,c,d,e"):
        DictionaryLearning(3, init=atoms).fit(backwards)
    assert (coder.transform(rows.add_prefix("other ")) != coder.transform(rows)).nnz == 0
    assert list(rpdask.load(tmp_path / "atoms.zarr").feature_names_in_) == list("abcde")


def test_a_labelled_mask_is_never_applied_to_other_labels():
    rows = named_rows()
    coder = SparseCoder(rows.to_numpy()[:9], alpha=0.01, dense=True)
    bands, seen = pd.Series([True, True, True, False, False], rows.columns), rows > 0.2
    np.testing.assert_array_equal(*(coder.transform(rows, mask=m) for m in (bands, bands[::-1])))
    for given, mask in (rows, seen[::-1]), (rows[::-1], seen):
        with pytest.raises(ValueError, match="index of the data frame in another order"):
            coder.transform(given, mask=mask)
    backwards = coder.transform(rows[::-1], mask=seen[::-1])
    np.testing.assert_array_equal(backwards[::-1], coder.transform(rows, mask=seen))

    ticks = {"y": range(4), "band": list("abcde")}
    scene = xr.DataArray(rows.to_numpy().reshape(4, 10, 5), ticks, ("y", "x", "band"))
    with pytest.raises(ValueError, match="coordinates"):
        coder.transform(scene, mask=(scene > 0.2)[::-1])
    with pytest.raises(ValueError, match="another order"):
        coder.transform(scene, mask=(scene > 0.2)[..., ::-1])
    bands = xr.DataArray(bands, dims="band")
    xr.testing.assert_equal(*(coder.transform(scene, mask=m) for m in (bands, bands[::-1])))


def test_atoms_whose_squares_vanish_are_refused():
    with pytest.raises(ValueError, match="atom 1 is under 1e-150"):
        SparseCoder(np.diag([0, 1e-170, 1]), algorithm="omp").transform(np.eye(3))


@pytest.mark.parametrize("is_fitted", [False, True])
def test_a_pickle_keeps_the_names_of_a_dictionarys_columns(is_fitted):
    atoms = pd.DataFrame(np.eye(3) + 0.5, columns=list("abc"))
    coder = SparseCoder(atoms, 0.1)
    twin = pickle.loads(pickle.dumps(coder.fit() if is_fitted else coder))
    for each in twin, pickle.loads(pickle.dumps(twin)).fit():
        assert (each.transform(atoms) != coder.transform(atoms)).nnz == 0
        with pytest.raises(ValueError, match="another order"):
            each.transform(atoms[["c", "a", "b"]])
