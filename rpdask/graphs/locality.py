"""Keeping work with the rows that a worker already holds, while every worker gets its share."""

from collections import Counter, defaultdict
from math import ceil
from typing import Any

from distributed import Scheduler, SchedulerPlugin

from rpdask.graphs.internals import allow_stealing, is_ours, is_own_block

# A worker keeps up to this many times its share of the blocks: a little waiting beats moving rows.
_MOST_SHARE = 1.25


class RowsStayPut(SchedulerPlugin):
    """Left to itself, the scheduler sends a kept block to whichever worker is idle.

    The tie is loose, so a task still runs elsewhere when its worker is lost.
    """

    name = "rpdask-rows-stay-put"
    idempotent = True

    def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        self.scheduler = scheduler

    def update_graph(self, scheduler: Scheduler, *, tasks: Any, **_: Any) -> None:
        readers = defaultdict(list)
        for task in filter(None, map(scheduler.tasks.get, filter(is_ours, tasks))):
            own = (block for block in task.dependencies if is_own_block(block.key, task.key))
            held = [block for block in own if block.who_has]
            if held and not task.worker_restrictions:
                readers[max(held, key=lambda block: block.nbytes)].append(task)
        for block, worker in _homes(list(readers), scheduler).items():
            for task in readers[block]:
                task.worker_restrictions, task.loose_restrictions = {worker.address}, True

    def transition(self, key: Any, start: str, finish: str, *args: Any, **_: Any) -> None:
        is_starting = finish == "processing" and is_ours(key)
        if is_starting and (task := self.scheduler.tasks[key]).worker_restrictions:
            allow_stealing(self.scheduler, task, False)

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        """The pass that is under way was shared out without this worker, so its ties are cut."""
        for other in scheduler.workers.values():
            for task in other.processing:
                if is_ours(task.key) and task.loose_restrictions:
                    task.worker_restrictions = None
                    allow_stealing(scheduler, task, True)


def _homes(blocks: list[Any], scheduler: Scheduler) -> dict[Any, Any]:
    """A worker for each block: one that holds it, unless those have well over their share."""
    share = _MOST_SHARE * len(blocks) / max(1, scheduler.total_nthreads)
    homes, loads = {}, Counter[Any]()

    def load(worker: Any) -> float:
        return loads[worker] / worker.nthreads

    # Those with one holder come first, since they have no choice.
    for block in sorted(blocks, key=lambda block: len(block.who_has)):
        home = min(block.who_has, key=load)
        if loads[home] >= ceil(share * home.nthreads):
            home = min(scheduler.running or [home], key=load)
        homes[block] = home
        loads[home] += 1
    return homes
