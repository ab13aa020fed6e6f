import errno
import threading
import time
import warnings
from pathlib import Path

import dask
import dask.array as da
import numba
import numpy as np
import pytest

from rpdask.graphs import tasks
from rpdask.graphs.blocks import map_rows, pick, shared, tree_reduce
from rpdask.graphs.events import emit, listening
from rpdask.graphs.executor import host_threads, in_process, process_threads
from rpdask.graphs.internals import flat_graph
from rpdask.graphs.run import cluster_memory, compute, persist


@pytest.fixture(params=["threads", "client"])
def anywhere(request):
    if request.param == "client":
        request.getfixturevalue("client")


@pytest.fixture
def events():
    heard = []
    with listening(heard.append):
        yield heard


def kinds(events):
    return [event["kind"] for event in events]


def read_failing(log, error, failures):
    """A lazy array whose read logs each attempt, and fails the first few."""

    def read(block):
        with open(log, "a") as attempts:
            attempts.write("x")
        if len(Path(log).read_text()) <= failures:
            raise error
        return block

    return da.ones((4, 2), chunks=-1).map_blocks(read, meta=np.empty((0, 0)))


def test_results_keep_their_order_and_nesting(anywhere):
    x = da.arange(6, chunks=2)
    first, nested, plain, last = compute("p", x, {"a": dask.delayed(abs)(-1)}, 5, x.sum())
    assert (first.tolist(), nested, plain, last) == ([0, 1, 2, 3, 4, 5], {"a": 1}, 5, 15)


def test_arrays_and_delayed_values_share_a_read(anywhere, tmp_path):
    rows = read_failing(tmp_path / "log", None, 0)
    total = dask.delayed(np.sum)(rows.to_delayed(optimize_graph=False)[0, 0])
    assert compute("p", total, rows.max()) == (8, 1)
    assert (tmp_path / "log").read_text() == "x"


def test_persisted_blocks_may_be_tuples_and_are_not_read_again(anywhere, tmp_path):
    rows = read_failing(tmp_path / "log", None, 0)
    (kept,) = persist("p", map_rows("pairs", lambda start, block: (len, block[:, 0]), rows))
    assert (tmp_path / "log").read_text() == "x"
    assert compute("p", pick("column", kept, 1, float))[0].tolist() == [1] * 4
    assert (tmp_path / "log").read_text() == "x"


@pytest.mark.parametrize("make", [da.ones, da.random.default_rng(0).random])
def test_a_block_is_one_task_under_its_own_name(make):
    rows, one = make((6, 2), chunks=(2, 2)), shared(1, "one")
    blocks = map_rows("rpdask-sums", lambda start, block, one: one, rows, one)
    graph = flat_graph([tree_reduce("rpdask-sums", blocks, sum)])
    assert sorted(map(dask.utils.key_split, graph)) == ["one", *["rpdask-sums"] * 4]


def test_progress_counts_rows_up_to_the_whole(anywhere, events):
    compute("sums", da.ones(1000, chunks=100).map_blocks(np.cumsum), rows=np.int64(1000))
    assert kinds(events) == ["phase", *["progress"] * (len(events) - 2), "phase_done"]
    done = [event["done"] for event in events[1:-1]]
    assert done == sorted(done) and (done[0], done[-1]) == (100, 1000)


def test_a_task_can_emit(anywhere, events):
    compute("p", dask.delayed(emit)("rounds", errors=[2.0]))
    assert [list(event["errors"]) for event in events if event["kind"] == "rounds"] == [[2.0]]


def test_workers_report_nothing_when_nobody_listens(client):
    compute("p", da.ones(10, chunks=2).sum())
    assert not client.get_events(f"rpdask-tasks-{client.id}")


def test_a_phase_is_a_span(client, cluster):
    persist("named", da.ones(3) * 17)
    assert ("rpdask", "named") in cluster.scheduler.extensions["spans"].spans_search_by_name


@pytest.mark.parametrize("run", [compute, persist])
def test_a_passing_read_error_is_retried(anywhere, run, events, tmp_path):
    (total,) = run("p", read_failing(tmp_path / "log", ConnectionResetError("secret"), 1).sum())
    assert float(total) == 8
    assert kinds(events).count("retry") == 1
    assert "secret" not in str(events)


@pytest.mark.parametrize("run", [compute, persist])
@pytest.mark.parametrize(
    "error", [ValueError("bad"), FileNotFoundError("bad"), OSError(errno.ENOSPC, "bad")]
)
def test_an_error_that_cannot_pass_is_raised_at_once(anywhere, run, error, tmp_path):
    with pytest.raises(type(error), match="bad"):
        run("p", read_failing(tmp_path / "log", error, 99))
    assert (tmp_path / "log").read_text() == "x"


def test_a_lasting_read_error_is_raised_after_a_few_attempts(tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "RETRY_PAUSES", (0, 0))
    with pytest.raises(OSError, match="gone"):
        compute("p", read_failing(tmp_path / "log", OSError(errno.EIO, "gone"), 99))
    assert (tmp_path / "log").read_text() == "xxx"


def test_no_task_is_still_writing_when_an_error_is_raised(anywhere, tmp_path):
    def write_slowly():
        (tmp_path / "begun").touch()
        time.sleep(0.4)
        (tmp_path / "written").touch()

    def fail():
        while not (tmp_path / "begun").exists():
            time.sleep(0.01)
        raise ValueError("bad")

    with dask.config.set(num_workers=2), pytest.raises(ValueError, match="bad"):
        compute("p", dask.delayed(fail)(), dask.delayed(write_slowly)())
    assert (tmp_path / "written").exists()


def test_delayed_calls_share_the_threads():
    meeting = threading.Barrier(2, timeout=30)
    calls = [dask.delayed(lambda: meeting.wait())() for _ in range(2)]
    with dask.config.set(num_workers=2):
        assert sorted(compute("p", *calls)) == [0, 1]


def test_a_large_constant_raises_no_warning(client):
    with warnings.catch_warnings(action="error"):
        assert compute("p", shared(np.ones(2_000_000), "constant").sum()) == (2_000_000,)


def test_local_work_stays_off_the_cluster(client):
    with in_process():
        assert compute("p", dask.delayed(threading.get_ident)()) == (threading.get_ident(),)


def test_compiling_is_announced_once(anywhere, events):
    def call_twice():
        def double(x):
            return 2 * x

        double.__module__ = "rpdask.kernels.example"
        kernel = numba.njit(double)
        return kernel(kernel(1))

    assert compute("p", dask.delayed(call_twice)()) == (4,)
    assert [event["kernel"] for event in events if event["kind"] == "compiling"] == ["double"]


def test_threads_and_memory_are_the_clusters(client, cluster):
    assert host_threads() == 2
    assert cluster_memory() == sum(w.memory_limit for w in cluster.scheduler.workers.values())
    with dask.config.set(num_workers=5):
        assert process_threads() == 5
