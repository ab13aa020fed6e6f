import pickle

import numpy as np
import pytest
from sklearn.linear_model import ElasticNet

from rpdask.coding.settings import CodingSettings
from rpdask.coding.solvers import fallbacks
from rpdask.coding.solvers.lasso import Lasso
from tests.coding.reference import assert_optimal, gaps, mended_gaps, objectives, problem, unit

ATOMS, SIGNALS = problem()
NOISE = problem(seed=1)[0]
BUMPS = unit(np.exp(-((np.linspace(0, 1, 60)[:, None] - np.linspace(0, 1, 12)) ** 2) / 0.05))


def solve(atoms, signals, *args, **kwargs):
    penalty = CodingSettings(*args, **kwargs)
    codes = Lasso(atoms, penalty).solve(signals)
    assert (codes.gaps <= penalty.tol).all()
    return codes.matrix(len(atoms))


@pytest.fixture(params=["active set", "descent", "no Gram", "no float64 Gram"])
def each_solver(request, monkeypatch):
    if request.param == "descent":
        monkeypatch.setattr("rpdask.coding.solvers.lasso.LARGEST_SUPPORT", 1)
    elif request.param != "active set":
        limit = 0 if request.param == "no Gram" else 4 * 300**2
        monkeypatch.setattr("rpdask.coding.solvers.base.GRAM_BYTES", limit)


@pytest.mark.parametrize("seed", range(120))
def test_random_problems_meet_the_optimality_conditions(seed):
    rng = np.random.default_rng(seed)
    n_atoms, d = rng.integers(1, 150 if seed % 5 else 1200), rng.integers(1, 70)
    atoms = rng.normal(size=(n_atoms, d)) + rng.choice([0, 1, 30]) * rng.normal(size=d)
    if rng.random() < 0.3:
        atoms = atoms[rng.integers(n_atoms, size=n_atoms)]
        atoms += rng.choice([0, 1e-9, 1e-5]) * rng.normal(size=atoms.shape)
    atoms *= 10 ** (rng.choice([0, 2]) * rng.uniform(-1, 1, (n_atoms, 1)))
    signals = rng.normal(size=(8, d)) * 10 ** rng.uniform(-3, 3)
    alpha = np.median(abs(signals @ atoms.T)) * 10 ** rng.uniform(-2.5, 0.5)
    l2, positive = rng.choice([0, 0, 1e-3, 1]), rng.random() < 0.3

    codes = solve(atoms, signals, alpha, l2, positive)

    assert codes.has_canonical_format and codes.data.all()
    assert_optimal(codes, atoms, signals, alpha, l2, positive)
    x = codes.toarray()
    gradient = (signals - x @ atoms) @ atoms.T - l2 * x
    assert (gradient if positive else abs(gradient)).max() <= alpha * (1 + 2e-3)
    slack = abs(x) * (alpha - np.sign(x) * gradient)
    assert (slack.sum(axis=1) <= 2e-3 * objectives(x, atoms, signals, alpha, l2)).all()


@pytest.mark.parametrize("alpha", [1e-7, 1e-3, 0.3])
@pytest.mark.parametrize(
    "atoms",
    [
        pytest.param(ATOMS, id="more atoms than dimensions"),
        pytest.param(ATOMS[:5], id="fewer"),
        pytest.param(np.r_[ATOMS, ATOMS, -ATOMS], id="repeated"),
        pytest.param(np.r_[ATOMS, ATOMS + 1e-7 * NOISE, ATOMS + 1e-4 * NOISE], id="nearly equal"),
        pytest.param(np.r_[0 * ATOMS[:3], ATOMS], id="some zero"),
        pytest.param(0 * ATOMS, id="all zero"),
        pytest.param(ATOMS * np.geomspace(1e-3, 1e2, 40)[:, None], id="unnormalised"),
        pytest.param(unit(ATOMS - ATOMS.mean(axis=1, keepdims=True)), id="rank deficient"),
        pytest.param(unit(ATOMS[0] + 0.03 * NOISE), id="correlated"),
    ],
)
def test_awkward_atoms(atoms, alpha):
    facts = solve(atoms, SIGNALS, alpha), atoms, SIGNALS, alpha
    assert np.minimum(gaps(*facts), mended_gaps(*facts)).max() <= 1.01e-6


