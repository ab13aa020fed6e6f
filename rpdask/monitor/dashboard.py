"""The rpdask page in the scheduler's dashboard, and how a run's events get there."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from itertools import chain
from queue import SimpleQueue
from threading import Thread
from typing import Any
from urllib.parse import urljoin

from distributed import Client, Scheduler, SchedulerPlugin
from tornado.web import RequestHandler

from rpdask.graphs.cluster import check_installs
from rpdask.graphs.events import Event, listening
from rpdask.monitor.charts import render
from rpdask.monitor.state import Run

NAME = "rpdask"
_SECONDS_TO_FLUSH = 2


def page_address(client: Client) -> str | None:
    return urljoin(client.dashboard_link, NAME) if client.dashboard_link else None


@contextmanager
def publishing(client: Client) -> Iterator[None]:
    """Send events to the scheduler in order, without making the run wait for it."""
    check_installs(client)
    client.register_plugin(RunsPlugin())
    unsent: SimpleQueue[Event | None] = SimpleQueue()

    def send() -> None:
        with suppress(Exception):  # The client has closed, and the run will say why.
            for event in chain([{"kind": "start"}], iter(unsent.get, None)):
                client.log_event(NAME, (client.id, event))

    sender = Thread(target=send, daemon=True)
    sender.start()
    try:
        with listening(unsent.put):
            yield
    finally:
        unsent.put(None)
        sender.join(_SECONDS_TO_FLUSH)


class RunsPlugin(SchedulerPlugin):
    """Lives on the scheduler, and keeps the runs in progress and the last one that ended."""

    name = NAME
    idempotent = True

    def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        self.runs: dict[str, Run] = {}
        self.scheduler = scheduler
        _menu(scheduler)
        # Any prefix, since the scheduler does not keep the one that it was given.
        scheduler.http_application.add_handlers(".*", [(f".*/{NAME}", _Page, {"plugin": self})])

    def log_event(self, topic: str, msg: Any) -> None:
        if topic != NAME:
            return
        client, event = msg
        if event["kind"] == "start":
            others = self.runs.items()
            going = {key: run for key, run in others if run.status == "running" and key != client}
            self.runs = {client: Run(), **going}
        if run := self.runs.get(client):
            run.update(event)
            if find_spec("prometheus_client"):
                from rpdask.monitor import metrics

                metrics.record(run, event)

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        if client in self.runs and self.runs[client].status == "running":
            self.log_event(NAME, (client, {"kind": "end", "status": "failed"}))


def _menu(scheduler: Scheduler) -> dict[str, Any]:
    """The dashboard's menu, with our page added. It exists only once Bokeh's pages have loaded."""
    menu: dict[str, Any] = {"pages": [], "plots": []}
    if bokeh_pages := sys.modules.get("distributed.dashboard.scheduler"):
        menu = bokeh_pages.template_variables(scheduler)
    if NAME not in menu["pages"]:
        menu["pages"].append(NAME)
    return menu


class _Page(RequestHandler):
    def initialize(self, plugin: RunsPlugin) -> None:
        self.plugin = plugin

    def get(self) -> None:
        template = "runs.html" if self.get_argument("runs", None) else "page.html"
        self.write(render(template, runs=self.plugin.runs.values(), **_menu(self.plugin.scheduler)))
