"""The rpdask page in the scheduler's dashboard, and how a run's events get there."""

import asyncio
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from itertools import chain
from queue import SimpleQueue
from threading import Thread
from typing import Any

from distributed import Client, Scheduler, SchedulerPlugin
from tornado.ioloop import PeriodicCallback
from tornado.web import RequestHandler

from rpdask.graphs.cluster import check_installs
from rpdask.graphs.events import Event, Listener
from rpdask.graphs.internals import add_dashboard_routes, dashboard_menu
from rpdask.monitor.state import Run
from rpdask.monitor.watchdog import STALL_SECONDS, TICK_SECONDS

NAME = "rpdask"
_SECONDS_TO_FLUSH = 2
_HAS_METRICS = find_spec("prometheus_client") is not None


@contextmanager
def publishing(client: Client) -> Iterator[Listener]:
    """A listener that sends events to the scheduler in order, without making the run wait."""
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
        yield unsent.put
    finally:
        unsent.put(None)
        sender.join(_SECONDS_TO_FLUSH)


class RunsPlugin(SchedulerPlugin):
    """Lives on the scheduler, and keeps the runs in progress and the last one that ended."""

    name = NAME
    idempotent = True

    def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        self.scheduler = scheduler
        self.runs: dict[str, Run] = {}
        self.viewers: set[_Updates] = set()
        # When each client with a run in progress last spoke, and those that have fallen silent.
        self._heard: dict[str, float] = {}
        self._silent: set[str] = set()
        self._clock = PeriodicCallback(self._tick, TICK_SECONDS * 1000)
        self._clock.start()
        dashboard_menu(scheduler, NAME)
        routes = {f"{NAME}/?": _Page, f"{NAME}/updates": _Updates}
        add_dashboard_routes(scheduler, routes, plugin=self)

    async def close(self) -> None:
        self._clock.stop()
        for viewer in self.viewers:
            viewer.closed.set()

    def log_event(self, topic: str, msg: Any) -> None:
        if topic != NAME:
            return
        client, event = msg
        if event["kind"] == "start":
            going = {key: self.runs[key] for key in self._heard if key != client}
            self.runs = {client: Run(), **going}
        elif client not in self._heard:
            return
        self._heard[client] = time.monotonic()
        if client in self._silent:
            self._silent.remove(client)
            self._update(client, {"kind": "recovered", "seconds": 0})
        self._update(client, event)
        if event["kind"] == "end":
            del self._heard[client]
            self._show()  # At once: a command's own scheduler stops right after.

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        event = {"kind": "end", "status": "failed", "error": "the client left the scheduler"}
        self.log_event(NAME, (client, event))

    def _update(self, client: str, event: Event) -> None:
        self.runs[client].update(event)
        if _HAS_METRICS:
            from rpdask.monitor import metrics

            metrics.record(self.runs[client], event)

    def _tick(self) -> None:
        for client, heard in self._heard.items():
            if time.monotonic() - heard > STALL_SECONDS and client not in self._silent:
                self._silent.add(client)
                self._update(client, {"kind": "stalled"})
        if self._heard:
            self._show()

    def _show(self) -> None:
        if self.viewers:
            html = self.render("runs.html")
            for viewer in self.viewers:
                viewer.send(html)

    def render(self, template: str, **values: Any) -> str:
        from rpdask.monitor.charts import render

        return render(template, runs=self.runs.values(), **values)


class _Handler(RequestHandler):
    def initialize(self, plugin: RunsPlugin) -> None:
        self.plugin = plugin


class _Page(_Handler):
    def get(self) -> None:
        if self.request.path.endswith("/"):
            return self.redirect(f"../{NAME}")  # Dask's links are relative.
        menu = dashboard_menu(self.plugin.scheduler, NAME)
        self.write(self.plugin.render("page.html", stall_seconds=STALL_SECONDS, **menu))


class _Updates(_Handler):
    """Server-sent events. A page that asked now and then would miss the end of a run."""

    async def get(self) -> None:
        self.closed = asyncio.Event()
        self.set_header("Content-Type", "text/event-stream")
        self.set_header("X-Accel-Buffering", "no")  # Or nginx would hold them back.
        self.plugin.viewers.add(self)
        self.send(self.plugin.render("runs.html"))
        await self.closed.wait()
        self.plugin.viewers.remove(self)

    def send(self, html: str) -> None:
        self.write(f"data: {json.dumps(html)}\n\n")
        self.flush()

    def on_connection_close(self) -> None:
        self.closed.set()
