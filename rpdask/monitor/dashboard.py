"""The rpdask page in the scheduler's dashboard, and how a run's events get there."""

import asyncio
import sys
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from importlib.util import find_spec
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
    client.register_plugin(Board())
    loop = client.loop.asyncio_loop  # type: ignore[union-attr]
    in_turn = asyncio.Lock()
    last: list[Future[None]] = []

    async def send(event: Event) -> None:
        async with in_turn:
            if client.status == "running":
                await client.scheduler.log_event(topic=NAME, msg=(client.id, event))

    def publish(event: Event) -> None:
        if client.status == "running":
            last[:] = [asyncio.run_coroutine_threadsafe(send(event), loop)]

    try:
        with listening(publish):
            publish({"kind": "start"})
            yield
    finally:
        wait(last, timeout=_SECONDS_TO_FLUSH)


class Board(SchedulerPlugin):
    """Lives on the scheduler, and keeps the runs in progress and the last one that ended."""

    name = NAME
    idempotent = True

    def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        self.runs: dict[str, Run] = {}
        self.metrics = None
        if find_spec("prometheus_client"):
            from rpdask.monitor.metrics import Metrics

            self.metrics = Metrics()
        self.scheduler = scheduler
        _menu(scheduler)
        # Any prefix, since the scheduler does not keep the one that it was given.
        scheduler.http_application.add_handlers(".*", [(f".*/{NAME}", _Page, {"board": self})])

    async def close(self) -> None:
        if self.metrics:
            self.metrics.withdraw()

    def log_event(self, topic: str, msg: Any) -> None:
        if topic != NAME:
            return
        client, event = msg
        if event["kind"] == "start":
            others = self.runs.items()
            going = {key: run for key, run in others if run.status == "running" and key != client}
            self.runs = {client: Run(), **going}
        if run := self.runs.get(client):
            run.hear(event)
            if self.metrics:
                self.metrics.follow(run, event)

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
    def initialize(self, board: Board) -> None:
        self.board = board

    def get(self) -> None:
        template = "runs.html" if self.get_argument("runs", None) else "page.html"
        self.write(render(template, runs=self.board.runs.values(), **_menu(self.board.scheduler)))
