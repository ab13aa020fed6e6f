import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.utils.estimator_checks import parametrize_with_checks

import rpdask
from rpdask import DictionaryLearning, RPHash, SparseCoder
from tests.coding.reference import assert_optimal, objectives, problem, unit


def mixtures(rows):
    """Each signal is made of three of 24 atoms."""
    atoms, noise = problem(24, 16, rows)
    rng = np.random.default_rng(1)
    weights = rng.choice([-1, 1], (rows, 3)) * rng.uniform(0.5, 1.5, (rows, 3))
    return atoms, np.einsum(
        "ij,ijk->ik", weights, atoms[rng.integers(24, size=(rows, 3))]
    ) + noise / 100


ATOMS, SIGNALS = mixtures(3000)


def found(model):
    return (abs(ATOMS @ model.components_.T).max(axis=1) > 0.99).sum()


def mean_objective(atoms, signals, alpha):
    return objectives(SparseCoder(atoms, alpha).transform(signals), atoms, signals, alpha).mean()


@parametrize_with_checks([DictionaryLearning(3, alpha=0.1, max_iter=2)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("seed", range(10))
def test_the_true_atoms_are_found(seed):
    model = DictionaryLearning(24, 0.1, random_state=seed).fit(SIGNALS[:2500])
    np.testing.assert_allclose(np.linalg.norm(model.components_, axis=1), 1)
    assert found(model) >= 22
    ours, true = (mean_objective(a, SIGNALS[2500:], 0.1) for a in (model.components_, ATOMS))
    assert ours < 1.05 * true


def test_omp_codes_find_the_true_atoms():
    model = DictionaryLearning(24, algorithm="omp", n_nonzero=3, random_state=0).fit(SIGNALS)
    assert found(model) >= 22 and model.transform(SIGNALS).getnnz(axis=1).max() == 3


def test_a_stream_finds_the_true_atoms_and_goes_on_after_loading(tmp_path):
    model, parts = DictionaryLearning(24, 0.1, random_state=0), np.split(SIGNALS, 10) * 6
    for part in parts:
        model.partial_fit(part)
    assert found(model) >= 22 and model.n_iter_ == 60
    model.save(tmp_path / "atoms.zarr")
    loaded = rpdask.load(tmp_path / "atoms.zarr").partial_fit(SIGNALS[:1])
    np.testing.assert_array_equal(loaded.components_, model.partial_fit(SIGNALS[:1]).components_)
    assert found(model) >= 22
    with pytest.raises(ValueError, match="15 features"):
        model.partial_fit(SIGNALS[:, 1:])


@pytest.mark.parametrize("how", [{"positive": True}, {"algorithm": "omp", "n_nonzero": 2}])
def test_positive_atoms(how):
    rng = np.random.default_rng(0)
    parts = unit(rng.random((6, 16)) ** 6)
    signals = (rng.random((1500, 6)) ** 8) @ parts + rng.normal(size=(1500, 16)) / 200
    model = DictionaryLearning(6, 0.02, positive_atoms=True, max_iter=20, random_state=0, **how)
    assert (model.fit(signals).components_ >= 0).all()
    assert (parts @ model.components_.T).max(axis=1).min() > 0.98
    atoms = model.set_params(max_iter=3).fit(-abs(signals) * 9 + 0.1).components_
    assert (atoms >= 0).all() and np.allclose(np.linalg.norm(atoms, axis=1), 1)


def test_codes_that_sum_to_one_learn_spectra_at_the_scale_of_the_rows():
    rng = np.random.default_rng(0)
    spectra = 1000 * rng.random((4, 16))
    pixels = rng.dirichlet([0.1] * 4, 1000) @ spectra
    model = DictionaryLearning(4, positive=True, sum_to_one=True, max_iter=15, random_state=0)
    atoms = model.fit(pixels).components_
    assert abs(spectra[:, None] - atoms).max(axis=2).min(axis=1).max() < 30


def test_learning_around_missing_values_and_invalid_rows():
    seen = np.random.default_rng(0).random(SIGNALS.shape) > 0.1
    model = DictionaryLearning(24, 0.1, random_state=0)
    assert found(model.fit(np.where(seen, SIGNALS, 1e6), mask=seen)) >= 22
    signals = SIGNALS.copy()
    signals[:1000:2, 3], signals[1:1000:2, 5] = np.nan, np.inf
    assert found(model.set_params(on_invalid="skip").fit(signals)) >= 22
    assert np.isfinite(model.objectives_).all()


@pytest.mark.parametrize("scale", [1e20, 1e-25])
def test_the_scale_of_float32_rows_changes_nothing(scale):
    def learnt(scale):
        model = DictionaryLearning(24, 0.1 * scale, random_state=0)
        return model.fit((SIGNALS[:1000] * scale).astype("f4")).components_

    scaled, plain = (mean_objective(learnt(s), SIGNALS[2500:], 0.1) for s in (scale, 1))
    assert scaled == pytest.approx(plain, rel=1e-3)


def test_small_values_get_a_warning_with_an_alpha_that_works():
    model, signals = DictionaryLearning(24, max_iter=2, random_state=0), SIGNALS[:300] / 1000
    with pytest.warns(UserWarning, match="alpha=1 makes nearly every code zero") as caught:
        model.fit(signals)
    alpha = float(str(caught[0].message).rpartition("=")[2])
    assert 2 < model.set_params(alpha=alpha).fit_transform(signals).getnnz(axis=1).mean() < 8


def test_small_values_get_a_warning_with_a_max_error_that_works():
    model = DictionaryLearning(24, algorithm="omp", max_error=1, max_iter=2, random_state=0)
    with pytest.warns(UserWarning, match="max_error=1 makes nearly every code zero") as caught:
        model.fit(signals := SIGNALS[:300] / 1000)
    limit = float(str(caught[0].message).rpartition("=")[2])
    assert 2 < model.set_params(max_error=limit).fit_transform(signals).getnnz(axis=1).mean() < 12


def test_a_stream_of_short_sorted_batches_remembers_the_first():
    digits, classes = load_digits(return_X_y=True)
    rows, held_out = np.split(unit(digits), [1400])
    model = DictionaryLearning(32, 0.1, random_state=0)
    for batch in np.split(rows[np.argsort(classes[:1400], kind="stable")], 10):
        model.partial_fit(batch)
    streamed = mean_objective(model.components_, held_out, 0.1)
    assert streamed < 1.2 * mean_objective(model.fit(rows).components_, held_out, 0.1)


def test_updates_on_all_rows_never_raise_the_objective():
    model = DictionaryLearning(24, 0.1, l2=0.05, positive=True, max_iter=8, random_state=0)
    codes = model.fit_transform(SIGNALS[:500])
    assert model.n_iter_ == 8 and (np.diff(model.objectives_) < 0).all()
    assert_optimal(codes, model.components_, SIGNALS[:500], 0.1, 0.05, True)


def test_the_start_is_rphash_centres_or_the_users_atoms():
    centres = problem(6, 16)[0]
    blobs = np.repeat(5 * centres, 50, axis=0) + problem(6, 16, 300)[1] / 10
    start = DictionaryLearning(6, max_iter=0, random_state=0).fit(blobs).components_
    assert (centres @ start.T).max(axis=1).min() > 0.99
    for init in 3 * centres, RPHash(6, random_state=0).fit(blobs):
        start = DictionaryLearning(6, max_iter=0, init=init).fit(blobs).components_
        assert (centres @ start.T).max(axis=1).min() > 0.99


def test_atoms_that_nothing_uses_start_again():
    signals, init = np.c_[SIGNALS[:300], np.zeros(300)], np.zeros((8, 17))
    init[:, -1] = 1
    model = DictionaryLearning(8, 0.1, init=init, max_iter=3).fit(signals)
    assert model.transform(signals).getnnz(axis=0).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("signals", [np.zeros((20, 4)), np.ones((20, 4), np.uint8), np.eye(4)[:2]])
def test_fewer_distinct_rows_than_atoms(signals):
    atoms = DictionaryLearning(6, 0.1, max_iter=2, random_state=0).fit(signals).components_
    np.testing.assert_allclose(np.linalg.norm(atoms, axis=1), np.ones(6))


def test_out_of_core_on_workers_gives_the_bits_that_threads_give(client, monkeypatch):
    monkeypatch.setattr("rpdask.coding.learning.batches._SAMPLE_VALUES", 1100 * 16)
    monkeypatch.setattr("rpdask.io.chunking.BLOCK_VALUES", 500 * 16)
    signals, model = SIGNALS.astype("f4"), DictionaryLearning(24, 0.1, max_iter=4, random_state=0)
    on_workers = model.fit(da.from_array(signals, (500, 16))).components_
    assert on_workers.dtype == np.float32
    np.testing.assert_array_equal(on_workers, model.fit(signals).components_)


def test_sparse_rows_give_the_same_atoms():
    signals = SIGNALS[:300] * (abs(SIGNALS[:300]) > 0.3)
    model = DictionaryLearning(8, 0.1, max_iter=3, random_state=0)
    atoms = model.fit(signals).components_
    np.testing.assert_array_equal(model.fit(sparse.csr_array(signals)).components_, atoms)


def test_save_and_load(tmp_path):
    model = DictionaryLearning(8, 0.3, positive=True, max_iter=2, random_state=5).fit(SIGNALS[:99])
    model.save(tmp_path / "atoms.zarr")
    loaded = rpdask.load(tmp_path / "atoms.zarr")
    assert loaded.get_params() == model.get_params()
    from_path = SparseCoder(tmp_path / "atoms.zarr", 0.3, positive=True)
    for coder in loaded, from_path:
        assert (coder.transform(SIGNALS[:50]) != model.transform(SIGNALS[:50])).nnz == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_components": 0}, "n_components must be"),
        ({"alpha": -1}, "alpha must be"),
        ({"max_iter": 1.5}, "max_iter must be"),
        ({"n_components": 5, "init": ATOMS}, r"init has shape \(24, 16\)"),
        ({}, "row 2999 holds NaN"),
    ],
)
def test_refusals(arguments, message):
    signals = SIGNALS.copy()
    signals[-1, 3] = np.nan
    with pytest.raises(ValueError, match=message):
        DictionaryLearning(**arguments).fit(signals)
