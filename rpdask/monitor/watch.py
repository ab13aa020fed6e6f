"""Attaching the displays to a run."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from threading import RLock
from typing import Literal, get_args
from urllib.parse import urljoin

from rpdask.graphs.events import Event, Listener, emit, listening
from rpdask.graphs.executor import active_client
from rpdask.monitor.state import Run
from rpdask.monitor.terminal import Terminal, print_json
from rpdask.monitor.watchdog import watched
from rpdask.monitor.wording import reason

Mode = Literal["text", "quiet", "json"]
_SECONDS_BETWEEN_DRAWINGS = 0.25


@contextmanager
def progress(mode: Mode = "text", dashboard: bool = False) -> Iterator[Run]:
    """Show what rpdask computes inside the block.

    `mode` is "text" (a bar on a terminal, plain lines in a log, charts in a notebook), "json" (one
    event a line on standard output) or "quiet". `dashboard` adds the rpdask page and metrics to
    the active client's scheduler. The block's value follows the run: `.seconds` has the time of
    each phase.
    """
    with displayed(mode, dashboard) as run:
        announce_dashboard(dashboard)
        yield run


def announce_dashboard(has_page: bool) -> None:
    if (client := active_client()) and (url := client.dashboard_link):
        from rpdask.monitor.dashboard import NAME

        emit("dashboard", url=urljoin(url, NAME) if has_page else url)


@contextmanager
def displayed(mode: Mode, dashboard: bool) -> Iterator[Run]:
    """`progress` without the dashboard's address, which a series of steps gives only once."""
    if mode not in get_args(Mode):
        raise ValueError(f"mode must be one of {', '.join(get_args(Mode))}, not {mode!r}")
    client = active_client()
    if dashboard and not client:
        raise ValueError("dashboard=True needs an active Dask client")
    run, in_turn = Run(), RLock()
    displays = [] if mode == "quiet" else [_display(run, mode)]

    def show(event: Event) -> None:
        with in_turn:
            if run.status == "running":  # The watchdog may tick once more after the end.
                run.update(event)
                for display in displays:
                    display(event)

    with ExitStack() as stack:
        stack.enter_context(listening(show))
        if client and dashboard:
            from rpdask.monitor.dashboard import publishing

            displays.append(stack.enter_context(publishing(client)))
        if displays:
            stack.enter_context(watched(run, client, show))
        try:
            yield run
        except BaseException as error:
            emit("end", status="failed", error=reason(error))
            raise
        emit("end", status="finished")


def _display(run: Run, mode: Mode) -> Listener:
    if mode == "json":
        return partial(print_json, sys.stdout)
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return _Cell(run)
    return Terminal(run, sys.stderr)


class _Cell:
    """The dashboard's page, redrawn in the output of a notebook's cell."""

    def __init__(self, run: Run) -> None:
        from IPython.display import display

        self._run, self._dashboard, self._drawn_at = run, None, 0.0
        self._output = display(self._page(), raw=True, display_id=True)

    def __call__(self, event: Event) -> None:
        self._dashboard = event.get("url", self._dashboard)
        frequent = event["kind"] in ("progress", "phase_done", "rounds", "tick")
        if not frequent or event["time"] - self._drawn_at >= _SECONDS_BETWEEN_DRAWINGS:
            self._drawn_at = event["time"]
            self._output.update(self._page(), raw=True)

    def _page(self) -> dict[str, str]:
        from rpdask.monitor.charts import render

        return {"text/html": str(render("cell.html", runs=[self._run], dashboard=self._dashboard))}
