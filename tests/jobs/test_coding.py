"""Every option of sparse coding gives from a command or from YAML what it gives in Python."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from anndata.io import read_elem

from rpdask import DictionaryLearning, SparseCoder, load
from tests.coding.reference import problem

ATOMS, SIGNALS = problem(rows=60)
HOLES = np.where(np.random.default_rng(0).random(SIGNALS.shape) < 0.95, SIGNALS, np.nan)


@pytest.fixture(autouse=True)
def files(tmp_path):
    for name, values in ("atoms", ATOMS), ("signals", SIGNALS), ("holes", HOLES):
        np.save(tmp_path / f"{name}.npy", values)


def test_omp_with_missing_values(rpdask):
    limits = "--algorithm omp --n-nonzero 5 --max-error 1"
    rpdask(f"encode holes.npy --dictionary atoms.npy {limits} --nan-is-missing -o codes.zarr")
    coder = SparseCoder(ATOMS, algorithm="omp", n_nonzero=5, max_error=1)
    expected = coder.transform(SIGNALS, mask=~np.isnan(HOLES))
    assert (read_elem(zarr.open_group("codes.zarr")) != expected).nnz == 0


@pytest.mark.parametrize("dense", ["", "--dense"])
def test_skipped_rows_are_counted_and_marked(rpdask, dense, small_blocks):
    command = f"encode holes.npy --dictionary atoms.npy --alpha 0.2 {dense} -o codes.zarr"
    summary, bad = rpdask(command, "--on-invalid", "skip"), np.isnan(HOLES).any(axis=1)
    group, expected = (
        zarr.open_group("codes.zarr"),
        SparseCoder(ATOMS, 0.2).transform(SIGNALS[~bad]),
    )
    codes = group["codes"][:] if dense else read_elem(group).toarray()
    np.testing.assert_array_equal(codes[~bad], expected.toarray())
    np.testing.assert_array_equal(codes[bad], np.nan if dense else 0)
    np.testing.assert_array_equal(np.isnan(group["gaps"][:]), bad)
    assert summary["skipped"] == group.attrs["skipped"] == bad.sum()
    assert summary["nonzeros_per_row"] == expected.nnz / (~bad).sum()


def test_a_scene_is_unmixed_into_maps(rpdask, small_blocks):
    rng, coords = np.random.default_rng(0), {"y": np.arange(9) * 30.0, "x": np.arange(7) + 100}
    shares = rng.dirichlet(np.ones(3), (9, 7))
    scene = xr.DataArray(shares @ ATOMS[:3], coords, ("y", "x", "band"), name="scene")
    scene[2, 3] = shares[2, 3] = np.nan
    scene.transpose("band", ...).to_netcdf("scene.nc", encoding={"scene": {"_FillValue": -9999}})
    np.save("spectra.npy", ATOMS[:3])
    rpdask(
        "encode scene.nc --feature-dim band --dictionary spectra.npy -o maps.zarr "
        "--positive --sum-to-one --on-invalid skip --dense"
    )
    expected = xr.DataArray(shares, coords, ("y", "x", "atom"))
    xr.testing.assert_allclose(xr.open_zarr("maps.zarr").codes.compute(), expected)


def test_a_library_of_spectra_under_their_wavelengths(rpdask):
    names = pd.Index(["grass", "soil", "water"], name="material")
    pd.DataFrame(ATOMS[:3], names, 400 + 10 * np.arange(12)).to_csv("library.csv")
    rpdask(
        "encode signals.npy --dictionary library.csv --dictionary-header --alpha 1 -o codes.zarr"
    )
    np.testing.assert_allclose(zarr.open_group("codes.zarr")["atoms"], ATOMS[:3])


def test_learning_in_two_parts_from_yaml(attempt):
    shared = "atoms: 6, algorithm: omp, n_nonzero: 2, positive_atoms: true, partial: true"
    Path("steps.yaml").write_text(f"""steps:
  - learn: {{input: signals.npy, {shared}, output: first.zarr}}
  - learn: {{input: holes.npy, {shared}, nan_is_missing: true, init: first.zarr, output: both.zarr}}
""")
    assert attempt("run steps.yaml").status == 0
    model = DictionaryLearning(6, algorithm="omp", n_nonzero=2, positive_atoms=True, random_state=0)
    model.partial_fit(SIGNALS).set_params(nan_is_missing=True).partial_fit(HOLES)
    stored = load("both.zarr")
    np.testing.assert_array_equal(stored.components_, model.components_)
    assert stored.get_params() == model.get_params() and stored.n_iter_ == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "alpha is required"),
        ("--alpha 1 --n-nonzero 3", "need the algorithm omp"),
        ("--alpha 1 --algorithm omp", "alpha needs the algorithm lasso"),
        ("--sum-to-one", "needs positive"),
        ("--alpha 1 --dense", "holds NaN"),
        ("--alpha 1 --feature-dim 0", "60 features, but the dictionary is expecting 12"),
    ],
)
def test_refusals(refusal, flags, message):
    assert message in refusal(f"encode holes.npy --dictionary atoms.npy {flags} -o codes.zarr")
