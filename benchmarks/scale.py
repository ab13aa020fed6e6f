"""How a fit scales with the data and its chunks. Linux only, for peak memory.

memory   Zarr arrays far larger than two 1 GB workers, against reading them three times
rows     10^9 narrow rows that are made as they are read
chunks   the graph's size and the scheduler's time, up to 100,000 chunks
peers    an array that fits no cache, beside faiss on a sample and MiniBatchKMeans fed by chunks

At full size `memory` needs 32 GB of free disk, and each part takes minutes.
"""

import argparse
import multiprocessing
import os
import re
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import zarr
from dask.system import CPU_COUNT
from distributed import Client

import rpdask
from benchmarks.harness import arguments, hardware, peer_environment, print_table, timed
from rpdask.clustering.fit import fit
from rpdask.clustering.memory import cached, worker_bytes
from rpdask.clustering.passes.labels import assign
from rpdask.clustering.settings import Settings
from rpdask.graphs.blocks import map_rows, tree_reduce
from rpdask.graphs.run import compute
from rpdask.io import open_array, open_dataset
from rpdask.jobs.made import made_rows, true_centers
from rpdask.jobs.mixture import Mixture
from rpdask.jobs.placement import Placement
from rpdask.jobs.startup import connect
from rpdask.results.clusters import Labelled, write_clustering
from rpdask.results.rows import write_rows
from rpdask.results.staging import claim

SD = 0.283


def missed(mixture: Mixture, centers: np.ndarray) -> int:
    # Workers import this module too, and scikit-learn would count towards their memory.
    from benchmarks import quality

    return quality.missed(true_centers(mixture), centers)


def fit_and_label(rows: da.Array, k: int) -> np.ndarray:
    """The centres. Every row is labelled, and the labels stay on the workers."""
    rows = cached(rows)
    model = fit(rows, Settings(k))
    (totals,) = compute("labels", assign(rows, model).totals, rows=rows.shape[0])
    assert totals.item().sizes.sum() == rows.shape[0]
    return model.centers


def cluster_file(path: Path, k: int) -> np.ndarray:
    """The whole job: from Zarr on disk to a stored result."""
    dataset = open_dataset(path)
    rows = cached(dataset.rows)
    model = fit(rows, Settings(k))
    with claim(path.with_name("out.zarr"), overwrite=True) as output:
        write_clustering([output], Labelled(model, dataset, assign(rows, model)))
    return model.centers


@contextmanager
def stored(gigabytes: float, options: argparse.Namespace) -> Iterator[tuple[Mixture, Path]]:
    mixture = Mixture(int(gigabytes * 1e9 / 4 / options.columns), options.columns, options.k, SD)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        path = Path(folder, "rows.zarr")
        write_rows(path, made_rows(mixture))
        yield mixture, path


@contextmanager
def warm_workers(count: int, options: argparse.Namespace) -> Iterator[Client]:
    """1 GB workers that have done their imports and loaded their kernels."""
    with connect(Placement(workers=count, threads=1, memory_limit="1GB")) as client:
        with stored(0.04, options) as (_, path):
            cluster_file(path, options.k)
        yield client


