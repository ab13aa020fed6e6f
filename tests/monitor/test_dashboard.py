import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlencode, urljoin, urlsplit
from urllib.request import urlopen

import dask.array as da
import numpy as np
import pytest
import yaml
from distributed import Client

import rpdask
from rpdask.graphs.events import emit
from rpdask.graphs.run import compute

DASHBOARDS = Path(__file__).parents[2] / "dashboards"
BOARD = json.loads((DASHBOARDS / "grafana.json").read_text())
QUERIES = [target["expr"] for panel in BOARD["panels"] for target in panel["targets"]]
NOTHING = "\N{EN DASH}"
SCRAPE = (DASHBOARDS / "prometheus.yml").read_text()


def work():
    emit("step", step="cluster", output="<i>out</i>.zarr")
    compute("sketch", da.ones(1000, chunks=250).map_blocks(np.cumsum), rows=1000)
    emit("buckets", codes=["00ff", "0abc"], counts=[70, 30])
    emit("rounds", errors=[3.0, 2.0, 1.5])
    emit("sizes", sizes=[600, 400])


def get(client, path):
    with urlopen(urljoin(client.dashboard_link, path)) as answer:
        return answer.read().decode()


def metrics(client):
    pytest.importorskip("prometheus_client")
    path = yaml.safe_load(SCRAPE)["scrape_configs"][0]["metrics_path"]
    lines = [line for line in get(client, path).splitlines() if not line.startswith("#")]
    return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines)}


def eventually(read):
    for _ in range(600):
        with suppress(OSError):
            if value := read():
                return value
        time.sleep(0.1)
    raise TimeoutError


def test_the_page_follows_a_run_from_inside_dasks_dashboard(client, page):
    pytest.importorskip("bokeh")
    with rpdask.progress("quiet", dashboard=True):
        assert '<a href="rpdask">' in get(client, "status")
        page.goto(urljoin(client.dashboard_link, "rpdask/"))
        work()
        page.wait_for_selector(".sizes svg")
        assert page.inner_text("h1") == "cluster → <i>out</i>.zarr"
        assert page.inner_text(".phase") == "sketch"
        assert page.inner_text(".buckets table").split() == ["00ff", "70", "0abc", "30"]
        assert page.locator(".rounds circle").count() == 3
        page.evaluate("getSelection().selectAllChildren(document.querySelector('h1'))")
        page.wait_for_selector(f".time:not(:text-is('{page.inner_text('.time')}'))")
    page.wait_for_selector(".status:text('Finished')")
    assert page.evaluate("getSelection().toString()") == "cluster → <i>out</i>.zarr"
    assert page.locator(".navbar a[href=workers]").count() == 1


@pytest.mark.parametrize(
    ("error", "reason"), [(KeyboardInterrupt(), "interrupted"), (ValueError("<b>NaN"), "<b>NaN")]
)
def test_a_failed_run_says_why_and_has_no_time_left(client, page, error, reason):
    with pytest.raises(type(error)), rpdask.progress("quiet", dashboard=True):
        page.goto(urljoin(client.dashboard_link, "rpdask"))
        emit("phase", phase="sums", rows=100)
        emit("progress", phase="sums", rows=100, done=10)
        page.wait_for_selector(".left:text('s')")
        raise error
    page.wait_for_selector(".status:text('Failed')")
    assert page.inner_text(".notice") == f"Failed: {reason}"
    assert page.inner_text(".left") == page.inner_text(".rate") == NOTHING
    assert "10 of 100 rows, stopped" in page.inner_text(".phases")


# A command's own cluster, and a phase that moves until a line arrives.
COMMAND = """
import select, sys, rpdask, rpdask.monitor.watchdog
rpdask.monitor.watchdog.STALL_SECONDS = 1.5
from rpdask.graphs.events import emit
from rpdask.jobs.startup import connect
with connect(), rpdask.progress("json", dashboard=True):
    emit("phase", phase="sums", rows=10**6)
    done = 0
    while not select.select([sys.stdin], [], [], 0.2)[0]:
        emit("progress", phase="sums", rows=10**6, done=(done := done + 1))
"""


