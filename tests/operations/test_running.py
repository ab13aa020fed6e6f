"""What every operation checks, seen from Python."""

import os

import dask.array as da
import numpy as np
import pytest
from distributed import Client

import rpdask
from rpdask import RPHash
from rpdask.clustering.settings import Settings
from rpdask.graphs.events import listening
from rpdask.operations.clustering import Destination, fit_needs

ROWS = np.random.default_rng(0).normal(size=(200, 3))


@pytest.fixture
def path(tmp_path):
    np.save(tmp_path / "in.npy", ROWS)
    return tmp_path / "in.npy"


def replace_rows(path):
    np.save(path.with_name("new.npy"), -ROWS)
    os.replace(path.with_name("new.npy"), path)


@pytest.mark.parametrize("job", ["fit", "partial_fit", "summarize"])
@pytest.mark.parametrize("opened", [str, lambda path: rpdask.open_array(path)[1:]])
def test_a_file_that_is_replaced_during_a_job_is_named(path, job, opened):
    with (
        listening(lambda event: event["kind"] == "phase_done" and replace_rows(path)),
        pytest.raises(ValueError, match=r"in\.npy has changed"),
    ):
        getattr(RPHash(2), job)(opened(path))


def test_lazy_results_refuse_a_file_that_has_changed(path, cluster):
    with Client(cluster):
        model = RPHash(2, random_state=0).fit(path)
        lazy, before = model.predict(path), model.labels_.compute()
        np.testing.assert_array_equal(lazy, before)
        replace_rows(path)
        with pytest.raises(ValueError, match=r"in\.npy has changed"):
            lazy.compute()
        np.testing.assert_array_equal(model.labels_, before)
    with pytest.raises(ValueError, match=r"in\.npy has changed"):
        model.labels_.compute()


@pytest.mark.parametrize("job", ["fit", "partial_fit", "summarize"])
def test_python_refuses_a_job_that_cannot_fit(job):
    rows = da.zeros((2**12, 2**26), chunks=(1, -1), dtype="f4")
    with pytest.raises(MemoryError, match="in each worker, which may use"):
        getattr(RPHash(2**12), job)(rows)


def test_the_memory_needed_counts_the_options_of_outputs():
    rows, settings = da.zeros((10**8, 2), chunks=(2**21, 2), dtype="f4"), Settings(n_projections=32)

    def peak(**options):
        return fit_needs(rows, settings, [8], Destination(**options)).peak(rows, 1)

    assert peak(codes=True) >= 2**21 * 32 * 8 + 300 * 2**20
    assert peak(partition=True) >= 16 * rows.blocks[0].nbytes + 300 * 2**20
