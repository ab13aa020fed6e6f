import io
import json
import re
import time

import dask.array as da
import numpy as np
import pytest

import rpdask
from rpdask.clustering.fit import fit
from rpdask.clustering.settings import Settings
from rpdask.graphs.events import emit
from rpdask.graphs.run import compute
from rpdask.monitor.state import Run
from rpdask.monitor.terminal import Terminal


def test_a_search_of_several_passes_keeps_its_count_of_rounds():
    run = Run()
    for _ in range(2):
        run.update({"kind": "phase", "phase": "search", "rows": 0, "time": 0})
        before = run.phase.rounds
        run.update({"kind": "rounds", "errors": [], "more": 7})
    assert (before, run.phase.rounds) == (7, 14)


def work(phase="sums"):
    compute(phase, da.ones(1000, chunks=100).map_blocks(np.cumsum), rows=1000)


class Screen(io.StringIO):
    def isatty(self):
        return True


def replay(stream, *events):
    run = Run()
    terminal = Terminal(run, stream)
    for kind, now, facts in events:
        event = {"kind": kind, "time": now, "phase": "sums", "rows": 1_000_000, **facts}
        run.update(event)
        terminal(event)
    return stream.getvalue()


LONG_PHASE = [
    ("phase", 0, {}),
    ("progress", 4, {"done": 100_000}),
    ("progress", 10, {"done": 250_000}),
]