@contextmanager
def command_shown_in(page):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", COMMAND], text=True, **pipes) as command:
        try:
            page.goto(json.loads(command.stdout.readline())["url"])
            page.wait_for_selector(".left:text('s'), .left:text('r'), .left:text('m')")
            yield command
        finally:
            command.kill()


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_a_command_is_stalled_while_paused_and_finished_after_its_scheduler_has_gone(page):
    with command_shown_in(page) as command:
        command.send_signal(signal.SIGSTOP)
        page.wait_for_selector(".status:text('Stalled')")
        assert "left" not in page.inner_text(".phases") and page.inner_text(".rate") == NOTHING
        command.send_signal(signal.SIGCONT)
        page.wait_for_selector(".status:text('Running')")
        events = list(map(json.loads, command.communicate("\n")[0].splitlines()))
    page.wait_for_function("updates.readyState !== EventSource.OPEN")
    assert page.inner_text(".status") == "Finished" and not page.is_visible(".notice")
    assert "tick" not in {event["kind"] for event in events}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_a_command_that_is_killed_is_lost(page):
    with command_shown_in(page):
        pass
    page.wait_for_selector(".notice:text('no longer answers')")
    assert (page.inner_text(".status"), page.inner_text(".left")) == ("Lost", NOTHING)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize(("fate", "status"), [("SIGKILL", "Waiting"), ("SIGSTOP", "Stalled")])
def test_the_loss_of_the_only_worker_is_shown_until_it_is_back(page, capsys, fate, status):
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=1, **local) as client, rpdask.progress(dashboard=True):
        page.goto(urljoin(client.dashboard_link, "rpdask"))
        (process,) = client.run(os.getpid).values()
        emit("phase", phase="sums", rows=100)
        os.kill(process, getattr(signal, fate))
        page.wait_for_selector(f".status:text('{status}')")
        with suppress(ProcessLookupError):
            os.kill(process, signal.SIGCONT)
        page.wait_for_selector(".status:text('Running')")
    assert re.search(f"^{status.lower()}.*\ngoing on, after", capsys.readouterr().err, re.M)


def test_a_run_whose_client_leaves_is_shown_as_failed(client, cluster):
    with Client(cluster) as leaver, rpdask.progress("quiet", dashboard=True):
        eventually(lambda: ">Running<" in get(client, "rpdask"))
        leaver.close()
        assert eventually(lambda: ">Failed<" in get(client, "rpdask"))


def test_every_metric_on_the_board_is_served_and_every_one_of_ours_is_on_it(client):
    with rpdask.progress("quiet", dashboard=True):
        work()
    served = {name.partition("{")[0] for name in metrics(client)}
    named = set(re.findall(r"\b(?:rp)?dask_\w+", " ".join(QUERIES) + SCRAPE))
    assert named <= served
    assert {name for name in served if re.fullmatch(r"rpdask_.*(?<!_created)", name)} <= named


def test_counters_add_up_over_runs(client):
    readings = []
    for _ in range(2):
        with rpdask.progress("quiet", dashboard=True):
            work()
        readings.append(metrics(client))
    first, second = readings
    rows, runs = 'rpdask_rows_total{phase="sketch"}', 'rpdask_runs_total{status="finished"}'
    assert (second[rows] - first[rows], second[runs] - first[runs]) == (1000, 1)
    assert (second["rpdask_round_error"], second["rpdask_largest_cluster_rows"]) == (1.5, 600)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("prometheus"), reason="Prometheus is not installed")
def test_prometheus_answers_every_query_on_the_board(client, tmp_path):
    config = tmp_path / "prometheus.yml"
    config.write_text(SCRAPE.replace("127.0.0.1:8787", urlsplit(client.dashboard_link).netloc))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"

    def ask(query):
        question = urlencode({"query": query.replace("$__rate_interval", "1m")})
        with urlopen(f"http://{address}/api/v1/query?{question}") as answer:
            return json.load(answer)["data"]["result"]

    flags = [f"--config.file={config}", f"--web.listen-address={address}"]
    with subprocess.Popen(["prometheus", *flags, f"--storage.tsdb.path={tmp_path}/db"]) as server:
        try:
            with rpdask.progress("quiet", dashboard=True):
                work()
                answers = {query: eventually(lambda q=query: ask(q)) for query in QUERIES}
        finally:
            server.terminate()
    assert answers["rpdask_clusters"][0]["value"][1] == "2"
