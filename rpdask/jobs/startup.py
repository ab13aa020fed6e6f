"""Starting or reaching a Dask cluster, and leaving nothing behind."""

import asyncio
import logging
import os
import pkgutil
import signal
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, nullcontext
from importlib.util import find_spec
from multiprocessing import resource_tracker
from typing import Any

import dask
from dask.utils import format_bytes, parse_bytes
from distributed import Client, LocalCluster, Security, Worker, comm

from rpdask.clustering.memory import PROCESS_BYTES
from rpdask.graphs import internals
from rpdask.graphs.internals import CPU_COUNT
from rpdask.jobs.placement import Placement

LOOPBACK = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
CONNECT_SECONDS = 5

_NANNY_ENVIRON = "distributed.nanny.pre-spawn-environ"
_NANNY_NAMES = ("PYTHONHASHSEED", "DASK_PARENT", "__DASK_PARENT_PID")
_LOCAL_CONFIG = {
    # Any fixed threshold makes glibc map and unmap every block, which slows reads several times.
    f"{_NANNY_ENVIRON}.MALLOC_TRIM_THRESHOLD_": None,
    # The sampling profiler takes the GIL a hundred times a second.
    "distributed.worker.profile.enabled": False,
    # Each scheduler and worker would time its own event loop fifty times a second.
    "distributed.admin.tick.interval": "200ms",
    # Dask gives up a killed worker that is not back in 15 s, and the run would then wait for ever.
    "distributed.deploy.lost-worker-timeout": "1000 w",
}


class _PlainWorker(Worker):
    """Given an address for a worker's pages, LocalCluster would also import Bokeh, slowly."""

    def __init__(self, *args: Any, **options: Any) -> None:
        options["dashboard"] = False
        super().__init__(*args, **options)


@contextmanager
def connect(placement: Placement | None = None) -> Iterator[Client]:
    """The active client for the length of the block. A cluster started here is closed here."""
    placement = placement or Placement()
    with ExitStack() as stack:
        if placement.scheduler:
            try:
                yield stack.enter_context(_reach(placement))
            except (comm.CommClosedError, CancelledError) as error:  # Neither names the scheduler.
                raise ConnectionError(f"lost scheduler {placement.scheduler}: {error}") from error
            return
        # Nannies set their workers' variables in this process, where later children would get them.
        for name in {*dask.config.get(_NANNY_ENVIRON), *_NANNY_NAMES} - set(os.environ):
            stack.callback(os.environ.pop, name, None)
        start = _start_managed if placement.manager else _start_local
        client = stack.enter_context(Client(start(placement, stack)))
        if not placement.manager:
            internals.send_at_once(client)
        yield client


def threads_per_worker(placement: Placement) -> int:
    """Of a local cluster."""
    return placement.threads or max(1, CPU_COUNT // (placement.workers or 1))


def _reach(placement: Placement) -> Client:
    files = {
        "tls_ca_file": placement.tls_ca_file,
        "tls_client_cert": placement.tls_cert,
        "tls_client_key": placement.tls_key,
    }
    security = Security(**files) if placement.tls_cert else Security()
    try:
        asyncio.run(_greet(str(placement.scheduler), security))
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        cause = str(error.__cause__ or error) or f"no answer in {CONNECT_SECONDS} s"
        raise ConnectionError(f"cannot reach scheduler {placement.scheduler}: {cause}") from error
    return Client(placement.scheduler, security=security, timeout=CONNECT_SECONDS)


async def _greet(address: str, security: Security) -> None:
    """A Client would wait for ever on a port that accepts a connection and stays silent."""
    async with asyncio.timeout(CONNECT_SECONDS):
        link = await comm.connect(address, **security.get_connection_args("client"))
    await link.close()


def _start_managed(placement: Placement, stack: ExitStack) -> Any:
    try:
        manager = pkgutil.resolve_name(str(placement.manager))
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"manager {placement.manager} cannot be imported: {error}") from error
    defaults = LOOPBACK if manager is LocalCluster else {}
    cluster = stack.enter_context(manager(**defaults | (placement.manager_options or {})))
    # Most managers ask for no worker until they are told to.
    if placement.workers or not getattr(cluster, "plan", True):
        cluster.scale(placement.workers or 1)
    return cluster


def _start_local(placement: Placement, stack: ExitStack) -> LocalCluster:
    stack.enter_context(dask.config.set(_LOCAL_CONFIG))
    has_bokeh = find_spec("bokeh") is not None
    options: dict[str, Any] = {
        **_worker_shape(placement),
        # Worker processes log no more than this process does.
        "silence_logs": max(logging.WARNING, logging.root.manager.disable + 1),
        # Without Bokeh, Dask's dashboard is a page that says how to install it.
        "scheduler_kwargs": {"dashboard": not has_bokeh},
    }
    if placement.dashboard:
        host, _, port = placement.dashboard.rpartition(":")
        options["dashboard_address"] = f"{host or LOOPBACK['host']}:{port}"
    with _interrupts_held() if options["processes"] else nullcontext():
        cluster = stack.enter_context(LocalCluster(**options))
    if not options["processes"]:
        # After Ctrl-C, Dask would wait half a minute for a task whose result nobody wants.
        stack.callback(cluster.sync, cluster.workers[0].close, executor_wait=False)
    if has_bokeh:
        internals.load_pages_on_first_visit(cluster.scheduler)
    return cluster


def _worker_shape(placement: Placement) -> dict[str, Any]:
    if not (placement.workers or placement.threads or placement.memory_limit):
        # The kernels release the GIL, so threads match processes and skip their imports.
        return {"processes": False, **_without_sockets()}
    threads = threads_per_worker(placement)
    workers = placement.workers or max(1, CPU_COUNT // threads)
    shape = {"processes": True, "n_workers": workers, "threads_per_worker": threads}
    if placement.memory_limit:
        shape["memory_limit"] = _memory_bytes(placement.memory_limit)
    return {**LOOPBACK, **shape, "preload": ["rpdask.jobs.heap"]}


def _without_sockets() -> dict[str, Any]:
    """The options under which a cluster in this process talks through queues."""
    internals.name_queues_after(LOOPBACK["host"])
    pages = LOOPBACK["dashboard_address"]
    return {
        "protocol": "inproc",
        "worker_class": _PlainWorker,
        "dashboard_address": pages,
        "worker_dashboard_address": pages,
    }


def _memory_bytes(text: str) -> int:
    try:
        limit = parse_bytes(text)
    except ValueError as error:
        raise ValueError(f"memory_limit must be a size such as 2GB, not {text!r}") from error
    if limit < PROCESS_BYTES:  # Such a worker would be killed and started again without end.
        raise ValueError(f"memory_limit must be at least {format_bytes(PROCESS_BYTES)}, not {text}")
    return limit


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """Workers started here inherit the mask, so a terminal's Ctrl-C reaches only this process."""
    if os.name != "posix":
        yield
        return
    resource_tracker.ensure_running()  # Starting it later would lift the mask.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
