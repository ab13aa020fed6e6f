import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from sklearn.utils.estimator_checks import parametrize_with_checks

import rpdask
from rpdask import DictionaryLearning, RPHash, SparseCoder
from tests.coding.reference import assert_optimal, objectives, problem


def mixtures(rows):
    """Each signal is made of three of 24 atoms."""
    atoms, noise = problem(24, 16, rows)
    rng = np.random.default_rng(1)
    weights = rng.choice([-1, 1], (rows, 3)) * rng.uniform(0.5, 1.5, (rows, 3))
    return atoms, np.einsum(
        "ij,ijk->ik", weights, atoms[rng.integers(24, size=(rows, 3))]
    ) + noise / 100


ATOMS, SIGNALS = mixtures(3000)


@parametrize_with_checks([DictionaryLearning(3, alpha=0.1, max_iter=2)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_the_true_atoms_are_found():
    model = DictionaryLearning(24, 0.1, random_state=0).fit(SIGNALS[:2500])
    np.testing.assert_allclose(np.linalg.norm(model.components_, axis=1), 1)
    assert (abs(ATOMS @ model.components_.T).max(axis=1) > 0.99).sum() >= 20
    held_out = SIGNALS[2500:]
    ours, true = (
        objectives(SparseCoder(atoms, 0.1).transform(held_out), atoms, held_out, 0.1).mean()
        for atoms in (model.components_, ATOMS)
    )
    assert ours < 1.05 * true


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
