import os
import socket
import time
from urllib.request import ProxyHandler, build_opener

import dask
import psutil
import pytest
from distributed import LocalCluster, Security

from rpdask.jobs import startup
from rpdask.jobs.placement import Placement
from rpdask.jobs.startup import LOOPBACK, connect


def test_the_default_worker_is_in_this_process():
    with connect() as client:
        assert list(client.run(os.getpid).values()) == [os.getpid()]
        assert client.dashboard_link.startswith("http://127.0.0.1:")
    assert client.status == "closed"


def test_the_default_cluster_opens_only_its_pages_and_only_on_loopback():
    def listening():
        return {c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN"}

    before = listening()
    with connect() as client:
        (worker,), scheduler = client.cluster.workers.values(), client.cluster.scheduler
        pages = {("127.0.0.1", server.http_server.port) for server in (worker, scheduler)}
        assert listening() - before == pages
        assert worker.http_application.applications == []


@pytest.mark.slow
def test_a_killed_worker_is_awaited_however_slowly_it_comes_back():
    hasty = dask.config.set({"distributed.deploy.lost-worker-timeout": "1 ms"})
    with hasty, connect(Placement(workers=1)) as client:
        killed = client.submit(os.getpid).result()
        psutil.Process(killed).kill()
        client.submit(int).result(timeout=30)
        time.sleep(3)  # Dask would close the worker only once it has come back.
        assert client.submit(os.getpid, pure=False).result(timeout=30) != killed


def test_the_bokeh_pages_come_with_the_first_visit():
    with connect() as client:
        site = client.cluster.scheduler.http_application
        assert site.applications == []
        for _ in range(2):
            with build_opener(ProxyHandler({})).open(client.dashboard_link) as page:
                assert b"Bokeh.embed" in page.read()
        assert len(site.applications) == 1


def test_worker_processes_leave_the_environment_alone(monkeypatch):
    # The session's own cluster may have set these.
    for name in ("MALLOC_TRIM_THRESHOLD_", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    before = dict(os.environ)
    with connect(Placement(workers=1, threads=3, memory_limit="1GB")) as client:
        (worker,) = client.scheduler_info()["workers"].values()
        assert (worker["nthreads"], worker["memory_limit"]) == (3, 10**9)
        assert client.submit(os.getenv, "MALLOC_TRIM_THRESHOLD_").result() is None
        assert client.submit(os.getenv, "OMP_NUM_THREADS").result() == "1"
    assert dict(os.environ) == before


def test_a_cluster_manager_is_scaled():
    options = {"processes": False, "n_workers": 0, "threads_per_worker": 1}
    placement = Placement(manager="distributed.LocalCluster", manager_options=options, workers=2)
    with connect(placement) as client:
        client.wait_for_workers(2, timeout=60)
        assert client.dashboard_link.startswith("http://127.0.0.1:")


def test_a_tls_scheduler(rpdask, tmp_path):
    security = Security.temporary()
    (tmp_path / "cert.pem").write_text(security.tls_ca_file)
    (tmp_path / "key.pem").write_text(security.tls_client_key)
    with LocalCluster(processes=False, security=security, **LOOPBACK | {"protocol": "tls"}) as tls:
        line = "generate -o made.zarr --rows 100 --tls-ca-file cert.pem --tls-cert cert.pem"
        assert rpdask(line, "--tls-key", "key.pem", "--scheduler", tls.scheduler_address)["rows"]
        assert tls.scheduler.n_tasks > 0


@pytest.mark.parametrize("silent", [False, True])
def test_an_unreachable_scheduler_is_one_line(refusal, monkeypatch, silent):
    monkeypatch.setattr(startup, "CONNECT_SECONDS", 0.3)
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        if silent:
            unserved.listen()
        address = f"tcp://127.0.0.1:{unserved.getsockname()[1]}"
        line = refusal("generate -o made.zarr --scheduler", address)
    assert line.startswith(f"rpdask: cannot reach scheduler {address}")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--workers 0", "workers must be an integer of at least 1"),
        ("--memory-limit lots", "memory_limit must be a size"),
        ("--memory-limit 2", "memory_limit must be at least"),
        ("--manager nowhere.Cluster", "manager nowhere.Cluster cannot be imported"),
        ("--manager distributed.LocalCluster --threads 2", "threads cannot be used with manager"),
        ("--tls-cert cert.pem", "tls_cert needs scheduler"),
        ("--dashboard here", "dashboard must be"),
    ],
)
def test_bad_placements(refusal, flags, message):
    assert message in refusal(f"generate -o made.zarr {flags}")


def test_a_manager_that_starts_with_no_worker_is_asked_for_one(rpdask):
    options = '{"processes":false,"n_workers":0}'
    line = "generate -o made.zarr --rows 50 --manager distributed.LocalCluster"
    assert rpdask(line, "--manager-options", options)["rows"] == 50
