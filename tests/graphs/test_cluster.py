import time

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster, get_worker

import rpdask
from rpdask.graphs.blocks import map_rows, tree_reduce
from rpdask.graphs.events import listening
from rpdask.graphs.internals import flat_graph
from rpdask.graphs.run import compute, persist
from rpdask.graphs.tasks import guarded
from tests.conftest import LOOPBACK

HIDE = "import sys; sys.hidden = sys.modules.get('rpdask'); sys.modules['rpdask'] = None"
SHOW = "import sys; del sys.modules['rpdask']; sys.hidden and sys.modules.update(rpdask=sys.hidden)"


@pytest.fixture
def worker(client):
    return min(client.nthreads())


@pytest.fixture
def old_worker(client, worker):
    setting = "import rpdask; rpdask.__version__ = {!r}".format
    client.run(exec, setting("0.0.1"), {}, workers=[worker])
    yield worker
    client.run(exec, setting(rpdask.__version__), {}, workers=[worker])


def test_a_worker_without_rpdask_is_named(client, worker):
    client.run(exec, HIDE, {}, workers=[worker])
    try:
        with pytest.raises(RuntimeError) as refusal:
            compute("p", dask.delayed(abs)(-1))
    finally:
        client.run(exec, SHOW, {}, workers=[worker])
    wanted = f"install rpdask {rpdask.__version__} there"
    assert str(refusal.value) == f"worker {worker} has no rpdask: {wanted}"
    assert compute("p", dask.delayed(abs)(-1)) == (1,)


def test_a_worker_with_another_version_is_named(client, old_worker):
    with pytest.raises(RuntimeError, match=f"^worker {old_worker} has rpdask 0.0.1: install"):
        compute("p", dask.delayed(abs)(-1))


def test_a_task_refuses_another_version_on_a_worker_that_joined_late(client, old_worker):
    task = dask.delayed(abs)(-1)
    with pytest.raises(RuntimeError, match=r"has rpdask 0\.0\.1: install"):
        client.get(guarded(flat_graph([task]), None), task.key, workers=[old_worker])


def test_workers_are_asked_once(client, monkeypatch):
    asked, run = [], client.run
    monkeypatch.setattr(client, "run", lambda *a, **k: asked.append(a) or run(*a, **k))
    for _ in range(3):
        compute("p", dask.delayed(abs)(-1))
    assert len(asked) == 1


def test_a_cluster_with_no_worker_yet_is_waited_for():
    events = []
    with LocalCluster(n_workers=0, processes=False, **LOOPBACK) as cluster, Client(cluster):
        cluster.adapt(maximum=1, interval="50ms", wait_count=1000)
        with listening(events.append):
            assert compute("p", dask.delayed(abs)(-1)) == (1,)
    assert events[1]["kind"] == "waiting"


@pytest.mark.parametrize("moment", ["phase", "progress"])
def test_a_worker_that_joins_shares_the_work_on_kept_rows(moment):
    def whereabouts(start, block):
        time.sleep(0.05)
        return [get_worker().address]

    def join(event):
        if event["kind"] == moment and len(cluster.worker_spec) == 1:
            cluster.scale(2)
            moment == "phase" and client.wait_for_workers(2)

    options = {"n_workers": 1, "threads_per_worker": 1, "processes": False, **LOOPBACK}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        (rows,) = persist("read", da.ones((24, 2), chunks=(1, 2)) + 1)
        found = tree_reduce("rpdask-where", map_rows("rpdask-where", whereabouts, rows), np.hstack)
        with listening(join):
            assert len(set(compute("p", found)[0].item())) == 2