def test_a_smooth_dictionary_that_float32_cannot_resolve():
    assert_optimal(solve(BUMPS, SIGNALS, 1e-4), BUMPS, SIGNALS, 1e-4)


def test_alpha_above_every_correlation_and_a_zero_signal_give_empty_codes():
    assert solve(ATOMS, SIGNALS, 1.0001 * abs(SIGNALS @ ATOMS.T).max()).nnz == 0
    assert solve(ATOMS, 0 * SIGNALS, 0.1).nnz == solve(ATOMS, 0 * SIGNALS, 0).nnz == 0


def test_alpha_zero_is_least_squares_or_ridge():
    few = ATOMS[:6]
    expected = np.linalg.lstsq(few.T, SIGNALS.T)[0].T
    np.testing.assert_allclose(solve(few, SIGNALS, 0).toarray(), expected, atol=1e-9)
    np.testing.assert_allclose(solve(ATOMS, SIGNALS, 0) @ ATOMS, SIGNALS, atol=1e-9)
    ridge = np.linalg.solve(ATOMS @ ATOMS.T + 0.5 * np.eye(40), ATOMS @ SIGNALS.T).T
    np.testing.assert_allclose(solve(ATOMS, SIGNALS, 0, l2=0.5).toarray(), ridge, atol=1e-9)


@pytest.mark.parametrize("scale", [1e-60, 1e-25, 1e25, 1e60])
def test_scales_beyond_float32(scale):
    expected = solve(ATOMS, SIGNALS, 0.1).toarray()
    of_signals = solve(ATOMS, SIGNALS * scale, 0.1 * scale).toarray() / scale
    of_atoms = solve(ATOMS * scale, SIGNALS, 0.1 * scale).toarray() * scale
    np.testing.assert_allclose(of_signals, expected, atol=1e-4)
    np.testing.assert_allclose(of_atoms, expected, atol=1e-4)


@pytest.mark.parametrize(("l2", "positive"), [(0, False), (0, True), (0.3, False), (0.3, True)])
def test_every_solver_agrees_with_scikit_learn(each_solver, l2, positive):
    atoms, signals = problem(300, 20, rows=6)
    alpha, peer = 0.8, ElasticNet((0.8 + l2) / 20, l1_ratio=0.8 / (0.8 + l2), positive=positive)
    peer.set_params(fit_intercept=False, tol=1e-12, max_iter=10**5).fit(atoms.T, signals.T)
    codes = solve(atoms, signals, alpha, l2, positive, tol=1e-11)
    assert_optimal(codes, atoms, signals, alpha, l2, positive, tol=1e-10)
    np.testing.assert_allclose(codes.toarray(), peer.coef_, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("l2", "positive"), [(0, False), (0.2, True)])
def test_no_worse_than_spams(dtype, l2, positive):
    spams = pytest.importorskip("spams")
    atoms, signals = (values.astype(dtype) for values in problem(256, 64, rows=100))
    theirs = spams.lasso(signals.T, D=atoms.T, lambda1=0.8, lambda2=l2, pos=positive).T
    ours = solve(atoms, signals, 0.8, l2, positive)
    np.testing.assert_allclose(
        *(objectives(codes, atoms, signals, 0.8, l2) for codes in (ours, theirs)), rtol=1e-6
    )


def test_hundreds_of_nonzeros():
    atoms, signals = problem(500, 300, rows=4)
    codes = solve(atoms, signals, 0.1)
    assert np.diff(codes.indptr).min() > 200
    assert_optimal(codes, atoms, signals, 0.1)


def test_fifty_thousand_atoms():
    atoms, signals = problem(50_000, 16, rows=5)
    assert_optimal(solve(atoms, signals, 0.2), atoms, signals, 0.2)


