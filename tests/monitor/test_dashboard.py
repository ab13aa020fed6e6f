import json
import re
import shutil
import socket
import subprocess
import time
from contextlib import suppress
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
        page.goto(urljoin(client.dashboard_link, "rpdask"))
        work()
        page.wait_for_selector("#sizes svg")
        assert page.inner_text("h1") == "cluster → <i>out</i>.zarr"
        assert page.inner_text("#phase") == "sketch"
        assert page.inner_text("#rate")[0] in "123456789"
        assert page.inner_text("#buckets table").split() == ["00ff", "70", "0abc", "30"]
        assert page.locator("#rounds circle").count() == 3
    page.wait_for_selector("#phase:text('finished')")
    assert page.locator(".navbar a[href=workers]").count() == 1


def test_a_run_whose_client_leaves_is_shown_as_failed(client, cluster):
    with Client(cluster) as leaver, rpdask.progress("quiet", dashboard=True):
        eventually(lambda: 'id="phase">running' in get(client, "rpdask"))
        leaver.close()
        assert eventually(lambda: 'id="phase">failed' in get(client, "rpdask"))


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
