"""Past 4096 clusters, the search runs as a task for each cell."""

import os

import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster, get_task_stream
from scipy.spatial import KDTree

from rpdask import RPHash
from rpdask.graphs.events import listening
from tests.clustering.data import blobs
from tests.conftest import LOOPBACK

K = 4200


@pytest.fixture(scope="module")
def fitted():
    rows, _, centres = blobs(10 * K, 24, K, sd=0.08)
    return rows, centres, RPHash(K, random_state=0).fit(rows)


def test_clusters_that_the_cells_cut_are_mended(fitted):
    _, centres, model = fitted
    assert len(set(KDTree(centres).query(model.cluster_centers_)[1])) >= 0.998 * K


def test_workers_share_the_cells_and_change_nothing(fitted, client, monkeypatch):
    rows, _, model = fitted
    monkeypatch.setattr("rpdask.io.chunking.BLOCK_VALUES", 2**16)
    monkeypatch.setattr("rpdask.clustering.sizes._BAND_VALUES", 2**15)
    monkeypatch.setattr("rpdask.clustering.passes.sums.RUN_VALUES", 2**17)
    with get_task_stream(client) as stream:
        again = RPHash(K, random_state=0).fit(da.from_array(rows, chunks=(2777, -1)))
    assert np.array_equal(again.cluster_centers_, model.cluster_centers_)
    assert len({task["worker"] for task in stream.data if "gather" in str(task["key"])}) == 2
    assert any("sums-piece" in str(task["key"]) for task in stream.data)


def test_rows_that_wait_for_their_run_add_up_to_the_same_sums(fitted, monkeypatch):
    monkeypatch.setattr("rpdask.io.chunking.BLOCK_VALUES", 2**15)
    rows, rng = fitted[0].copy(), np.random.default_rng(0)
    rows[2000:5000] = rows[::97] = np.nan
    weights = rng.integers(0, 4, len(rows)) * rng.random(len(rows))
    model = RPHash(K, max_iter=2, on_invalid="skip", random_state=0)
    by_block = model.fit(rows, sample_weight=weights).cluster_centers_
    monkeypatch.setattr("rpdask.clustering.sizes._BAND_VALUES", 2**15)
    by_run = model.fit(rows, sample_weight=weights).cluster_centers_
    np.testing.assert_allclose(by_run, by_block, atol=1e-6)


@pytest.mark.slow
def test_a_worker_killed_in_a_sweep_changes_nothing(fitted):
    rows, _, model = fitted
    with LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as own, Client(own) as client:
        victims = list(client.run(os.getpid).values())[:1]

        def kill(event):
            if event["kind"] == "rounds" and victims:
                psutil.Process(victims.pop()).kill()

        with listening(kill):
            again = RPHash(K, random_state=0).fit(da.from_array(rows, chunks=(2777, -1)))
    assert not victims
    assert np.array_equal(again.cluster_centers_, model.cluster_centers_)


def test_scale_takes_no_extra_read(fitted, monkeypatch):
    monkeypatch.setattr("rpdask.io.chunking.BLOCK_VALUES", 2**14)
    for module in ("sizes", "memory", "columns.measuring"):
        monkeypatch.setattr(f"rpdask.clustering.{module}.SMALL_VALUES", 0)
    rows, centres, _ = fitted
    units, reads = 10.0 ** np.linspace(-3, 3, rows.shape[1]), np.zeros(len(rows), int)

    def read(numbers):
        reads[numbers[:, 0]] += 1
        return rows[numbers[:, 0]] * units

    numbers = da.arange(len(rows), chunks=700)[:, None]
    lazy = numbers.map_blocks(read, chunks=(700, len(units)), meta=np.empty((0, 0)))
    monkeypatch.setattr("rpdask.clustering.memory._CACHE", 0)
    model = RPHash(K, scale="standard", random_state=0).fit(lazy)
    assert reads.min() == 3
    np.testing.assert_allclose(model.scale_, rows.std(axis=0, dtype=float) * units)
    assert len(set(KDTree(centres).query(model.cluster_centers_ / units)[1])) >= 0.998 * K


def test_lone_rows_that_the_sketch_hides_get_centres():
    rng = np.random.default_rng(0)
    rows = np.zeros((8 * K, 130), np.float32)
    rows[:, :80] = rng.normal(size=(len(rows), 80))
    lone = rng.choice(len(rows), 50, replace=False)
    rows[lone, np.arange(80, 130)] = 25
    model = RPHash(K, max_iter=4, random_state=0).fit(rows)
    assert (model.cluster_sizes_[model.labels_[lone]] == 1).mean() > 0.9


@pytest.mark.parametrize("max_iter", [0, 8])
def test_heavy_tails_and_repeats_get_every_centre(max_iter):
    rows = np.random.default_rng(0).lognormal(0, 3, (K + 300, 2)).repeat(3, axis=0)
    model = RPHash(K, max_iter=max_iter, random_state=0).fit(rows)
    assert np.count_nonzero(model.cluster_sizes_) == K
    assert model.inertia_ < 1e-9 * rows.var(axis=0).sum() * len(rows)


def test_fewer_distinct_rows_than_k():
    rows = np.random.default_rng(0).random((500, 3)).repeat(10, axis=0)
    with pytest.warns(UserWarning, match="only 500 distinct"):
        assert RPHash(K).fit(rows).inertia_ < 1e-12