@pytest.mark.parametrize("columns", [120, 60])
def test_a_terminal_gets_a_bar_with_rate_and_time_left_on_one_line(monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setenv("TERM", "xterm")
    drawn = replay(Screen(), *LONG_PHASE, ("end", 11, {"status": "failed"}))
    *_, bar, last = re.sub(r"\x1b\[[?\d;]*\w", "", drawn).replace("\n\r", "\r").splitlines()
    assert re.fullmatch(r"sums +━+\S* +25% 25k rows/s, 30.00 s left", bar) and len(bar) <= columns
    assert last == "sums      stopped"


def test_a_log_gets_a_plain_line_every_ten_seconds():
    assert replay(io.StringIO(), *LONG_PHASE).splitlines() == [
        "sums      0 of 1,000,000 rows",
        "sums      250,000 of 1,000,000 rows, 25k rows/s, 30.00 s left",
    ]


@pytest.mark.parametrize("halt", ["stalled", "waiting"])
def test_a_halt_replaces_rate_and_time_left_and_is_not_counted_in_them(halt):
    events = [(halt, 15, {}), ("tick", 20, {}), ("recovered", 40, {"seconds": 30})]
    lines = replay(io.StringIO(), *LONG_PHASE, *events, ("progress", 50, {"done": 500_000}))
    _, _, notice, halted, going_on, after = lines.splitlines()
    assert notice.startswith(halt) and "30.00 s" in going_on
    assert halted.startswith(f"sums      250,000 of 1,000,000 rows, {halt}") and "/s" not in halted
    assert after.endswith("25k rows/s, 20.00 s left")


# A lone block is counted and searched in one task, so none of its rows are done.
@pytest.mark.parametrize("done", [0, 1_000_000])
def test_the_clock_runs_through_a_search_whose_rounds_are_counted(done):
    events = [("progress", 1, {"done": done}), ("rounds", 1e9, {"errors": [2], "more": 7})]
    lines = replay(io.StringIO(), LONG_PHASE[0], *events, ("tick", 12, {}))
    assert lines.splitlines()[-1] == "sums      1,000,000 rows, searching, round 7, 12.00 s"


def test_a_read_that_hangs_is_stalled_until_it_moves(monkeypatch, capsys):
    monkeypatch.setattr("rpdask.monitor.watchdog.TICK_SECONDS", 0.01)
    monkeypatch.setattr("rpdask.monitor.watchdog.STALL_SECONDS", 0.3)
    with rpdask.progress() as run:
        emit("phase", phase="sums", rows=10)
        for done in (1, 2):
            emit("progress", phase="sums", rows=10, done=done)
            assert run.phase.seconds_left
            deadline = time.time() + 60
            while run.phase.halt != "stalled" and time.time() < deadline:
                time.sleep(0.01)
            assert run.phase.seconds_left is None
    assert "stalled: the work has stopped moving\ngoing on" in capsys.readouterr().err


def test_passes_under_one_name_are_one_phase_and_a_summary_follows(capsys):
    with rpdask.progress() as run:
        work("learn"), work("learn"), work("labels")
        emit("compiling"), emit("compiling")
        emit("sizes", sizes=[400, 600])
    out, err = capsys.readouterr()
    assert out == "" and "\r" not in err
    assert re.findall(r"(\w+) +done: ([\d,]+) rows", err) == [
        ("learn", "2,000"),
        ("labels", "1,000"),
    ]
    assert err.count("compiling kernels") == 1
    assert "2 clusters of 400 to 600 rows\nfinished in" in err
    assert list(run.seconds) == ["learn", "labels"]


def test_a_result_is_printed_as_text_without_control_codes(capsys):
    with rpdask.progress():
        emit("result", invalid_rows=1234, error=0.123456, columns=["a\x1b[2J", "é"])
    assert capsys.readouterr().err == "invalid rows: 1,234\nerror: 0.1235\ncolumns: a\\x1b[2J, é\n"


def test_a_pass_from_a_checkpoint_is_named(capsys):
    rows, checkpoint = da.eye(4), {}
    fit(rows, Settings(2), checkpoint=checkpoint)
    with rpdask.progress():
        fit(rows, Settings(2), checkpoint=checkpoint)
    assert "sketch    done by an earlier run" in capsys.readouterr().err


def test_json_is_one_valid_object_a_line(capsys):
    with pytest.raises(ZeroDivisionError), rpdask.progress("json"):
        work()
        emit("rounds", errors=[np.float32(2), float("nan")], more=np.int64(7))
        raise ZeroDivisionError
    out, err = capsys.readouterr()
    first, *_, rounds, end = map(json.loads, out.splitlines())
    assert (first["kind"], end["status"], err) == ("phase", "failed", "")
    assert (rounds["errors"], rounds["more"]) == ([2, None], 7)
    assert end["error"] == "ZeroDivisionError"


def test_quiet_prints_nothing_but_keeps_time(capsys):
    with rpdask.progress("quiet") as run:
        work()
    assert capsys.readouterr() == ("", "")
    assert (run.status, list(run.seconds)) == ("finished", ["sums"])


def test_the_dashboards_address_is_shown_and_the_scheduler_left_alone(client, cluster, capsys):
    work()
    plugins = set(cluster.scheduler.plugins)
    with rpdask.progress():
        work()
    assert f"dashboard: {client.dashboard_link}" in capsys.readouterr().err
    assert set(cluster.scheduler.plugins) == plugins


@pytest.mark.parametrize("options", [{"mode": "loud"}, {"dashboard": True}])
def test_impossible_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))), rpdask.progress(**options):
        pass


@pytest.mark.slow
def test_a_notebook_gets_one_output_that_is_redrawn():
    pytest.importorskip("ipykernel")
    from jupyter_client.manager import run_kernel

    cell = """
import dask.array, rpdask
from rpdask.graphs.run import compute
with rpdask.progress():
    compute("sums", dask.array.ones(1000, chunks=100).sum(), rows=1000)
"""
    messages = []
    with run_kernel() as kernel:
        kernel.execute_interactive(cell, output_hook=messages.append, timeout=120)
    drawings = [message for message in messages if "display_data" in message["msg_type"]]
    assert [message["msg_type"] for message in drawings].count("display_data") == 1
    last = drawings[-1]["content"]["data"]["text/html"]
    assert "Finished" in last and "1,000 rows" in last
