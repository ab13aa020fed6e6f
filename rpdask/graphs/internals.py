"""All that uses undocumented parts of Dask and distributed, each with the reason why it must.

A part that has been renamed raises an error here, and is never passed over.
"""

import sys
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeVar

import dask.array as da
from dask._task_spec import convert_legacy_graph
from dask.core import flatten, toposort
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, Task
from dask.typing import Key

from rpdask.graphs.executor import active_client

if TYPE_CHECKING:
    from distributed import Client, Scheduler, Worker

Graph = dict[Key, Any]
AnyTask = TypeVar("AnyTask", bound=Task)
# Each thread keeps this many tasks at least, so that all finish at about the same time.
_TASKS_PER_THREAD = 32
# Two levels of a tree over blocks that are read in two steps. More would slow the progress bar,
# and make a retry dear.
_MOST_FOLDED = 160


def flat_graph(collections: Sequence[Any], fuse: bool = True) -> Graph:
    """Optimise the collections together, so that they share their reads whatever their types."""
    keys = list(flatten([collection.__dask_keys__() for collection in collections]))
    merged = HighLevelGraph.merge(*(collection.__dask_graph__() for collection in collections))
    if not fuse:
        return convert_legacy_graph(dict(merged.cull(keys)))
    graph = convert_legacy_graph(dict(da.optimize(merged, keys)))
    # Dask names a fused chain after all its members, and points to it from the old key. Undoing
    # that keeps names readable and saves a scheduler round trip for every block.
    for key, task in list(graph.items()):
        target = graph.get(task.target) if isinstance(task, Alias) else None
        if isinstance(target, Task) and target.has_subgraph() and target.args[1] == key:
            graph[key] = graph.pop(task.target).substitute({}, key=key)
    _fuse_sources(graph, keys)
    return graph


def _fuse_sources(graph: Graph, wanted: list[Key]) -> None:
    """Dask leaves a block apart from its only reader if that also takes a constant.

    The scheduler could then send the rows to another worker.
    """
    readers = Counter(chain(wanted, *(task.dependencies for task in graph.values())))
    for key in [key for key in graph if is_ours(key)]:
        for block in graph[key].dependencies:
            is_source = is_own_block(block, key) and not is_ours(block)
            if is_source and readers[block] == 1 and isinstance(graph.get(block), Task):
                graph[key] = Task.fuse(graph.pop(block), graph[key], key=key)


