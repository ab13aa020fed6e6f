import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.decomposition import sparse_encode
from sklearn.linear_model import orthogonal_mp

from rpdask import SparseCoder
from rpdask.coding.settings import CodingSettings
from rpdask.coding.solvers import make_solver
from tests.coding.reference import as_float64, problem, unit

ATOMS, SIGNALS = problem(100, 20, rows=50)
NOISE = problem(100, 20, seed=1)[0]


def solve(atoms, signals, **limits):
    codes = make_solver(atoms, CodingSettings(algorithm="omp", **limits)).solve(signals)
    matrix = codes.matrix(len(atoms))
    assert matrix.has_canonical_format and not codes.gaps.any()
    return matrix


def errors(codes, atoms, signals):
    return ((as_float64(codes) @ as_float64(atoms) - signals) ** 2).sum(axis=1)


@pytest.fixture(params=["Gram", "no Gram"])
def each_method(request, monkeypatch):
    if request.param == "no Gram":
        monkeypatch.setattr("rpdask.coding.solvers.base.GRAM_BYTES", 0)


@pytest.mark.parametrize("seed", range(15))
def test_the_codes_are_scikit_learns(each_method, seed):
    rng = np.random.default_rng(seed)
    d = rng.integers(4, 70)
    atoms, signals = problem(rng.integers(d, 400), d, rows=13, seed=seed)
    atoms = unit(atoms + rng.choice([0, 3]) * atoms[0])
    count, error = rng.integers(1, d - 1), (signals**2).sum(axis=1).min() * rng.uniform(0.01, 0.9)
    for ours, theirs in [
        ({"n_nonzero": count}, {"n_nonzero_coefs": count}),
        ({"max_error": error}, {"tol": error}),
    ]:
        expected = orthogonal_mp(atoms.T, signals.T, **theirs).T
        np.testing.assert_allclose(solve(atoms, signals, **ours).toarray(), expected, atol=1e-8)
    default = sparse_encode(signals, atoms, algorithm="omp")
    np.testing.assert_allclose(solve(atoms, signals).toarray(), default, atol=1e-8)


