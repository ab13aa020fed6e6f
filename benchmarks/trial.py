"""One tool on one workload, measured in a process of its own and scored in this one.

SuperKMeans has no build for Python 3.14. RPDASK_BENCH_SUPERKMEANS names the Python of an
environment that holds it, with zarr, psutil and threadpoolctl.
"""

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.harness import hardware, peer_environment
from benchmarks.tools import Job
from benchmarks.workloads import QUICK, WORKLOADS, Workload

_ROOT = Path(__file__).parents[1]


@dataclass(frozen=True)
class Trial:
    workload: str
    tool: str
    k: int
    metric: str = "euclidean"
    seeds: int = 1

    def run(self, limit: float, score: Callable[..., dict] | None = None) -> dict[str, Any]:
        """The trial's fields with "runs", one for each seed, or with "failure".

        Each run also holds what `score(centers, labels)` gives: by default, the error.
        """
        result = asdict(self) | {"hardware": hardware()}
        with TemporaryDirectory() as folder:
            if failure := self._measure(folder, limit):
                return result | {"failure": failure}
            result |= json.loads(Path(folder, "facts.json").read_text())
            for seed, run in enumerate(result["runs"]):
                if (found := Path(folder, f"{seed}.npz")).exists():
                    run |= (score or self._score)(**np.load(found))
        return result

    @property
    def _workload(self) -> Workload:
        return QUICK if self.workload == QUICK.name else WORKLOADS[self.workload]

    def _measure(self, folder: str, limit: float) -> str | None:
        """What went wrong, if anything did."""
        python = sys.executable
        if self.tool.startswith("superkmeans"):
            python = os.environ.get("RPDASK_BENCH_SUPERKMEANS", python)
        given = self.tool, self._workload.path(), self.k, self.metric, self.seeds, folder
        command = [python, "-m", "benchmarks.measure", *map(str, given)]
        environment = os.environ | peer_environment()
        try:
            done = subprocess.run(
                command, cwd=_ROOT, env=environment, timeout=limit, capture_output=True, text=True
            )
        except subprocess.TimeoutExpired:
            return f"stopped after {limit:g} s"
        if not done.returncode:
            return None
        print(done.stderr, file=sys.stderr)
        cause = re.findall(r"^[\w.]*(?:Error|Exception)\b", done.stderr, re.MULTILINE)
        return f"failed: {cause[-1] if cause else done.returncode}"

    def _score(self, centers: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
        from benchmarks.quality import mean_squared_error, missed

        job = Job(self._workload.path(), self.k, self.metric)
        centers, truth = job.prepare(centers), self._workload.true_centers
        score = {"mse": mean_squared_error(job.rows(), centers, labels)}
        return score if truth is None else score | {"missed": missed(job.prepare(truth), centers)}
