"""Worker processes die, join and misread during a fit, and the result keeps every bit."""

import os
import time
from contextlib import suppress

import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster

from rpdask.clustering.fit import fit
from rpdask.clustering.memory import cached
from rpdask.clustering.passes.labels import assign
from rpdask.clustering.settings import Settings
from rpdask.graphs.events import listening
from rpdask.graphs.run import compute
from tests.conftest import LOOPBACK

PHASES = ["pilot", "sketch", "sums", "labels"]


def stored_rows(before_read=lambda: None):
    """Ten blocks, which take two levels of merging, of more rows than a fit's sample keeps."""

    def read(block_id):
        before_read()
        centers = np.random.default_rng(0).normal(size=(7, 6))
        random = np.random.default_rng(block_id)
        return random.normal(centers[random.integers(7, size=8000)]).astype(np.float32)

    return da.map_blocks(read, chunks=((8000,) * 10, (6,)), meta=np.empty((0, 0), np.float32))


def outcome(rows):
    model = fit(rows, Settings(7))
    found = assign(rows, model)
    labels, distances, totals = compute("labels", found.labels, found.distances, found.totals)
    arrays = model.centers, model.buckets, labels, distances, totals.item().errors
    return [array.tobytes() for array in arrays]


@pytest.fixture(scope="module")
def undisturbed():
    return outcome(stored_rows())


def trap(folder, spring):
    """A hook for reads, and a listener that makes one read in each phase call `spring`."""

    def before_read():
        for phase in PHASES:
            with suppress(FileNotFoundError):
                (folder / phase).rename(folder / f"sprung in {phase}")
                spring()

    def arm(event):
        if event["kind"] == "phase":
            (folder / event["phase"]).touch()

    return before_read, arm


def sprung(folder):
    return [phase for phase in PHASES if (folder / f"sprung in {phase}").exists()]


@pytest.fixture
def own_cluster():
    with LocalCluster(n_workers=1, threads_per_worker=1, **LOOPBACK) as cluster, Client(cluster):
        yield cluster


def test_a_read_error_in_each_phase_changes_nothing(client, undisturbed, tmp_path):
    def hang_up():
        raise ConnectionResetError

    before_read, arm = trap(tmp_path, hang_up)
    with listening(arm):
        assert outcome(stored_rows(before_read)) == undisturbed
    assert sprung(tmp_path) == PHASES


def test_a_worker_that_joins_mid_phase_and_one_killed_in_each_phase_change_nothing(
    own_cluster, undisturbed, tmp_path
):
    readers = tmp_path / "readers"
    before_read, arm = trap(tmp_path, lambda: psutil.Process().kill())

    def read_once_a_second_worker_has_joined():
        before_read()
        if readers.exists():
            (readers / str(os.getpid())).touch()
            deadline = time.monotonic() + 120
            while len(os.listdir(readers)) < 2:
                assert time.monotonic() < deadline
                time.sleep(0.05)

    def add_a_worker_mid_sketch(event):
        if event["kind"] == "progress" and event["phase"] == "sketch" and not readers.exists():
            readers.mkdir()
            own_cluster.scale(2)

    with listening(arm), listening(add_a_worker_mid_sketch):
        assert outcome(stored_rows(read_once_a_second_worker_has_joined)) == undisturbed
    assert sprung(tmp_path) == PHASES
    assert len(os.listdir(readers)) >= 2


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["progress", "buckets"])
def test_cached_rows_and_partial_results_are_rebuilt(own_cluster, undisturbed, moment):
    """The only worker dies with the cache: once it has sketched a block, or as it refines."""
    rows, killed = cached(stored_rows()), []

    def kill(event):
        if event["kind"] == moment and event.get("phase") != "pilot" and not killed:
            killed.append(own_cluster.workers[0].pid)
            psutil.Process(killed[0]).kill()

    with listening(kill):
        assert outcome(rows) == undisturbed
    assert own_cluster.workers[0].pid != killed[0]
