"""Dask's Bokeh pages, loaded at their first visit: the import is a quarter of a small run."""

from contextlib import suppress
from typing import Any

from distributed import Scheduler
from tornado.httputil import HTTPServerRequest


def add_on_first_visit(scheduler: Scheduler) -> None:
    """For a scheduler in this process that was started with `dashboard=False`."""
    site = scheduler.http_application
    find_handler = site.find_handler

    def load_and_find(request: HTTPServerRequest, **options: Any) -> Any:
        if request.path != "/metrics":
            del site.find_handler
            # As in Dask, a Bokeh that is too old leaves the other pages working.
            with suppress(ImportError):
                from distributed.dashboard.scheduler import connect

                connect(site, scheduler.http_server, scheduler)
        return find_handler(request, **options)

    site.find_handler = load_and_find