def folded(graph: Graph, wanted: list[Key], threads: int) -> Graph:
    """Many small tasks as few, so that the scheduler's work does not grow with the blocks.

    A task takes in all that it alone needs, if that needs only constants in turn. It makes the same
    calls in the same order, so folding can follow the cluster's size without changing a result.
    """
    limit = min(len(graph) // (_TASKS_PER_THREAD * threads), _MOST_FOLDED)
    if limit < 2:
        return graph
    needs = {key: getattr(task, "dependencies", ()) for key, task in graph.items()}
    readers = Counter(chain(wanted, *needs.values()))
    # For each task that draws on no shared block, itself and all that leads to it.
    trees: dict[Key, list[Key]] = {}
    # Blocks that are kept on the workers are not in the graph.
    for key in toposort(graph, {key: [k for k in needs[key] if k in graph] for key in graph}):
        if type(graph[key]) is not Task:
            continue
        blocks = [block for block in needs[key] if isinstance(block, tuple)]
        is_own = all(block in trees and readers[block] == 1 for block in blocks)
        if is_own and sum(len(trees[block]) for block in blocks) < limit:
            trees[key] = [*chain.from_iterable(map(trees.pop, blocks)), key]
    for key, members in trees.items():
        if len(members) > 1:
            graph[key] = Task.fuse(*map(graph.pop, members), key=key)
    return graph


def is_ours(key: Any) -> bool:
    return isinstance(key, tuple) and str(key[0]).startswith("rpdask-")


def is_own_block(block: Any, key: Any) -> bool:
    """A block in the position of the task `key`, unlike a constant that all tasks share."""
    return isinstance(block, tuple) and block[1:2] == key[1:2]


def recast(task: Task, kind: type[AnyTask]) -> AnyTask:
    """The same task as a subclass: Dask has no hook that runs around a task on its thread."""
    return kind(task.key, task.func, *task.args, _data_producer=task.data_producer, **task.kwargs)


def wait_for_all(client: "Client", futures: list[Any]) -> None:
    """Unlike `distributed.wait`, this raises the first error without awaiting the other tasks."""
    from distributed.utils import All

    async def finished(future: Any) -> None:
        await future._state.wait()
        if future.status != "finished":
            await future

    client.sync(All, list(map(finished, futures)), quiet_exceptions=Exception)


def is_client_busy_here() -> bool:
    """Dask pickles on its event loop, and under a lock that the loop needs. To wait for a
    computation there would be to wait for ever."""
    try:
        client: Any = active_client()
    except RuntimeError:  # On the loop, Dask refuses to name a scheduler.
        return True
    return bool(client and (client.asynchronous or client._refcount_lock._is_owned()))


def running_keys(dask_worker: "Worker") -> list[Key]:
    """The scheduler forgets a released task at once, although its thread runs on."""
    return [task.key for task in dask_worker.state.executing]


def allow_stealing(scheduler: "Scheduler", task: Any, allowed: bool) -> None:
    """Dask steals a task despite a loose restriction, and a strict one dies with its worker."""
    if "stealing" in scheduler.extensions:  # Its settings can leave it out.
        stealing = scheduler.extensions["stealing"]
        stealing.remove_key_from_stealable(task)
        if allowed:
            stealing.put_key_in_stealable(task)


def send_at_once(client: "Client") -> None:
    """Each pass's graph would wait up to 10 ms for more messages to travel with."""
    stream: Any = client.scheduler_comm
    stream.interval = min(stream.interval, 0.001)


def name_queues_after(host: str) -> None:
    """A cluster in this process would look for the route to the internet, to name its queues."""
    from distributed.comm.inproc import global_manager

    global_manager._ip = global_manager._ip or host


def load_pages_on_first_visit(scheduler: "Scheduler") -> None:
    """Importing Bokeh is a quarter of a small run. For a scheduler started without its pages."""
    site = scheduler.http_application
    find_handler = site.find_handler

    def load_and_find(request: Any, **options: Any) -> Any:
        if request.path != "/metrics":
            del site.find_handler
            # As in Dask, a Bokeh that is too old leaves the other pages working.
            with suppress(ImportError):
                from distributed.dashboard.scheduler import connect

                connect(site, scheduler.http_server, scheduler)
        return find_handler(request, **options)

    site.find_handler = load_and_find


def add_dashboard_routes(scheduler: "Scheduler", handlers: dict[str, Any], **options: Any) -> None:
    """A running scheduler has no public way to serve a page, and does not keep its URL prefix."""
    routes = [(f".*/{path}", handler, options) for path, handler in handlers.items()]
    scheduler.http_application.add_handlers(".*", routes)


def dashboard_menu(scheduler: "Scheduler", page: str) -> dict[str, Any]:
    """What Dask's base template needs, with `page` added. Only Bokeh's pages bring a menu."""
    menu: dict[str, Any] = {"pages": [], "plots": []}
    if bokeh_pages := sys.modules.get("distributed.dashboard.scheduler"):
        menu = bokeh_pages.template_variables(scheduler)
    if page not in menu["pages"]:
        menu["pages"].append(page)
    return menu


def last_heartbeats(client: "Client", timeout: float) -> dict[str, float] | None:
    """Of a few workers, or None with no answer: `scheduler_info` would wait for one for ever."""
    if not (scheduler := client.scheduler):  # The client has closed.
        return None
    try:
        info = client.sync(scheduler.identity, n_workers=5, callback_timeout=timeout)
    except (OSError, RuntimeError, CancelledError):
        return None
    return {address: worker["last_seen"] for address, worker in info["workers"].items()}
