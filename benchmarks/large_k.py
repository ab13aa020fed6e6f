"""Many clusters: time, error and worth as an index beside the peers, and k = 10^6. Linux only.

xlmr     k = 16,384
crops    k = 65,536
million  2 x 10^7 made rows of 64 columns at k = 10^6 on two 4 GB workers, against a tenth of both

Each part takes several minutes on two cores. A run that had to compile is repeated.
"""

import argparse
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.harness import arguments, hardware, peer_environment, print_table, timed
from benchmarks.measure import peak_bytes
from benchmarks.trial import Trial
from benchmarks.workloads import QUICK, WORKLOADS

_TOOLS = ["rpdask", "rpdask-inexact", "rpdask-8-inexact", "superkmeans", "superkmeans-rabitq"]
# The other peers compare every row with every centre in every round, which takes far longer.
_TOOLS += ["qg-kmeans"]
_KS = {"xlmr": 16_384, "crops": 65_536}


def beside_peers(name: str, options: argparse.Namespace) -> None:
    from benchmarks.ivf import Judge  # Loads faiss, which must find the peers' environment.

    workload, k = (QUICK, 50) if options.quick else (WORKLOADS[name], _KS[name])
    judge = Judge(workload.rows().astype(np.float32, copy=False))

    def score(**found: np.ndarray) -> dict[str, Any]:
        error, agreement = judge.error(**found)
        return {"error": error, "agreement": agreement, "scanned": judge.rows_scanned(**found)}

    def table() -> Iterator[list[Any]]:
        for tool in options.tools:
            result = Trial(workload.name, tool, k).run(options.limit, score)
            if "failure" in result:
                yield [tool, result["failure"], *[None] * 5]
                continue
            (run,) = result["runs"]
            yield [
                tool,
                run["seconds"],
                run["phases"].get("labels"),
                f"{run['error']:.6g}",
                f"{run['agreement']:.2%}",
                run["scanned"],
                round(result["peak_bytes"] / 2**20),
            ]

    print(f"### {workload.name}, k = {k:,}\n")
    header = ["Tool", "Seconds", "Of which labels", "MSE", "Exact labels", "Rows scanned"]
    print_table([*header, "Peak MiB"], table())


def million(options: argparse.Namespace) -> None:
    from rpdask import RPHash, progress
    from rpdask.jobs.made import made_rows
    from rpdask.jobs.mixture import Mixture
    from rpdask.jobs.placement import Placement
    from rpdask.jobs.startup import connect

    def measure(k: int) -> list[Any]:
        rows = made_rows(Mixture(20 * k, 64, min(options.blobs, k), sd=0.5))
        model = RPHash(k, exact_labels=not options.inexact, random_state=0)
        with progress("quiet") as run:
            seconds, _ = timed(lambda: model.fit(rows))
        row, peak = rows[:1].compute(), max(client.run(peak_bytes).values())
        one_row, tree = timed(lambda: model.predict(row))[0], timed(lambda: model.linkage_)[0]
        error = f"{model.inertia_ / len(rows):.5g}"
        return [k, seconds, run.seconds["labels"], error, peak // 2**20, one_row, tree]

    print(f"### 20 rows a centre, made in {options.blobs:,} blobs, on two workers of 4 GB\n")
    header = ["k", "Seconds", "Of which labels", "MSE", "A worker's peak MiB"]
    with connect(Placement(workers=2, threads=1, memory_limit="4GB")) as client:
        measure(5000)  # Loads the kernels.
        ks = [5000] if options.quick else [options.k // 10, options.k]
        print_table([*header, "Predict one row, s", "Tree of merges, s"], map(measure, ks))


if __name__ == "__main__":
    parser = arguments(__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", default=[*_KS, "million"], choices=[*_KS, "million"])
    add("--tools", nargs="+", default=_TOOLS, help="as on the scoreboard")
    add("--limit", type=float, default=900, help="seconds for each tool's process")
    add("-k", type=int, default=10**6, help="for million")
    add("--blobs", type=int, default=1000, help="the true clusters of million")
    add("--inexact", action="store_true", help="million with exact_labels=False")
    options = parser.parse_args()
    os.environ.update(peer_environment())
    print(f"Hardware: {hardware()}\n")
    for part in options.parts:
        million(options) if part == "million" else beside_peers(part, options)
