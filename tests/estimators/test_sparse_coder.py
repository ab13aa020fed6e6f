import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from scipy import sparse
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

from rpdask import RPHash, SparseCoder
from rpdask.coding.tally import ConvergenceWarning
from tests.coding.reference import assert_optimal, objectives, problem

ATOMS, SIGNALS = problem()
CODES = SparseCoder(ATOMS, 0.2).transform(SIGNALS)


def read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


class AnyWidth(SparseCoder):
    """scikit-learn's checks bring data of many widths, and a dictionary has only one."""

    def fit(self, X, y=None):
        shape = X.shape if hasattr(X, "shape") else np.asarray(X).shape
        self._made = problem(5, max(1, shape[-1]))[0]
        return super().fit(X)

    def transform(self, X):
        return super(AnyWidth, self if hasattr(self, "_made") else self.fit(X)).transform(X)

    def _atoms(self):
        return self._made


@parametrize_with_checks([AnyWidth(None, alpha=0.1)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "form", [np.asfortranarray, read_only, lambda a: a.astype(">f8"), np.ndarray.tolist]
)
def test_layouts_of_signals_and_atoms(form):
    assert (SparseCoder(form(ATOMS), 0.2).transform(form(SIGNALS)) != CODES).nnz == 0


@pytest.mark.parametrize("atom_type", ["f4", "f8"])
@pytest.mark.parametrize(
    ("given", "returned"), [("f2", "f4"), ("f4", "f4"), ("f8", "f8"), ("i1", "f8"), ("?", "f8")]
)
def test_codes_follow_the_type_of_the_signals(atom_type, given, returned):
    atoms, signals = ATOMS.astype(atom_type), (3 * SIGNALS).astype(given)
    coder = SparseCoder(atoms, 0.5)
    codes, exact = coder.transform(signals), coder.transform(signals.astype("f8"))
    assert codes.format == "csr" and codes.dtype == returned
    assert_optimal(exact, atoms, signals, 0.5)
    ours, best = (objectives(x, atoms, signals, 0.5) for x in (codes, exact))
    np.testing.assert_allclose(ours, best, rtol=1e-10)


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_sparse_signals(form):
    signals = SIGNALS * (abs(SIGNALS) > 1)
    signals[3] = 0
    assert_optimal(SparseCoder(ATOMS, 0.2).transform(form(signals)), ATOMS, signals, 0.2)


def test_several_blocks_in_memory(small_blocks):
    assert (SparseCoder(ATOMS, 0.2).transform(SIGNALS) != CODES).nnz == 0
    with pytest.raises(ValueError, match="row 30 holds NaN"):
        SparseCoder(ATOMS, 0.2).transform(np.r_[SIGNALS, np.nan * SIGNALS])


def test_lazy_in_lazy_out(small_blocks):
    def refuse(*args, **kwargs):
        raise AssertionError("building a graph computed it")

    coder = SparseCoder(ATOMS, 0.2)
    with dask.config.set(scheduler=refuse):
        codes = coder.transform(da.from_array(SIGNALS, (7, 5)))
        rebuilt = coder.inverse_transform(codes)
    assert codes.shape == (30, 40) and codes.numblocks[0] > 1
    assert codes.blocks[0].compute().format == "csr"
    assert (codes.compute() != CODES).nnz == 0
    np.testing.assert_allclose(rebuilt.compute(), CODES @ ATOMS)
    np.testing.assert_allclose(coder.inverse_transform(CODES), CODES @ ATOMS)


def test_workers_give_the_same_bits(client, tmp_path):
    atoms, signals = problem(600, 8, rows=1000)
    zarr.save_array(tmp_path / "signals.zarr", signals)
    coder = SparseCoder(atoms, 0.2)
    codes = coder.transform(tmp_path / "signals.zarr")
    assert codes.numblocks[0] > 2
    assert (codes.compute() != coder.transform(signals)).nnz == 0


@pytest.mark.filterwarnings("error")
def test_one_signal_in_every_form():
    coder, signal = SparseCoder(ATOMS, 0.2), np.zeros(12)
    signal[[2, 7]] = 1.5, -2
    expected = coder.transform(signal[None]).toarray()[0]
    pairs = [(7, -2), (2, 1.5)]
    repeated = [(2, 1), (7, -2), (2, 0.5)]
    for form in signal, list(signal), pairs, iter(pairs), dict(pairs), repeated:
        np.testing.assert_array_equal(coder.encode(form), expected)
    np.testing.assert_array_equal(coder.encode(sparse.csr_matrix(signal)), expected)
    assert not coder.encode([]).any()


def test_the_objective_is_reported_as_it_falls():
    seen = []
    code = SparseCoder(ATOMS, 0.2).encode(SIGNALS[0], lambda *facts: seen.append(facts))
    values, gaps = np.array(seen).T
    assert len(seen) > 2 and (np.diff(values) < 0).all() and gaps[-1] <= 1e-6
    assert values[0] == pytest.approx(SIGNALS[0] @ SIGNALS[0] / 2)
    assert values[-1] == pytest.approx(objectives(code[None], ATOMS, SIGNALS[:1], 0.2)[0])
    np.testing.assert_allclose(code, CODES[0].toarray()[0], atol=1e-6)


def test_rows_that_miss_the_tolerance_are_reported(client):
    # The optimum needs coefficients near 1e10, which float64 cannot find.
    coder = SparseCoder(np.array([[1, 0], [1, 1e-10]]), 1e-13)
    signals = np.array([[0, 0], [1.0, 1], [0, 0], [1, -1]])
    with pytest.warns(ConvergenceWarning, match="2 of 4 rows did not reach tol, first row 1"):
        coder.transform(signals)
    with pytest.warns(ConvergenceWarning, match="1 of 1 rows"):
        coder.encode(signals[1])
    with pytest.warns(ConvergenceWarning, match="2 of 4 rows"):
        coder.transform(da.from_array(signals)).compute()
        client.run(int)  # The worker's warning may arrive just after its result.


def test_changed_arguments_take_effect():
    atoms = ATOMS.copy()
    coder = SparseCoder(atoms, 0.2).fit()
    atoms[:20] *= 2
    assert_optimal(coder.transform(SIGNALS), atoms, SIGNALS, 0.2)
    coder.set_params(alpha=0.5, l2=0.1, positive=True)
    assert_optimal(coder.transform(SIGNALS), atoms, SIGNALS, 0.5, 0.1, True)


def test_a_clustering_or_a_file_as_the_dictionary(tmp_path):
    model = RPHash(5, random_state=0).fit(SIGNALS)
    model.save(tmp_path / "model.zarr")
    np.save(tmp_path / "atoms.npy", model.cluster_centers_)
    for source in model, tmp_path / "model.zarr", str(tmp_path / "atoms.npy"):
        codes = clone(SparseCoder(source, 0.2)).transform(SIGNALS)
        assert_optimal(codes, model.cluster_centers_, SIGNALS, 0.2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SparseCoder(ATOMS).transform(SIGNALS[:, 1:]), "11 features.*expecting 12"),
        (lambda: SparseCoder(ATOMS).transform(da.ones((3, 5))), "5 features.*expecting 12"),
        (lambda: SparseCoder(ATOMS).inverse_transform(SIGNALS), "12 columns.*40 atoms"),
        (lambda: SparseCoder(ATOMS, -1).transform(SIGNALS), "alpha must be"),
        (lambda: SparseCoder(ATOMS, np.nan).fit(), "alpha must be"),
        (lambda: SparseCoder(ATOMS, l2=-1).fit(), "l2 must be"),
        (lambda: SparseCoder(ATOMS, tol="small").fit(), "tol must be"),
        (lambda: SparseCoder(ATOMS, positive="no").fit(), "positive must be"),
        (lambda: SparseCoder(np.nan * ATOMS).fit(), "dictionary: row 0 holds NaN"),
        (lambda: SparseCoder(ATOMS[0]).fit(), "dictionary: .*1D"),
        (lambda: SparseCoder(RPHash()).fit(), "RPHash that is not fitted"),
        (lambda: SparseCoder(ATOMS).encode(np.ones(11)), "give 12 values"),
        (lambda: SparseCoder(ATOMS).encode([(3, np.nan)]), "NaN"),
        (lambda: SparseCoder(ATOMS).encode([(3, np.inf)], print), "inf"),
        (lambda: SparseCoder(ATOMS).encode([(12, 1.0)]), "index 12"),
        (lambda: SparseCoder(ATOMS).encode([(-1, 1.0)]), "index -1"),
        (lambda: SparseCoder(ATOMS).encode([(1.5, 1.0)]), "index 1.5"),
        (lambda: SparseCoder(ATOMS).encode(1j * SIGNALS[0]), "real numbers"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