@pytest.mark.parametrize("tol", [1e-2, 1e-6, 1e-11])
def test_reported_figures_are_true(each_solver, tol):
    codes = Lasso(ATOMS, CodingSettings(0.5, 0.1, tol=tol)).solve(SIGNALS[:8])
    facts = codes.matrix(40), ATOMS, SIGNALS[:8], 0.5, 0.1
    np.testing.assert_allclose(codes.objectives, objectives(*facts), rtol=1e-10)
    assert (gaps(*facts) <= codes.gaps + 1e-13).all() and (codes.gaps <= tol).all()


def test_a_code_does_not_depend_on_its_neighbours_or_on_threads():
    atoms, signals = problem(300, 20, rows=700)
    lasso = Lasso(atoms, CodingSettings(0.4))
    whole = lasso.solve(signals).matrix(300)
    blocks = [(signals[:250], 0), (signals[250:], 250)]
    assert (lasso.solve_all(blocks).matrix(300) != whole).nnz == 0
    assert (lasso.solve(signals[5:6]).matrix(300) != whole[5:6]).nnz == 0
    assert (lasso.solve(signals[::-7]).matrix(300) != whole[::-7]).nnz == 0


@pytest.mark.parametrize(("alpha", "needs_gram"), [(1.5, False), (0.05, True)])
def test_a_few_rows_against_large_atoms_skip_the_gram_matrix_if_sparse(
    alpha, needs_gram, monkeypatch
):
    monkeypatch.setattr("rpdask.coding.solvers.lasso.LARGE", 0)
    atoms, signals = problem(400, 100, rows=40)
    lasso = Lasso(atoms, CodingSettings(alpha))
    codes = lasso.solve_all([(signals, 0)]).matrix(400)
    assert_optimal(codes, atoms, signals, alpha)
    assert codes.nnz and bool(lasso._kernels) == needs_gram
    # Twice as many rows repay it.
    again = lasso.solve_all([(signals, 0)]).matrix(400)
    assert lasso._kernels and abs(again - codes).max() < 1e-5


@pytest.mark.parametrize("seed", range(30))
def test_random_problems_without_a_gram_matrix(seed, monkeypatch):
    monkeypatch.setattr("rpdask.coding.solvers.base.GRAM_BYTES", 0)
    test_random_problems_meet_the_optimality_conditions(seed)


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_scales_beyond_float32_without_a_gram_matrix(scale, monkeypatch):
    monkeypatch.setattr("rpdask.coding.solvers.base.GRAM_BYTES", 0)
    test_scales_beyond_float32(scale)


def test_the_gram_matrix_does_not_travel():
    lasso = Lasso(ATOMS, CodingSettings(0.1))
    lasso.solve(SIGNALS)
    assert len(pickle.dumps(lasso)) < 1.2 * ATOMS.nbytes


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_each_solver_names_the_first_invalid_row(each_solver, bad):
    signals = SIGNALS.copy()
    signals[[4, 9], 2] = bad
    with pytest.raises(ValueError, match="row 104 holds NaN or inf"):
        Lasso(ATOMS, CodingSettings(0.1)).solve(signals, start=100)


def test_descent_soon_gives_up_on_a_row_that_it_cannot_finish(monkeypatch):
    # The signals' means lie outside the atoms' span, but for the rounding to float32.
    atoms, signals = problem(200, 30, rows=4)
    atoms = (atoms - atoms.mean(axis=1, keepdims=True)).astype("f4")
    rounds, descend = [], fallbacks.descend
    monkeypatch.setattr(fallbacks, "descend", lambda *args: rounds.append(descend(*args)))
    codes = Lasso(atoms, CodingSettings(1e-9)).solve(signals + 1)
    assert len(codes.missed(1e-6)) == 4 and 0 < len(rounds) <= 4 * 10
    assert (codes.objectives <= 15.001 * (signals + 1).mean(axis=1) ** 2).all()