def _process_bytes(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def megabytes(client: Client, field: str) -> float:
    return max(client.run(_process_bytes, field).values()) / 1e6


def _read(start: int, block: np.ndarray, centers: np.ndarray | None) -> int:
    return len(block if centers is None else block @ centers.T)


def floor_seconds(path: Path, centers: np.ndarray) -> float:
    """Three bare reads and one labelling GEMM, on the same workers."""

    def one_pass(centers: np.ndarray | None) -> float:
        counts = map_rows("read", _read, open_array(path), centers)
        return timed(lambda: compute("read", tree_reduce("read", counts, sum)))[0]

    return 2 * one_pass(None) + one_pass(centers)


def memory(options: argparse.Namespace) -> None:
    def measure(gigabytes: float) -> list[Any]:
        with stored(gigabytes, options) as (mixture, path), warm_workers(2, options) as client:
            workers, idle = set(client.nthreads()), megabytes(client, "VmRSS")
            seconds, centers = timed(lambda: cluster_file(path, mixture.k))
            peak, restarts = megabytes(client, "VmHWM"), len(workers - set(client.nthreads()))
            formula = worker_bytes(open_array(path), Settings(mixture.k), 1) / 1e6
            floor = floor_seconds(path, centers)
        lost = missed(mixture, centers)
        return [gigabytes, seconds, floor, seconds / floor, idle, peak, formula, restarts, lost]

    header = ["GB", "seconds", "3 reads + GEMM", "ratio", "warmed-up MB", "peak MB", "formula MB"]
    print(f"Two workers of 1 GB; {options.columns} columns, k = {options.k}\n")
    print_table([*header, "restarts", "missed"], map(measure, options.gigabytes))


def rows(options: argparse.Namespace) -> None:
    mixture = Mixture(options.rows, columns=4, k=8, sd=0.05)
    with warm_workers(2, options) as client, rpdask.progress("quiet") as run:
        seconds, centers = timed(lambda: fit_and_label(made_rows(mixture), mixture.k))
        peak = megabytes(client, "VmHWM")
    lost = missed(mixture, centers)
    print(f"Two workers of 1 GB; {mixture.columns} columns, k = {mixture.k}\n")
    header = ["rows", "seconds", *run.seconds, "peak MB", "missed"]
    print_table(header, [[mixture.rows, seconds, *run.seconds.values(), peak, lost]])


def _serve(pipe: Any) -> None:
    with connect(Placement(workers=2, threads=1)) as client:
        pipe.send(client.scheduler.address)
        pipe.recv()


@contextmanager
def separate_scheduler() -> Iterator[Client]:
    """In a process of its own, so that its processor time is not mixed with the client's."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_serve, args=(theirs,))
    process.start()
    try:
        with Client(ours.recv()) as client:
            yield client
    finally:
        ours.send("stop")
        process.join()


def _scheduler_counters(dask_scheduler: Any) -> tuple[int, float]:
    return dask_scheduler.n_tasks, time.process_time()


def chunks(options: argparse.Namespace) -> None:
    def counters(client: Client) -> np.ndarray:
        sent = client.scheduler_comm.byte_count
        return np.array([sent, *client.run_on_scheduler(_scheduler_counters)])

    def measure(client: Client, count: int) -> list[Any]:
        # Given straight to the fit: open_array would regroup chunks as small as these.
        data = made_rows(Mixture(64 * count, columns=4, k=8, sd=0.05), block_rows=64)
        before = counters(client)
        seconds, _ = timed(lambda: fit(data, Settings(8)))
        sent, tasks, busy = (counters(client) - before).tolist()
        return [count, int(tasks), sent / 1e6, busy, seconds, sent / count, 1e3 * busy / count]

    header = ["chunks", "tasks", "graph MB", "scheduler CPU seconds", "seconds"]
    with separate_scheduler() as client:
        measure(client, 10)
        table = (measure(client, count) for count in options.chunks)
        print_table([*header, "graph bytes a chunk", "scheduler ms a chunk"], table)


def _peer(name: str, path: Path, k: int) -> tuple[float, np.ndarray]:
    """Seconds and centres. Each reads the array once to learn, and once to label every row."""
    import faiss
    from sklearn.cluster import MiniBatchKMeans

    array = zarr.open_array(path / "rows", mode="r")
    rng, start = np.random.default_rng(0), time.time()

    def blocks(order: Any) -> Iterator[np.ndarray]:
        with ThreadPoolExecutor(CPU_COUNT) as pool:
            for some in np.array_split(order, -(-len(order) // CPU_COUNT)):
                yield from pool.map(lambda i: array.blocks[int(i)], some)

    in_order = np.arange(array.cdata_shape[0])
    if name == "faiss":
        model = faiss.Kmeans(array.shape[1], k)
        share = model.cp.max_points_per_centroid * k / array.shape[0]
        model.train(np.vstack([rows[rng.random(len(rows)) < share] for rows in blocks(in_order)]))
        centers, label = model.centroids, model.assign
    else:
        model = MiniBatchKMeans(k, random_state=0, compute_labels=False)
        for block in blocks(rng.permutation(in_order)):
            model.partial_fit(block)
        centers, label = model.cluster_centers_, model.predict
    for block in blocks(in_order):
        label(block)
    return time.time() - start, centers


def peers(options: argparse.Namespace) -> None:
    from benchmarks.quality import mean_squared_error

    def line(name: str, seconds: float, centers: np.ndarray) -> list[Any]:
        error = mean_squared_error(checked, centers, np.zeros(len(checked), int))
        return [name, seconds, seconds / ours, f"{error:.5g}", missed(mixture, centers)]

    def peer_line(name: str) -> list[Any]:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return line(name, *pool.apply(_peer, (name, path, mixture.k)))

    options = argparse.Namespace(**vars(options) | {"k": options.peers_k})
    with stored(options.peers_gigabytes, options) as (mixture, path):
        with warm_workers(2, options):
            ours, centers = timed(lambda: cluster_file(path, mixture.k))
        checked = open_array(path)[:: max(mixture.rows // 50_000, 1)].compute()
        os.environ.update(peer_environment())
        print(f"{options.peers_gigabytes} GB; {mixture.columns} columns, k = {mixture.k}\n")
        lines = chain([line("rpdask", ours, centers)], map(peer_line, ["faiss", "MiniBatchKMeans"]))
        print_table(["tool", "seconds", "over rpdask's", "MSE of 50,000 rows", "missed"], lines)


PARTS = {part.__name__: part for part in (memory, rows, chunks, peers)}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--gigabytes", nargs="+", type=float, default=[3.2, 32.0])
    parser.add_argument("--columns", type=int, default=768)
    parser.add_argument("-k", type=int, default=100)
    parser.add_argument("--rows", type=int, default=10**9)
    parser.add_argument("--chunks", nargs="+", type=int, default=[1000, 10_000, 100_000])
    parser.add_argument("--peers-gigabytes", type=float, default=16.0)
    parser.add_argument("--peers-k", type=int, default=1000)
    parser.add_argument("--folder", help="where the arrays go, for as long as they are needed")
    options = parser.parse_args()
    if options.quick:
        options.gigabytes, options.rows, options.chunks = [0.1], 10**7, [30, 300]
        options.peers_gigabytes, options.peers_k = 0.1, 20
    print(hardware(), end="\n\n")
    for part in options.parts:
        PARTS[part](options)


if __name__ == "__main__":
    main()
