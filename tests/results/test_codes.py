import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from anndata.io import read_elem

from rpdask import SparseCoder
from rpdask.coding.settings import CodingSettings
from rpdask.coding.solvers import Lasso
from rpdask.coding.tally import ConvergenceWarning
from rpdask.io import open_dataset
from rpdask.results.codes import write_codes
from rpdask.results.marks import kind_of
from tests.coding.reference import objectives, problem

ATOMS, SIGNALS = problem(rows=95)


@pytest.mark.parametrize(("alpha", "dtype"), [(0.3, "f4"), (2.0, "f8"), (99, "f4")])
def test_anndata_reads_the_codes(tmp_path, small_blocks, monkeypatch, alpha, dtype):
    monkeypatch.setattr("rpdask.results.ragged._CHUNK", 64)
    signals = SIGNALS.astype(dtype)
    signals[:10] = signals[30:60] = 0
    tally = write_codes(
        tmp_path / "codes.zarr", open_dataset(signals), Lasso(ATOMS, CodingSettings(alpha))
    )

    group = zarr.open_group(tmp_path / "codes.zarr", mode="r")
    codes, expected = read_elem(group), SparseCoder(ATOMS, alpha).transform(signals)
    assert codes.dtype == dtype and codes.shape == expected.shape and (codes != expected).nnz == 0
    assert (tally.rows, tally.nonzeros, tally.unconverged) == (95, codes.nnz, 0)
    assert tally.objective == pytest.approx(objectives(codes, ATOMS, signals, alpha).sum())
    assert group["gaps"].shape == (95,) and group["gaps"][:].max() <= 1e-6
    np.testing.assert_array_equal(group["atoms"][:], ATOMS)
    assert kind_of(tmp_path / "codes.zarr") == "codes"
    assert [path.name for path in tmp_path.iterdir()] == ["codes.zarr"]


def test_workers_write_and_no_task_returns_codes(client, tmp_path):
    from distributed import get_task_stream

    atoms, signals = problem(600, 30, rows=2000)
    with get_task_stream(client) as stream:
        write_codes(
            tmp_path / "codes.zarr",
            open_dataset(da.from_array(signals)),
            Lasso(atoms, CodingSettings(0.2)),
        )
    codes = read_elem(zarr.open_group(tmp_path / "codes.zarr", mode="r"))
    assert (codes != SparseCoder(atoms, 0.2).transform(signals)).nnz == 0
    ours = [task for task in stream.data if str(task["key"]).count("rpdask-encode")]
    assert len({task["worker"] for task in ours}) == 2
    assert max(task["nbytes"] for task in ours) < codes.data.nbytes / 100


def test_ids_are_kept(tmp_path):
    frame = pd.DataFrame(SIGNALS).add_prefix("x").assign(id=[f"r{i}" for i in range(95)])
    write_codes(tmp_path / "codes.zarr", open_dataset(frame), Lasso(ATOMS, CodingSettings(0.3)))
    assert list(zarr.open_group(tmp_path / "codes.zarr")["ids"][:]) == list(frame["id"])


def test_rows_that_miss_the_tolerance_are_marked(tmp_path):
    atoms, signals = np.array([[1, 0], [1, 1e-10]]), np.array([[0, 0], [1.0, 1]])
    with pytest.warns(ConvergenceWarning, match="1 of 2 rows"):
        write_codes(
            tmp_path / "codes.zarr", open_dataset(signals), Lasso(atoms, CodingSettings(1e-13))
        )
    group = zarr.open_group(tmp_path / "codes.zarr")
    assert group.attrs["unconverged"] == 1 and list(group["gaps"][:] > 1e-6) == [False, True]


@pytest.mark.parametrize(
    ("signals", "message"),
    [(np.r_[SIGNALS, np.nan * SIGNALS[:1]], "row 95 holds NaN")],
)
def test_a_refusal_leaves_nothing(tmp_path, small_blocks, signals, message):
    with pytest.raises(ValueError, match=message):
        write_codes(
            tmp_path / "codes.zarr", open_dataset(signals), Lasso(ATOMS, CodingSettings(0.3))
        )
    assert not list(tmp_path.iterdir())
