import numpy as np
import pytest
from scipy.optimize import minimize, nnls

from rpdask.coding.settings import CodingSettings
from rpdask.coding.solvers import make_solver
from tests.coding.reference import objectives


def solve(atoms, signals, **more):
    solver = make_solver(atoms, CodingSettings(positive=True, sum_to_one=True, **more))
    codes = solver.solve(signals)
    weights = codes.array(len(atoms))
    assert (codes.gaps <= 1e-6).all() and (codes.values > 0).all()
    np.testing.assert_allclose(weights.sum(axis=1), 1, rtol=1e-12)
    return weights


def exact(atoms, signal):
    """The optimum is a multiple of that of a non-negative least-squares problem."""
    offsets = (atoms - signal).T
    system = np.r_[offsets / abs(offsets).max(), np.ones((1, len(atoms)))]
    weights = nnls(system, np.eye(len(system))[-1], maxiter=10**4)[0]
    return weights / weights.sum()


def scene(rng, n_spectra, bands, noise):
    spectra = np.cumsum(rng.normal(size=(n_spectra, bands)), axis=1) / bands**0.5 + 5
    shares = rng.dirichlet(np.full(n_spectra, 0.3), 10)
    return spectra, shares, noise * rng.normal(size=(10, bands))


@pytest.mark.parametrize("seed", range(60))
def test_random_scenes_are_unmixed_exactly(seed, monkeypatch):
    if seed % 4 == 0:
        monkeypatch.setattr("rpdask.coding.solvers.base.GRAM_BYTES", 0)
    rng = np.random.default_rng(seed)
    n_spectra, bands = rng.integers(1, 15 if seed % 5 else 150), rng.integers(1, 80)
    spectra, shares, noise = scene(rng, n_spectra, bands, 10 ** rng.uniform(-4, 1))
    if seed % 2:  # Equal, or nearly equal.
        twins = spectra[rng.integers(n_spectra, size=n_spectra)]
        spectra = twins + rng.choice([0, 1e-12, 1e-8, 1e-5, 1e-3]) * rng.normal(size=twins.shape)
    scale = 10 ** rng.uniform(-20, 20)
    atoms, signals = spectra * scale, (shares @ spectra + noise) * scale
    best = np.array([exact(atoms, signal) for signal in signals])
    ours, theirs = (objectives(x, atoms, signals, 0) for x in (solve(atoms, signals), best))
    assert (ours <= theirs * (1 + 1e-9) + 1e-13 * scale**2).all()


def test_a_quadratic_programming_solver_agrees():
    spectra, shares, noise = scene(np.random.default_rng(0), 6, 30, 0.1)
    signals, one = shares @ spectra + noise, {"type": "eq", "fun": lambda x: x.sum() - 1}
    for signal, ours in zip(signals, solve(spectra, signals, l2=0.3), strict=True):
        theirs = minimize(
            lambda x, signal=signal: objectives(x[None], spectra, signal[None], 0, 0.3)[0],
            np.full(6, 1 / 6), method="SLSQP", bounds=[(0, 1)] * 6, constraints=one, tol=1e-14,
        )  # fmt: skip
        np.testing.assert_allclose(ours, theirs.x, atol=1e-5)


@pytest.mark.parametrize("difference", [1, 1e-4, 1e-8])
def test_spectra_that_are_all_nearly_equal_give_back_their_shares(difference):
    spectra, shares, _ = scene(np.random.default_rng(0), 5, 40, 0)
    spectra = spectra[0] + difference * spectra
    np.testing.assert_allclose(solve(spectra, shares @ spectra), shares, atol=1e-5)


def test_the_objectives_are_true():
    spectra, shares, noise = scene(np.random.default_rng(0), 5, 40, 0.1)
    signals, settings = shares @ spectra + noise, CodingSettings(7, 0.2, True, sum_to_one=True)
    codes = make_solver(spectra, settings).solve(signals)
    np.testing.assert_allclose(
        codes.objectives, objectives(codes.array(5), spectra, signals, 0, 0.2)
    )


@pytest.mark.parametrize("n_spectra", [2, 9, 32])
def test_pivoting_gives_the_codes_of_wolfes_method(n_spectra, monkeypatch):
    spectra, shares, noise = scene(np.random.default_rng(0), n_spectra, 60, 0.1)
    signals = np.r_[shares @ spectra + noise, spectra[:2], 100 * noise]
    pivoted = solve(spectra, signals)
    monkeypatch.setattr("rpdask.coding.solvers.simplex._MOST_PIVOTED", 0)
    expected = solve(spectra, signals)
    np.testing.assert_allclose(pivoted, expected, atol=1e-9)
    np.testing.assert_array_equal(pivoted[10:12], np.eye(2, n_spectra))


def test_a_wrong_guess_is_not_kept(monkeypatch):
    spectra, shares, noise = scene(np.random.default_rng(0), 9, 60, 0.1)
    expected = solve(spectra, shares @ spectra + noise)
    wrong = np.random.default_rng(0).normal(size=(10, 64))
    monkeypatch.setattr("rpdask.coding.solvers.simplex._tableau", lambda _: wrong)
    np.testing.assert_allclose(solve(spectra, shares @ spectra + noise), expected, atol=1e-9)
