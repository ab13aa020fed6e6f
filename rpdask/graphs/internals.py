"""All that uses undocumented parts of Dask and distributed, each with the reason why it must.

A part that has been renamed raises an error here, and is never passed over. Of those that are
only passed on, the two `Dep`s tell a task where its block lies, where `block_info` would put the
place of every block into each graph. The rest run a graph of our own wherever Dask would have.
"""

import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import dask
import dask.array as da
from dask._task_spec import convert_legacy_graph
from dask.array.core import slices_from_chunks as slices_from_chunks
from dask.base import get_scheduler as get_scheduler
from dask.callbacks import Callback
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.layers import ArrayBlockwiseDep as ArrayBlockwiseDep
from dask.layers import ArraySliceDep as ArraySliceDep
from dask.system import CPU_COUNT as CPU_COUNT
from dask.task_spec import Alias, Task
from dask.typing import Key

if TYPE_CHECKING:
    from distributed import Client, Scheduler

Graph = dict[Key, Any]

# The parts of a fused task that are surely within Python's limit on recursion.
_DEEPEST = 200


def unpack_collections(*nested: Any) -> tuple[Sequence[Any], Callable[[Any], Any]]:
    """The collections, and what puts results in their places. Dask's own runs a graph for that."""
    if all(isinstance(each, da.Array) for each in nested):
        return nested, tuple
    return dask.base.unpack_collections(*nested)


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


def inputs_of(node: Any) -> Collection[Key]:
    """Dask's own function for this walks every argument again."""
    return node.dependencies if isinstance(node, Task | Alias) else ()


def fused(key: Key, *tasks: Task) -> Any:
    """One task that runs them all. Dask's optimiser joins only chains, and never a tree."""
    return Task.fuse(*tasks, key=key)


def layers_of(keys: Iterable[Key]) -> set[str]:
    return {str(key[0] if isinstance(key, tuple) else key) for key in keys}


def is_ours(key: Any) -> bool:
    return isinstance(key, tuple) and str(key[0]).startswith("rpdask-")


def is_own_block(block: Any, key: Any) -> bool:
    """A block in the position of the task `key`, unlike a constant that all tasks share."""
    return isinstance(block, tuple) and block[1:2] == key[1:2]


def recast[AnyTask: Task](task: Task, kind: type[AnyTask]) -> AnyTask:
    """The same task as a subclass: Dask has no hook that runs around a task on its thread."""
    is_short = task.has_subgraph() and len(task.args[0]) <= _DEEPEST
    function = _run_fused if is_short else task.func
    return kind(task.key, function, *task.args, _data_producer=task.data_producer, **task.kwargs)


def _run_fused(tasks: Graph, last: Key, inputs: Sequence[Key], *values: Any) -> Any:
    """Dask ranks the parts of a fused task on every call, for a tenth of an uncompressed read."""
    readers = Counter(chain.from_iterable(task.dependencies for task in tasks.values()))
    return _result(last, tasks, dict(zip(inputs, values, strict=True)), readers)


def run_in_turn(graph: Graph, keys: list[Any]) -> Any:
    """As `dask.get`, whose ranking of the tasks takes longer than a small input's work."""
    if len(graph) > _DEEPEST or Callback.active:
        return dask.get(graph, keys)
    readers = Counter(chain(flatten(keys), *(task.dependencies for task in graph.values())))
    return _results(keys, graph, {}, readers)


def _results(keys: Any, *state: Any) -> Any:
    if isinstance(keys, list):
        return [_results(each, *state) for each in keys]
    return _result(keys, *state)


def _result(key: Key, tasks: Graph, done: Graph, readers: Counter[Key]) -> Any:
    """It is kept only for as long as it has readers."""
    if key not in done:
        needed = {each: _result(each, tasks, done, readers) for each in tasks[key].dependencies}
        done[key] = tasks[key](needed)
    readers[key] -= 1
    return done[key] if readers[key] > 0 else done.pop(key)


def wait_for_all(client: Client, futures: list[Any]) -> None:
    """Unlike `distributed.wait`, this raises the first error without awaiting the other tasks."""
    from distributed.utils import All

    async def finished(future: Any) -> None:
        await future._state.wait()
        if future.status != "finished":
            await future

    client.sync(All, list(map(finished, futures)), quiet_exceptions=Exception)


def default_client() -> Client | None:
    """Unlike `get_client`, this heeds a `scheduler` that the user has set over the client."""
    if "distributed" not in sys.modules:  # Asking Dask would import it.
        return None
    owner = getattr(get_scheduler(), "__self__", None)
    return owner if isinstance(owner, sys.modules["distributed"].Client) else None


