"""Keeping work with the rows that a worker already holds."""

from typing import Any

from distributed import Scheduler, SchedulerPlugin

from rpdask.graphs.internals import allow_stealing, is_ours, is_own_block


class RowsStayPut(SchedulerPlugin):
    """Left to itself, the scheduler sends a kept block to whichever worker is idle.

    The tie is loose, so a task still runs elsewhere when its worker is lost.
    """

    name = "rpdask-rows-stay-put"
    idempotent = True

    def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        self.scheduler = scheduler

    def update_graph(self, scheduler: Scheduler, *, tasks: Any, **_: Any) -> None:
        for task in filter(None, map(scheduler.tasks.get, filter(is_ours, tasks))):
            own = (block for block in task.dependencies if is_own_block(block.key, task.key))
            held = [block for block in own if block.who_has]
            if held and not task.worker_restrictions:
                holders = max(held, key=lambda block: block.nbytes).who_has or ()
                task.worker_restrictions = {worker.address for worker in holders}
                task.loose_restrictions = True

    def transition(self, key: Any, start: str, finish: str, *args: Any, **_: Any) -> None:
        is_starting = finish == "processing" and is_ours(key)
        if is_starting and (task := self.scheduler.tasks[key]).worker_restrictions:
            allow_stealing(self.scheduler, task, False)
