"""The lasso's definitions in plain NumPy, to judge the solvers by."""

import numpy as np
from scipy import sparse


def as_float64(values):
    return np.asarray(values.toarray() if sparse.issparse(values) else values, np.float64)


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def problem(n_atoms=40, n_features=12, rows=30, seed=0):
    rng = np.random.default_rng(seed)
    return unit(rng.normal(size=(n_atoms, n_features))), rng.normal(size=(rows, n_features))


def objectives(codes, atoms, signals, alpha, l2=0.0):
    codes, atoms, signals = map(as_float64, (codes, atoms, signals))
    errors = ((codes @ atoms - signals) ** 2).sum(axis=1)
    return errors / 2 + alpha * abs(codes).sum(axis=1) + l2 / 2 * (codes**2).sum(axis=1)


def gaps(codes, atoms, signals, alpha, l2=0.0, positive=False):
    """Relative duality gaps, from the dual of the lasso with the ridge as extra features."""
    codes, atoms, signals = map(as_float64, (codes, atoms, signals))
    residuals = signals - codes @ atoms
    gradients = residuals @ atoms.T - l2 * codes
    pulls = (gradients if positive else abs(gradients)).max(axis=1)
    shrink = alpha / np.maximum(pulls, alpha)
    energy = (residuals**2).sum(axis=1) + l2 * (codes**2).sum(axis=1)
    dual = shrink * (residuals * signals).sum(axis=1) - shrink**2 * energy / 2
    primal = objectives(codes, atoms, signals, alpha, l2)
    return (primal - dual) / np.where(primal > 0, primal, 1)


def mended_gaps(codes, atoms, signals, alpha):
    """As `gaps`, from the nearest dual point at which the atoms in use pull exactly `alpha`.

    The plain residual's float64 rounding would enter the gap divided by alpha.
    """
    codes, atoms, signals = map(as_float64, (codes, atoms, signals))
    points = signals - codes @ atoms
    for point, code in zip(points, codes, strict=True):
        used = atoms[code != 0]
        point += np.linalg.lstsq(used, alpha * np.sign(code[code != 0]) - used @ point)[0]
    points *= alpha / np.maximum(abs(points @ atoms.T).max(axis=1, keepdims=True), alpha)
    primal = objectives(codes, atoms, signals, alpha)
    return 1 - (points * (signals - points / 2)).sum(axis=1) / primal


def assert_optimal(codes, atoms, signals, alpha, l2=0.0, positive=False, tol=1e-6):
    assert gaps(codes, atoms, signals, alpha, l2, positive).max() <= 1.01 * tol
    assert not positive or (as_float64(codes) >= 0).all()
