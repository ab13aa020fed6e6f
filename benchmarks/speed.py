"""Speed beyond the scoreboard: small input, prediction and growth in n.

Each part takes a minute or two on two cores.
"""

import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import product
from multiprocessing import get_context

import numpy as np

from benchmarks import tools
from benchmarks.harness import arguments, best_time, hardware, peer_environment, print_table
from benchmarks.workloads import WORKLOADS, blobs, made
from rpdask.jobs.mixture import Mixture


def in_own_process(function: Callable, *args):
    """A tool's idle threads keep spinning for a while, and would slow the next tool."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def fit_in_memory(tool: str, mixture: Mixture) -> list:
    from sklearn.cluster import KMeans

    from benchmarks.quality import mean_squared_error
    from rpdask import RPHash

    rows, seconds, errors = blobs(mixture), [], []
    for seed in range(5):
        model = (RPHash if tool == "rpdask" else KMeans)(n_clusters=mixture.k, random_state=seed)
        seconds.append(best_time(partial(model.fit, rows), 3))
        errors.append(mean_squared_error(rows, model.cluster_centers_, model.labels_))
    return [tool, 1e3 * np.median(seconds), f"{np.median(errors):.5g}"]


def small(quick: bool) -> None:
    print("NumPy input of 16 columns, k = 26, no client; median of 5 seeds\n")
    cases = product([500] if quick else [1000, 20_000], ["rpdask", "scikit-learn"])
    rows = (
        [n, *in_own_process(fit_in_memory, tool, Mixture(n, 16, 26, sd=0.5))] for n, tool in cases
    )
    print_table(["Rows", "Tool", "Milliseconds", "MSE"], rows)


def predict_times(tool: str, mixture: Mixture) -> tuple[float, float]:
    rows = blobs(mixture)
    training = rows[:: max(1, mixture.rows // (40 * mixture.k))]
    if tool == "rpdask":
        from rpdask import RPHash

        label = RPHash(n_clusters=mixture.k, random_state=0).fit(training).predict
    else:
        label = tools.trained_faiss(training, mixture.k).assign
    return best_time(partial(label, rows[:1]), 1000), best_time(partial(label, rows), 2)


def predict(quick: bool) -> None:
    def compare(mixture: Mixture) -> list:
        ours, theirs = (
            in_own_process(predict_times, tool, mixture) for tool in ("rpdask", "faiss")
        )
        return [mixture.columns, mixture.k, ours[0] * 1e6, theirs[0] * 1e6, ours[1], theirs[1]]

    n, shapes = (2000, [(30, 20)]) if quick else (10**6, [(30, 20), (128, 256)])
    print("rpdask's `predict` against faiss's `assign`, on NumPy input\n")
    sizes = product(["one row, us", f"{n:,} rows, s"], ["rpdask", "faiss"])
    header = ["Columns", "k", *(f"{tool}, {size}" for size, tool in sizes)]
    print_table(header, (compare(Mixture(n, d, k, sd=0.5)) for d, k in shapes))


def growth_in_n(quick: bool) -> None:
    from rpdask.jobs.startup import connect

    def measure(n: int) -> list:
        workload = made(f"million-{n}", replace(WORKLOADS["million"].mixture, rows=n))
        seconds = best_time(partial(tools.rpdask, tools.Job(workload.path(), workload.k)), 2)
        return [n, seconds, seconds / n * 1e6]

    print("The `million` workload at other sizes, from Zarr on a client\n")
    sizes = [1000, 3000] if quick else [10**5, 3 * 10**5, 10**6, 3 * 10**6, 10**7]
    with connect():
        print_table(["Rows", "Seconds", "Seconds per million rows"], map(measure, sizes))


PARTS = {"small": small, "predict": predict, "n": growth_in_n}

if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--parts", nargs="+", default=list(PARTS), choices=PARTS)
    options = parser.parse_args()
    os.environ.update(peer_environment())
    print(f"Hardware: {hardware()}\n")
    for part in options.parts:
        PARTS[part](options.quick)
