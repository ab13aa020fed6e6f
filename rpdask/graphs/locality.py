"""Keeping work with the rows that a worker already holds, while every worker gets its share."""

from collections import Counter, defaultdict
from math import ceil
from typing import Any

from distributed import Scheduler, SchedulerPlugin

from rpdask.graphs.internals import Held, Ties, is_ours, is_own_block

# A worker keeps up to this many times its share of the blocks: a little waiting beats moving rows.
_MOST_SHARE = 1.25


class RowsStayPut(SchedulerPlugin):
    """Left to itself, the scheduler sends a kept block to whichever worker is idle.

    The tie is loose, so a task still runs elsewhere when its worker is lost.
    """

    name = "rpdask-rows-stay-put"
    idempotent = True

    def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        self.ties = Ties(scheduler)

    def update_graph(self, scheduler: Scheduler, *, tasks: Any, **_: Any) -> None:
        readers = defaultdict(list)
        for key in filter(is_ours, tasks):
            if own := [each for each in self.ties.held_inputs(key) if is_own_block(each.key, key)]:
                readers[max(own, key=lambda block: block.nbytes)].append(key)
        for block, worker in self._homes(list(readers)).items():
            for key in readers[block]:
                self.ties.tie(key, worker)

    def transition(self, key: Any, start: str, finish: str, *args: Any, **_: Any) -> None:
        if finish == "processing" and is_ours(key):
            self.ties.hold_fast(key)

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        """The pass that is under way was shared out without this worker."""
        self.ties.cut()

    def _homes(self, blocks: list[Held]) -> dict[Held, str]:
        """A worker for each block: one that holds it, unless those have well over their share."""
        threads, running = self.ties.threads(running=False), self.ties.threads(running=True)
        share = _MOST_SHARE * len(blocks) / max(1, sum(threads.values()))
        homes, loads = {}, Counter[str]()

        def load(worker: str) -> float:
            return loads[worker] / threads[worker]

        # Those with one holder come first, since they have no choice.
        for block in sorted(blocks, key=lambda block: len(block.holders)):
            home = min(block.holders, key=load)
            if loads[home] >= ceil(share * threads[home]):
                home = min(running or [home], key=load)
            homes[block] = home
            loads[home] += 1
        return homes
