"""A row with missing values gets the code that it would have against the seen part of the atoms."""

import numpy as np
import pytest

from rpdask.coding.settings import CodingSettings
from rpdask.coding.solvers import make_solver
from tests.coding.reference import assert_optimal, problem


def solve(atoms, signals, seen, **settings):
    solver = make_solver(atoms, CodingSettings(nan_is_missing=True, **settings))
    codes = solver.solve(np.where(seen, signals, np.nan))
    assert (codes.gaps <= 1e-6).all()
    return codes.array(len(atoms))


@pytest.mark.parametrize("seed", range(60))
def test_the_lasso_is_optimal_over_the_seen_features(seed, monkeypatch):
    if seed % 20 == 0:  # Leaves the rows to the last method.
        monkeypatch.setattr("rpdask.coding.solvers.lasso.LARGEST_SUPPORT", 1)
    rng = np.random.default_rng(seed)
    n_atoms, d = rng.integers(1, 150 if seed % 7 else 900), rng.integers(2, 70)
    atoms = rng.normal(size=(n_atoms, d)) + rng.choice([0, 1, 30] if seed % 20 else [0])
    atoms *= rng.random(atoms.shape) < rng.choice([0.2, 1])  # Some then lie wholly in the gaps.
    atoms = atoms[rng.integers(n_atoms, size=n_atoms)] if seed % 3 == 0 else atoms
    signals = rng.normal(size=(8, d)) * 10 ** rng.uniform(-3, 3)
    seen = rng.random(signals.shape) < rng.uniform(0.1, 1.2, (8, 1))
    alpha = abs(signals @ atoms.T).mean() * 10 ** rng.uniform(-2 if seed % 20 else 0, 0) + 1e-9
    l2, positive = rng.choice([0, 0, 1e-3, 1]), rng.random() < 0.3

    codes = solve(atoms, signals, seen, alpha=alpha, l2=l2, positive=positive)

    for code, signal, part in zip(codes, signals, seen, strict=True):
        assert_optimal(code[None], atoms[:, part], signal[None, part], alpha, l2, positive)


@pytest.mark.parametrize(
    "settings",
    [
        {"algorithm": "omp", "n_nonzero": 4},
        {"algorithm": "omp", "max_error": 0.5},
        {"positive": True, "sum_to_one": True},
        {"positive": True, "sum_to_one": True, "l2": 0.1},
    ],
)
def test_the_other_solvers(settings):
    atoms, signals = problem(30, 20)
    seen = np.random.default_rng(0).random(signals.shape) < np.linspace(0.5, 1.1, 30)[:, None]
    codes = solve(atoms, signals, seen, **settings)
    for code, signal, part in zip(codes, signals, seen, strict=True):
        alone = make_solver(atoms[:, part], CodingSettings(**settings)).solve(signal[None, part])
        np.testing.assert_allclose(code, alone.array(30)[0], atol=1e-9)


def test_a_row_with_nothing_seen():
    atoms, signals = problem()
    assert not solve(atoms, signals, False).any()
    assert not solve(atoms, signals, False, algorithm="omp").any()
    assert np.isnan(solve(atoms, signals, False, positive=True, sum_to_one=True)).all()
