"""How a whole job, from Zarr on disk to every row's label, uses more cores.

speedup  all cores against one, as threads of one process and as worker processes
limits   what caps a larger machine, measured on one thread: the GIL and the longest chain of tasks
predict  a fit with labels against `predict` from the same store

`limits` needs py-spy, and the right to trace this process.
"""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask
from dask.callbacks import Callback
from dask.system import CPU_COUNT

from benchmarks.harness import arguments, hardware, print_table, timed
from benchmarks.workloads import QUICK, WORKLOADS, Workload
from rpdask import RPHash
from rpdask.jobs.placement import Placement
from rpdask.jobs.startup import connect

SAMPLES_A_SECOND = 200


def job(workload: Workload) -> RPHash:
    return RPHash(workload.k, random_state=0).fit(workload.path())


def best(workload: Workload, repeats: int) -> float:
    """After a short job that loads the kernels."""
    RPHash(min(workload.k, 1000), max_iter=8).fit(WORKLOADS["minilm"].path())
    return min(timed(lambda: job(workload))[0] for _ in range(repeats))


def speedup(workload: Workload, repeats: int) -> list[Any]:
    threads, workers = [], []
    for count in (1, CPU_COUNT):
        with dask.config.set(num_workers=count):
            threads.append(best(workload, repeats))
        with connect(Placement(workers=count, threads=1)):
            workers.append(best(workload, repeats))
    return [*threads, threads[0] / threads[1], *workers, workers[0] / workers[1]]


class Chain(Callback):
    """The seconds of all tasks, and of the longest chain through each graph, added up."""

    work = longest = 0.0

    def _start(self, graph: Any) -> None:
        self._ends: dict[Any, float] = {}

    def _pretask(self, key: Any, graph: Any, state: Any) -> None:
        self._began = time.perf_counter()

    def _posttask(self, key: Any, result: Any, graph: Any, state: Any, worker: Any) -> None:
        seconds = time.perf_counter() - self._began
        before = (self._ends.get(each, 0) for each in state["dependencies"][key])
        self._ends[key] = seconds + max(before, default=0)
        self.work += seconds

    def _finish(self, graph: Any, state: Any, errored: bool) -> None:
        self.longest += max(self._ends.values(), default=0)


@contextmanager
def gil_seconds() -> Iterator[list[float]]:
    held: list[float] = []
    with tempfile.TemporaryDirectory() as folder:
        samples = Path(folder, "samples")
        command = f"py-spy record --gil --nonblocking -f raw -r {SAMPLES_A_SECOND} -p {os.getpid()}"
        with subprocess.Popen([*command.split(), "-o", samples], stdout=subprocess.PIPE) as spy:
            spy.stdout.readline()
            yield held
            spy.send_signal(signal.SIGINT)
            spy.communicate()
        counts = (int(line.rpartition(" ")[2]) for line in samples.read_text().splitlines())
        held.append(sum(counts) / SAMPLES_A_SECOND)


def limits(workload: Workload, repeats: int) -> list[Any]:
    with dask.config.set(num_workers=1):
        best(workload, 1) if repeats > 1 else best(QUICK, 1)
        with gil_seconds() as held, Chain() as chain:
            seconds = timed(lambda: job(workload))[0]
    # What the caller does between graphs is serial too.
    longest = chain.longest + seconds - chain.work
    return [seconds, f"{held[0] / seconds:.1%}", longest, seconds / longest]


def predict(workload: Workload, repeats: int) -> list[Any]:
    model, fit = job(workload), best(workload, repeats)
    label = min(timed(model.predict(workload.path()).compute)[0] for _ in range(repeats))
    return [fit, label, fit / label]


PARTS = {
    speedup: ["1 thread", f"{CPU_COUNT}", "Speed-up", "1 worker", f"{CPU_COUNT}", "Speed-up"],
    limits: ["Seconds", "GIL held", "Longest chain, seconds", "Work over that chain"],
    predict: ["Fit and labels", "`predict`", "Ratio"],
}


def main() -> None:
    parser, names = arguments(__doc__), [part.__name__ for part in PARTS]
    parser.add_argument("--parts", nargs="+", choices=names, default=names)
    parser.add_argument("--workloads", nargs="+", default=["xlmr", "many", "crops"])
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    workloads = [QUICK] if options.quick else [WORKLOADS[name] for name in options.workloads]
    print(hardware(), end="\n\n")
    for part, header in PARTS.items():
        if part.__name__ in options.parts:
            lines = ([f"`{each.name}`", *part(each, options.repeats)] for each in workloads)
            print_table(["Workload", *header], lines)


if __name__ == "__main__":
    main()
