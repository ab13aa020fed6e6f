"""Running a graph on a distributed client."""

import pkgutil
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from uuid import uuid4
from weakref import WeakKeyDictionary

import dask
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from distributed import Client, Worker, get_worker, span

import rpdask
from rpdask.graphs.events import Event, Listener, emit
from rpdask.graphs.internals import Graph, layers_of, running_keys, wait_for_all
from rpdask.graphs.locality import RowsStayPut
from rpdask.graphs.progress import SECONDS_BETWEEN_EVENTS
from rpdask.graphs.tasks import guarded

# Constants travel in the graph on purpose: scattered data is lost with its worker.
_ANY_GRAPH_SIZE = {"distributed.admin.large-graph-warning-threshold": "1 PB"}
_SECONDS_TO_DRAIN, _SECONDS_BETWEEN_LOOKS = 10, 0.05
_SECONDS_TO_WARN = 15
_MOST_FAULTS_SHOWN = 5

_checked: WeakKeyDictionary[Client, set[str]] = WeakKeyDictionary()
_receivers: dict[str, Listener] = {}
_unsent: dict[tuple[str, str], list[Event]] = {}


def run_graph(
    client: Client, phase: str, graph: Graph, keys: list[Any], report: Listener | None, keep: bool
) -> list[Any]:
    """The results, nested as `keys` are; with `keep`, their finished futures."""
    check_installs(client)
    with _relayed(client, report) as relay:
        # Given a plain dict, the client would hash every task and constant in it.
        layer = HighLevelGraph.from_collections(phase, guarded(graph, relay))
        with span("rpdask", phase), dask.config.set(_ANY_GRAPH_SIZE):
            nested = client.get(layer, keys, sync=False)
        futures = list(flatten(nested))
        try:
            if not keep:
                return client.gather(nested)
            wait_for_all(client, futures)
            return nested
        except BaseException as error:
            # A traceback that is kept would keep the futures, and so the work, alive.
            for future in futures:
                future.release()
            if isinstance(error, Exception) and client.status == "running":
                _drain(client, graph)
            raise


def _drain(client: Client, graph: Graph) -> None:
    """Let running tasks end, or they would write into an output that is being cleared away."""
    layers = layers_of(graph)
    deadline = time.monotonic() + _SECONDS_TO_DRAIN
    with suppress(OSError):
        while time.monotonic() < deadline:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            running = flatten(list(client.run(running_keys, on_error="ignore").values()))
            if layers.isdisjoint(layers_of(running)):
                return


def check_installs(client: Client) -> None:
    """Refuse a scheduler or workers that lack this version of rpdask. Each is asked once.

    The first call also makes the client ready for our graphs.
    """
    # A function of the standard library, since ours would not unpickle where rpdask is missing.
    ask = (pkgutil.resolve_name, "rpdask:__version__")
    versions = {}
    if client not in _checked:
        try:
            versions["the scheduler"] = client.run_on_scheduler(*ask)
        except ImportError as error:
            versions["the scheduler"] = error
    workers = set(client.nthreads()) or _first_workers(client)
    if unchecked := sorted(workers - _checked.get(client, set())):
        answers = client.run(*ask, workers=unchecked, on_error="return")
        versions |= {f"worker {address}": answer for address, answer in answers.items()}
    _refuse_others(versions)
    if client not in _checked:
        client.register_plugin(RowsStayPut())
        client.subscribe_topic(_topic(client), _receive)
    _checked[client] = workers


def _first_workers(client: Client) -> set[str]:
    emit("waiting")
    while not (workers := set(client.nthreads())):
        # An adaptive cluster starts workers only for a task.
        task = client.submit(int, pure=False)
        try:
            task.result(_SECONDS_TO_WARN)
        except TimeoutError:
            message = f"no worker has joined {client.scheduler.address} in {_SECONDS_TO_WARN} s"
            warnings.warn(f"{message}; still waiting", stacklevel=2)
            task.result()
    return workers


def _refuse_others(versions: dict[str, Any]) -> None:
    faults = [
        f"{name} has " + (f"rpdask {version}" if isinstance(version, str) else "no rpdask")
        for name, version in versions.items()
        # An OSError is a worker that has just left.
        if version != rpdask.__version__ and not isinstance(version, OSError)
    ]
    if faults:
        shown, hidden = faults[:_MOST_FAULTS_SHOWN], faults[_MOST_FAULTS_SHOWN:]
        more = f" and {len(hidden)} more differ" if hidden else ""
        raise RuntimeError(f"{', '.join(shown)}{more}: install rpdask {rpdask.__version__} there")


def _topic(client: Client) -> str:
    return f"rpdask-tasks-{client.id}"


@contextmanager
def _relayed(client: Client, report: Listener | None) -> Iterator[Listener | None]:
    """A listener that workers can call, whose events reach `report` through the scheduler."""
    if report is None:
        yield None
        return
    token = uuid4().hex
    _receivers[token] = report
    try:
        yield partial(_send, _topic(client), token)
    finally:
        del _receivers[token]


def _send(topic: str, token: str, event: Event) -> None:
    """Tasks that end soon after a report share the next, since each costs a millisecond."""
    worker = get_worker()
    if event["kind"] == "task_done":
        worker.loop.add_callback(_report_done, worker, topic, token, [event])
    else:
        worker.log_event(topic, {"token": token, "events": [event]})


def _report_done(worker: Worker, topic: str, token: str, events: list[Event]) -> None:
    """Runs on the worker's event loop, and so needs no lock."""
    key = worker.address, token
    if key in _unsent:
        _unsent[key] += events
    elif events:
        worker.log_event(topic, {"token": token, "events": events})
        _unsent[key] = []
        worker.loop.call_later(
            SECONDS_BETWEEN_EVENTS, lambda: _report_done(worker, topic, token, _unsent.pop(key))
        )


def _receive(stamped: tuple[float, dict[str, Any]]) -> None:
    _, message = stamped
    if report := _receivers.get(message["token"]):
        for event in message["events"]:
            report(event)