@pytest.mark.parametrize("n_atoms", [130, 700, 1100])
@pytest.mark.parametrize("gap", [1e-2, 1e-4, 1e-6])
def test_close_calls_go_as_in_a_full_scan(n_atoms, gap):
    """Each atom has a twin, which a scan, its coarse rows or only exact ones can tell from it."""
    rng = np.random.default_rng(n_atoms)
    atoms, signals = problem(n_atoms // 2, 48, rows=40)
    twins = atoms + gap * np.abs(atoms).mean() * rng.normal(size=atoms.shape)
    atoms = rng.permutation(unit(np.vstack([atoms, twins])))
    expected = orthogonal_mp(atoms.T, signals.T, n_nonzero_coefs=20).T
    np.testing.assert_allclose(solve(atoms, signals, n_nonzero=20).toarray(), expected, atol=1e-7)


@pytest.mark.parametrize("scale", [1, 1e20, 1e-25])
def test_float32_at_any_scale(each_method, scale):
    codes = solve(ATOMS.astype("f4"), (SIGNALS * scale).astype("f4"), n_nonzero=8)
    expected = orthogonal_mp(ATOMS.T, SIGNALS.T, n_nonzero_coefs=8).T
    assert codes.dtype == np.float32
    np.testing.assert_allclose(as_float64(codes) / scale, expected, atol=1e-4)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "atoms",
    [
        pytest.param(np.r_[ATOMS, ATOMS, -ATOMS], id="repeated"),
        pytest.param(np.r_[0 * ATOMS[:3], ATOMS], id="some zero"),
        pytest.param(ATOMS * np.geomspace(1e-3, 1e3, 100)[:, None], id="unnormalised"),
    ],
)
def test_atoms_that_add_nothing_change_nothing(each_method, atoms, dtype):
    codes = solve(atoms.astype(dtype), SIGNALS.astype(dtype), n_nonzero=9)
    expected = errors(solve(ATOMS, SIGNALS, n_nonzero=9), ATOMS, SIGNALS)
    np.testing.assert_allclose(errors(codes, atoms, SIGNALS), expected, rtol=1e-5)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("atoms", "rank"),
    [
        pytest.param(ATOMS[:, :5] @ NOISE[:5], 5, id="in a subspace"),
        pytest.param(ATOMS - ATOMS.mean(axis=1, keepdims=True), 19, id="without their means"),
        pytest.param(np.r_[ATOMS[:4], ATOMS[:4] + 1e-3 * NOISE[:4]], 8, id="nearly equal"),
        pytest.param(0 * ATOMS, 0, id="all zero"),
    ],
)
def test_dependent_atoms_end_at_least_squares(each_method, atoms, rank, dtype):
    codes = solve(atoms.astype(dtype), SIGNALS.astype(dtype), n_nonzero=500)
    best = errors(np.linalg.lstsq(atoms.T, SIGNALS.T, rcond=1e-9)[0].T, atoms, SIGNALS)
    assert codes.getnnz(axis=1).max() == rank
    np.testing.assert_allclose(errors(codes, atoms, SIGNALS), best, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_code_ends_when_its_signal_is_explained(each_method, dtype):
    signals = np.array([0 * ATOMS[0], 3 * ATOMS[7], ATOMS[1] - 2 * ATOMS[9]], dtype)
    assert list(solve(ATOMS, signals, n_nonzero=10).indices) == [7, 1, 9]


@pytest.mark.parametrize("max_error", [30, 1, 1e-6])
def test_max_error_holds_in_float32_with_no_atom_to_spare(each_method, max_error):
    signals = SIGNALS.astype("f4")
    codes, exact = (solve(ATOMS, s, max_error=max_error) for s in (signals, as_float64(signals)))
    assert errors(codes, ATOMS, signals).max() <= max_error
    np.testing.assert_array_equal(codes.indptr, exact.indptr)
    assert solve(ATOMS, signals, max_error=max_error, n_nonzero=2).getnnz(axis=1).max() <= 2


@pytest.mark.parametrize("seed", range(6))
def test_the_coarse_scan_changes_no_choice(seed):
    """Twins tie to far less than 16 bits, and a large offset makes the residual tiny."""
    atoms, signals = problem(300, 60, rows=9, seed=seed)
    atoms[150:] = unit(atoms[:150] + 10.0 ** -(1 + seed) * atoms[150:])
    signals += 10.0 ** (seed % 3) * atoms[5]
    expected = orthogonal_mp(atoms.T, signals.T, n_nonzero_coefs=25).T
    np.testing.assert_array_equal(solve(atoms, signals, n_nonzero=25).toarray() != 0, expected != 0)


def test_a_code_does_not_depend_on_the_rows_beside_it():
    signals = (SIGNALS * np.geomspace(1e-30, 1e30, 5).repeat(10)[:, None]).astype("f4")
    signals[::7] = 0
    order, limits = np.random.default_rng(0).permutation(50), {"max_error": 3, "n_nonzero": 9}
    codes = solve(ATOMS, signals, **limits)[order]
    assert (solve(ATOMS, signals[order], **limits) != codes).nnz == 0


@pytest.mark.parametrize("n_atoms", [300, 513, 1100])
def test_scans_of_many_atoms(n_atoms):
    atoms, signals = problem(n_atoms, 40, rows=5)
    expected = orthogonal_mp(atoms.T, signals.T, n_nonzero_coefs=30).T
    np.testing.assert_allclose(solve(atoms, signals, n_nonzero=30).toarray(), expected, atol=1e-8)


@pytest.mark.parametrize("options", [{"algorithm": "omp"}, {"alpha": 0.1}])
def test_a_row_whose_squares_overflow_is_invalid(options):
    atoms, rows = np.eye(3), np.array([[1.0, 0, 0], [1, -1.7e308, 0]])
    with pytest.raises(ValueError, match="row 1 "):
        SparseCoder(atoms, **options).transform(rows)
    codes = SparseCoder(atoms, on_invalid="skip", dense=True, **options).transform(rows)
    assert codes[0, 0] > 0.8 and np.isnan(codes[1]).all()


@pytest.mark.parametrize("baseline", [1000, 10_000])
def test_float32_rows_with_a_common_baseline_get_all_their_atoms(each_method, baseline):
    """The atoms are then so alike that a tiny correlation still explains much."""
    digits = load_digits().data + baseline
    atoms, signals = unit(digits[:200]).astype("f4"), digits[300:340]
    codes = solve(atoms, signals.astype("f4"), n_nonzero=20)
    expected = orthogonal_mp(as_float64(atoms).T, signals.T, n_nonzero_coefs=20).T
    assert (codes.getnnz(axis=1) == 20).all()
    assert errors(codes, atoms, signals).mean() < 1.05 * errors(expected, atoms, signals).mean()
