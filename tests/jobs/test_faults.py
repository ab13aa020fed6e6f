"""Faults that strike whole processes."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread

import numpy as np
import psutil
import pytest
import zarr
from distributed import LocalCluster

from rpdask.graphs.events import listening
from rpdask.jobs.startup import LOOPBACK, connect
from rpdask.results.clusters import load_model

if os.name != "posix":
    pytest.skip("needs signals and process groups", allow_module_level=True)

CLUSTER = "cluster data.zarr -k 5 -o out.zarr --overwrite"

# The real command, held where its labelling pass begins: the fit is done and the output is staged.
HELD_AT_LABELS = """
import time
from rpdask.cli import main
from rpdask.graphs.events import listening

def hold(event):
    if event.get("phase") == "labels":
        print('{"kind": "held"}', flush=True)
        time.sleep(600)

with listening(hold):
    main()
"""
FILES_UP_TO_4_KB = """
import resource
from rpdask.cli import main

resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
main()
"""


@contextmanager
def started(how, line):
    """The command in a process group of its own, as a shell starts it."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, *how, *line.split(), "--json"]
    with subprocess.Popen(command, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def read_until(process, kind):
    assert any(json.loads(line)["kind"] == kind for line in process.stdout), process.stderr.read()


def stop(process, how):
    """Send Ctrl-C to the group or SIGKILL to the command, and return what it then said."""
    (os.killpg if how == signal.SIGINT else os.kill)(process.pid, how)
    # Workers hold the same pipes, so these end only once no worker is left.
    return process.communicate(timeout=120)[1]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_a_stopped_run_harms_nothing_and_is_resumed(rpdask, attempt, blobs, how):
    rpdask("cluster data.zarr -k 5 -o whole.zarr")
    rpdask("cluster data.zarr -k 2 -o out.zarr")
    earlier = contents("out.zarr")
    with started(["-c", HELD_AT_LABELS], f"{CLUSTER} --workers 1") as process:
        read_until(process, "held")
        family = [leader := psutil.Process(process.pid), *leader.children(recursive=True)]
        hosts = [s.laddr.ip for p in family for s in p.net_connections() if s.status == "LISTEN"]
        assert len(hosts) >= 4
        assert set(hosts) == {"127.0.0.1"}
        assert attempt(CLUSTER).errors == ["rpdask: out.zarr is being written by another run"]
        said = stop(process, how)
    if how == signal.SIGINT:
        assert (process.returncode, said) == (130, "rpdask: interrupted\n")
    assert contents("out.zarr") == earlier

    again = attempt(CLUSTER)
    assert again.of_kind("resumed")
    assert {event["phase"] for event in again.of_kind("phase")} & {"sketch", "sums"} == set()
    np.testing.assert_array_equal(load_model("out.zarr").centers, load_model("whole.zarr").centers)
    assert sorted(os.listdir()) == ["data.zarr", "out.zarr", "whole.zarr"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_a_stop_at_any_moment(rpdask, seed):
    how, workers = (signal.SIGINT, signal.SIGKILL)[seed % 2], ("", "--workers 2")[seed // 2 % 2]
    rpdask("generate -o data.zarr --workload million")
    rpdask("cluster data.zarr -k 2 -o out.zarr")
    earlier = contents("out.zarr")
    seconds = rpdask("cluster data.zarr -k 5 -o whole.zarr")["seconds"]
    with started(["-m", "rpdask"], f"{CLUSTER} {workers}") as process:
        read_until(process, "step")
        time.sleep(random.Random(seed).uniform(0, 2 * seconds))
        assert "Traceback" not in stop(process, how)
    labels = zarr.open("whole.zarr")["labels"][:]
    assert contents("out.zarr") == earlier or (zarr.open("out.zarr")["labels"][:] == labels).all()
    rpdask(CLUSTER)
    np.testing.assert_array_equal(zarr.open("out.zarr")["labels"][:], labels)


def test_the_default_cluster_listens_on_loopback_only():
    def listening():
        return {s.laddr for s in psutil.Process().net_connections() if s.status == "LISTEN"}

    before = listening()
    with connect():
        assert {address.ip for address in listening() - before} == {"127.0.0.1"}
    assert listening() <= before


def test_a_scheduler_that_goes_away(blobs, attempt):
    with LocalCluster(processes=False, n_workers=0, **LOOPBACK) as cluster:
        # With no workers, the run announces that it waits.
        closing = Thread(target=cluster.close)
        with listening(lambda event: event["kind"] == "waiting" and closing.start()):
            outcome = attempt(
                "convert data.zarr -o out.zarr --scheduler", cluster.scheduler_address
            )
        closing.join()
    (line,) = outcome.errors
    assert outcome.status == 1
    assert "scheduler" in line
    assert os.listdir() == ["data.zarr"]


def test_a_disk_that_takes_no_more(attempt):
    with started(["-c", FILES_UP_TO_4_KB], "generate -o out.zarr --rows 500") as process:
        (line,) = process.communicate(timeout=120)[1].splitlines()
    assert process.returncode == 1
    assert "out.zarr" in line and "File too large" in line
    assert os.listdir() == []


def test_a_lasting_read_error_in_a_worker_process(refusal, blobs, tmp_path):
    chunk = tmp_path / "data.zarr" / "rows" / "c" / "0" / "0"
    chunk.write_bytes(chunk.read_bytes()[:1000])
    assert "data.zarr" in refusal("convert data.zarr -o out.zarr --workers 1")


def test_a_job_that_cannot_fit_is_refused(refusal, tmp_path):
    shape = {"shape": (10**6, 4096), "chunks": (1024, 4096), "dtype": "f4"}
    zarr.create_array(tmp_path / "wide.zarr", **shape)
    line = refusal("cluster wide.zarr --fill-missing -k 100000 -o out.zarr --memory-limit 1GiB")
    assert "GiB in each worker, which may use 1.00 GiB: raise memory_limit or lower k" in line
