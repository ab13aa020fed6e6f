"""The process in which a trial runs. Reads and memory need Linux.

It imports rpdask only to run it, so that a peer may have another Python.
"""

import json
import re
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import psutil
import zarr
from threadpoolctl import threadpool_info

from benchmarks.harness import timed
from benchmarks.tools import Job, Outcome, tool_named

# QGKMeans needs more than 32 centres.
_WARM_UP_ROWS, _WARM_UP_K = 2000, 40
# Runs shorter than this are mostly noise, so the best of a few counts.
_STEADY_SECONDS = 2
_ATTEMPTS = 3


def measure(name: str, job: Job, seeds: int, folder: Path) -> None:
    """Leaves facts.json in `folder`, and for each seed the centres and labels."""
    tool, cluster = tool_named(name), None
    with ExitStack() as stack:
        if name.startswith(("rpdask", "dask-ml")):
            cluster, _ = timed(lambda: _start_cluster(stack))
        warm_up, _ = timed(lambda: _warm_up(tool, job))
        runs = [_best_run(tool, replace(job, seed=seed)) for seed in range(seeds)]
    facts = {"cluster": cluster, "warm_up": warm_up, "peak_bytes": peak_bytes(), "blas": _blas()}
    (folder / "facts.json").write_text(json.dumps(facts | {"runs": [run for run, _ in runs]}))
    for seed, (_, outcome) in enumerate(runs):
        if outcome.centers is not None:
            np.savez(folder / f"{seed}.npz", centers=outcome.centers, labels=outcome.labels)


def _start_cluster(stack: ExitStack) -> None:
    from rpdask.jobs.startup import connect

    stack.enter_context(connect())


def _warm_up(tool: Any, job: Job) -> None:
    """Pay for imports and compilation on a few rows, and bring the files into the page cache."""
    with TemporaryDirectory() as folder:
        path = Path(folder) / "rows.zarr"
        zarr.create_array(path, data=job.array[:_WARM_UP_ROWS], chunks=job.array.chunks)
        tool(replace(job, path=path, k=min(job.k, _WARM_UP_K)))
    for file in _files(job.path):
        file.read_bytes()


def _best_run(tool: Any, job: Job) -> tuple[dict[str, Any], Outcome]:
    stored = sum(file.stat().st_size for file in _files(job.path))
    runs = []
    for _ in range(_ATTEMPTS):
        before = _bytes_read()
        seconds, outcome = timed(lambda: tool(job))
        reads = (_bytes_read() - before) / stored
        runs.append({"seconds": seconds, "reads": reads, "phases": outcome.phases})
        if seconds > _STEADY_SECONDS and not outcome.compiled:
            break
    return min(runs, key=lambda run: run["seconds"]), outcome


def _files(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def _bytes_read() -> int:
    return psutil.Process().io_counters().read_chars


def peak_bytes() -> int:
    """getrusage would report the parent's peak where that was higher."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _blas() -> list[str]:
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    return sorted({pool.get("architecture") or pool["internal_api"] for pool in pools})


if __name__ == "__main__":
    name, path, k, metric, seeds, folder = sys.argv[1:]
    measure(name, Job(Path(path), int(k), metric), int(seeds), Path(folder))
