"""One tool on one workload, measured in a process of its own. Reads and memory need Linux."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import psutil
import zarr
from threadpoolctl import threadpool_info

from benchmarks.harness import hardware, peer_environment, timed
from benchmarks.tools import Job, Outcome, tool_named
from benchmarks.workloads import QUICK, WORKLOADS, Workload

_ROOT = Path(__file__).parents[1]
# QGKMeans needs more than 32 centres.
_WARM_UP_ROWS, _WARM_UP_K = 2000, 40
# Runs shorter than this are mostly noise, so the best of a few counts.
_STEADY_SECONDS = 2
_ATTEMPTS = 3


@dataclass(frozen=True)
class Trial:
    workload: str
    tool: str
    k: int
    metric: str = "euclidean"
    seeds: int = 1
    # A .npz file for the centres and labels, where the caller scores them itself.
    keep: str | None = None

    def run(self, limit: float) -> dict[str, Any]:
        """The trial's fields with "runs", one for each seed, or with "failure"."""
        self._workload.path()
        command = [sys.executable, "-m", "benchmarks.trial", json.dumps(asdict(self))]
        environment = os.environ | peer_environment()
        result = asdict(self) | {"hardware": hardware()}
        try:
            done = subprocess.run(
                command, cwd=_ROOT, env=environment, timeout=limit, capture_output=True, text=True
            )
        except subprocess.TimeoutExpired:
            return result | {"failure": f"stopped after {limit:g} s"}
        if done.returncode:
            print(done.stderr, file=sys.stderr)
            cause = re.findall(r"^[\w.]*(?:Error|Exception)\b", done.stderr, re.MULTILINE)
            return result | {"failure": f"failed: {cause[-1] if cause else done.returncode}"}
        # A peer's own warnings may come out before or after.
        return result | json.loads(re.findall(r'^\{"cluster".*', done.stdout, re.MULTILINE)[-1])

    @property
    def _workload(self) -> Workload:
        return QUICK if self.workload == QUICK.name else WORKLOADS[self.workload]

    def measure(self) -> dict[str, Any]:
        tool, job = tool_named(self.tool), Job(self._workload.path(), self.k, self.metric)
        with ExitStack() as stack:
            cluster = None
            if self.tool.startswith(("rpdask", "dask-ml")):
                cluster, _ = timed(lambda: _start_cluster(stack))
            warm_up, _ = timed(lambda: _warm_up(tool, job))
            runs = [_best_run(tool, replace(job, seed=seed)) for seed in range(self.seeds)]
        facts = {
            "cluster": cluster,
            "warm_up": warm_up,
            "peak_bytes": peak_bytes(),
            "blas": _blas(),
        }
        return facts | {"runs": [run | self._score(job, outcome) for run, outcome in runs]}

    def _score(self, job: Job, outcome: Outcome) -> dict[str, Any]:
        from benchmarks.quality import mean_squared_error, missed

        if self.keep:
            np.savez(self.keep, centers=outcome.centers, labels=outcome.labels)
        if self.keep or outcome.centers is None:
            return {}
        centers, truth = job.prepare(outcome.centers), self._workload.true_centers
        score = {"mse": mean_squared_error(job.rows(), centers, outcome.labels)}
        return score if truth is None else score | {"missed": missed(job.prepare(truth), centers)}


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
    print(json.dumps(Trial(**json.loads(sys.argv[1])).measure()))