def host_memory() -> int:
    """As Dask's workers reckon it, within the limits of a container."""
    from distributed.system import MEMORY_LIMIT

    return MEMORY_LIMIT


def is_client_busy_here() -> bool:
    """Dask pickles on its event loop, and under a lock that the loop needs. To wait for a
    computation there would be to wait for ever."""
    try:
        client: Any = default_client()
    except RuntimeError:  # On the loop, Dask refuses to name a scheduler.
        return True
    return bool(client and (client.asynchronous or client._refcount_lock._is_owned()))


# Dask evaluates the annotations of a function that it runs, and Worker is not imported here.
def running_keys(dask_worker: Any) -> list[Key]:
    """The scheduler forgets a released task at once, although its thread runs on."""
    return [task.key for task in dask_worker.state.executing]


class Held(NamedTuple):
    key: Key
    nbytes: int
    holders: tuple[str, ...]


class Ties:
    """Which worker a task should run on. A client can say so only before it knows where the blocks
    are, and only with an annotation on each task."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler

    def threads(self, running: bool) -> dict[str, int]:
        """Of each worker, or of each that has not paused."""
        workers = self._scheduler.running if running else self._scheduler.workers.values()
        return {worker.address: worker.nthreads for worker in workers}

    def held_inputs(self, key: Key) -> list[Held]:
        """Those that are in workers' memory, unless the task is already tied."""
        task = self._scheduler.tasks.get(key)
        return [
            Held(block.key, block.nbytes, tuple(worker.address for worker in block.who_has))
            for block in (task.dependencies if task and not task.worker_restrictions else ())
            if block.who_has
        ]

    def tie(self, key: Key, worker: str) -> None:
        task = self._scheduler.tasks[key]
        task.worker_restrictions, task.loose_restrictions = {worker}, True

    def hold_fast(self, key: Key) -> None:
        if (task := self._scheduler.tasks[key]).worker_restrictions:
            _allow_stealing(self._scheduler, task, False)

    def cut(self) -> None:
        """Free those of our tasks that have been given out."""
        for worker in self._scheduler.workers.values():
            for task in worker.processing:
                if is_ours(task.key) and task.loose_restrictions:
                    task.worker_restrictions = None
                    _allow_stealing(self._scheduler, task, True)


def _allow_stealing(scheduler: Scheduler, task: Any, allowed: bool) -> None:
    """Dask steals a task despite a loose restriction, and a strict one dies with its worker."""
    if "stealing" in scheduler.extensions:  # Its settings can leave it out.
        stealing = scheduler.extensions["stealing"]
        stealing.remove_key_from_stealable(task)
        if allowed:
            stealing.put_key_in_stealable(task)


def send_at_once(client: Client) -> None:
    """Each pass's graph would wait up to 10 ms for more messages to travel with."""
    stream: Any = client.scheduler_comm
    stream.interval = min(stream.interval, 0.001)


def name_queues_after(host: str) -> None:
    """A cluster in this process would look for the route to the internet, to name its queues."""
    from distributed.comm.inproc import global_manager

    global_manager._ip = global_manager._ip or host


def load_pages_on_first_visit(scheduler: Scheduler) -> None:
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


def add_dashboard_routes(scheduler: Scheduler, handlers: dict[str, Any], **options: Any) -> None:
    """A running scheduler has no public way to serve a page, and does not keep its URL prefix."""
    routes = [(f".*/{path}", handler, options) for path, handler in handlers.items()]
    scheduler.http_application.add_handlers(".*", routes)


def dashboard_templates() -> Path:
    """Our page extends Dask's base.html, so that it stands among Dask's own."""
    return Path(find_spec("distributed").origin).parent / "http" / "templates"  # type: ignore


def dashboard_menu(scheduler: Scheduler, page: str) -> dict[str, Any]:
    """What Dask's base template needs, with `page` added. Only Bokeh's pages bring a menu."""
    menu: dict[str, Any] = {"pages": [], "plots": []}
    if bokeh_pages := sys.modules.get("distributed.dashboard.scheduler"):
        menu = bokeh_pages.template_variables(scheduler)
    if page not in menu["pages"]:
        menu["pages"].append(page)
    return menu


def last_heartbeats(client: Client, timeout: float) -> dict[str, float] | None:
    """Of a few workers, or None with no answer: `scheduler_info` would wait for one for ever."""
    if not (scheduler := client.scheduler):  # The client has closed.
        return None
    try:
        info = client.sync(scheduler.identity, n_workers=5, callback_timeout=timeout)
    except OSError, RuntimeError, CancelledError:
        return None
    return {address: worker["last_seen"] for address, worker in info["workers"].items()}
