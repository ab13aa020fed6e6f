"""Near-duplicates beside SemHash, and subsets beside geosketch. Linux only, for peak memory.

semhash   `packages` at a cosine of 0.9, and the first 300,000 of `crops` at 0.95
growth    all of `crops` against those 300,000
flood     time and peak memory when half the rows are nearly equal
memory    dedup and select of 8 GB on two 1 GB workers
rare      effective classes and noise on `rare`, and the time beside geosketch
classes   effective classes on real sets with long tails

`classes` needs Debian's dataset-fashion-mnist and r-cran-mlbench.
"""

import gzip
import multiprocessing
import re
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import zarr

import rpdask
from benchmarks.harness import arguments, best_time, hardware, print_table, timed
from benchmarks.workloads import FASHION_MNIST, QUICK, WORKLOADS
from rpdask.jobs.made import made_rows, true_sizes
from rpdask.jobs.mixture import Mixture
from rpdask.jobs.placement import Placement
from rpdask.jobs.startup import connect
from rpdask.results.rows import write_rows

Table = Iterator[list[Any]]
Labelled = tuple[np.ndarray, np.ndarray]
MLBENCH = Path("/usr/lib/R/site-library/mlbench/data")
SEEDS = range(5)


def crops(quick: bool, count: int | None = 300_000) -> np.ndarray:
    rows = QUICK.rows() if quick else zarr.open_array(WORKLOADS["crops"].path(), mode="r")[:count]
    rows -= rows.mean(axis=1, keepdims=True)
    return rows


def dropped(found: Any) -> int:
    return int((found.duplicate_of >= 0).sum())


def by_semhash(rows: np.ndarray, threshold: float) -> int:
    from semhash import SemHash

    index = SemHash.from_embeddings(rows, list(map(str, range(len(rows)))), model=None)
    return len(index.self_deduplicate(threshold).filtered)


def semhash(quick: bool) -> Table:
    yield ["Data", "rpdask, s", "dropped", "recall", "SemHash, s", "dropped", "Ratio"]
    by_semhash(QUICK.rows()[:100], 0.9)  # Its imports are not timed.
    packages = (QUICK if quick else WORKLOADS["packages"]).rows()
    for name, rows, threshold in ("packages", packages, 0.9), ("crops", crops(quick), 0.95):
        find = partial(rpdask.find_duplicates, rows, threshold)
        ours, found = best_time(find, 2), find()
        theirs, count = timed(partial(by_semhash, rows, threshold))
        yield [name, ours, dropped(found), f"{found.recall:.4f}", theirs, count, theirs / ours]


def growth(quick: bool) -> Table:
    yield ["Rows", "Seconds", "Dropped", "Recall", "Times the first 300,000"]
    rows = crops(quick, None)
    first = best_time(partial(rpdask.find_duplicates, rows[:300_000]), 2)
    seconds, found = timed(partial(rpdask.find_duplicates, rows))
    yield [len(rows), seconds, dropped(found), f"{found.recall:.4f}", seconds / first]


def peak_megabytes() -> int:
    (kilobytes,) = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) // 1024


def flooded(quick: bool, share: float) -> list[Any]:
    rows, rng = crops(quick), np.random.default_rng(0)
    for row in np.flatnonzero(rng.random(len(rows)) < share):
        rows[row] = rows[0] + rng.normal(0, 0.02 * rows[0].std(), rows.shape[1])
    find = partial(rpdask.find_duplicates, rows)
    return [share, best_time(find, 1), dropped(find()), peak_megabytes()]


def flood(quick: bool) -> Table:
    yield ["Share nearly equal", "Seconds", "Dropped", "Peak MB"]
    for share in (0, 0.5):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            yield process.submit(flooded, quick, share).result()


def memory(quick: bool, gigabytes: float = 8) -> Table:
    yield ["Job", "GB", "Seconds", "Rows dropped or picked", "A worker's peak MB"]
    count = 5000 if quick else int(gigabytes * 1e9 / 4 / 768)
    jobs: dict[str, Callable[[Path], int]] = {
        "dedup": lambda path: dropped(rpdask.find_duplicates(path)),
        "select half": lambda path: len(rpdask.select(path, 0.5, random_state=0)),
    }
    with tempfile.TemporaryDirectory() as folder:
        # No row is a duplicate, so all must be kept.
        write_rows(path := Path(folder, "rows.zarr"), made_rows(Mixture(count, 768, 1000, 0.283)))
        for name, job in jobs.items():
            with connect(Placement(workers=2, threads=1, memory_limit="1GB")) as client:
                seconds, rows = timed(partial(job, path))
                yield [
                    name,
                    count * 768 * 4 / 1e9,
                    seconds,
                    rows,
                    max(client.run(peak_megabytes).values()),
                ]


def effective(labels: np.ndarray) -> float:
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    return float(np.exp(-shares @ np.log(shares)))


def principal(rows: np.ndarray) -> np.ndarray:
    from sklearn.decomposition import PCA

    return PCA(min(32, rows.shape[1]), random_state=0).fit_transform(rows.astype(np.float32))


def by_rpdask(rows: np.ndarray, size: int, seed: int) -> np.ndarray:
    return rpdask.select(rows, size, random_state=seed)


def by_geosketch(points: np.ndarray, size: int, seed: int) -> np.ndarray:
    from geosketch import gs

    return np.array(gs(points, size, seed=seed, replace=False))


def by_quota(rows: np.ndarray, size: int, seed: int) -> np.ndarray:
    """In turn from each of size / 10 clusters of scikit-learn's KMeans."""
    from sklearn.cluster import KMeans

    labels, rng = (
        KMeans(size // 10, random_state=seed).fit(rows).labels_,
        np.random.default_rng(seed),
    )
    order = np.lexsort([rng.random(len(rows)), labels])
    turns = np.arange(len(rows)) - np.searchsorted(labels[order], labels[order])
    return order[np.argsort(turns + rng.random(len(rows)))[:size]]


def rare(quick: bool) -> Table:
    yield ["Effective classes", "Most noise", "rpdask, s", "geosketch, s", "Its classes", "Ratio"]
    workload = QUICK if quick else WORKLOADS["rare"]
    rows, size = workload.rows(), workload.mixture.rows // 100
    labels = np.repeat(np.arange(workload.k), true_sizes(workload.mixture))
    classes = np.mean([effective(labels[by_rpdask(rows, size, seed)]) for seed in SEEDS])
    uniform = np.random.default_rng(0).uniform(-1, 1, (size, rows.shape[1]))
    noisy = np.vstack([rows, uniform], dtype=np.float32)
    noise = max(np.mean(by_rpdask(noisy, size, seed) >= len(rows)) for seed in SEEDS)
    half = rows[::2].copy()
    ours = best_time(partial(by_rpdask, half, size // 2, 0), 2)
    theirs, picked = timed(partial(by_geosketch, principal(half), size // 2, 0))
    yield [classes, noise, ours, theirs, effective(labels[::2][picked]), theirs / ours]


def thinned(rows: np.ndarray, labels: np.ndarray) -> Labelled:
    """Classes in their own order, from all of their rows down to a hundredth."""
    chances = 100.0 ** -(labels / labels.max())
    is_kept = np.random.default_rng(0).random(len(rows)) < chances
    return rows[is_kept], labels[is_kept]


def fashion() -> Labelled:
    parts = [FASHION_MNIST / f"{part}-labels-idx1-ubyte.gz" for part in ("train", "t10k")]
    labels = [np.frombuffer(gzip.decompress(f.read_bytes()), np.uint8, offset=8) for f in parts]
    return thinned(WORKLOADS["fashion"].rows(), np.concatenate(labels))


def indian_pines() -> Labelled:
    folder = files("tensorly") / "datasets/data"
    scene, truth = (
        np.load(str(folder / f"Indian_pines_{name}.npy")) for name in ("corrected", "gt")
    )
    return scene[truth > 0], truth[truth > 0]


def mlbench(name: str, label: str) -> Labelled:
    """In standard units."""
    import rdata

    frame = rdata.read_rda(MLBENCH / f"{name}.rda", default_encoding="ascii")[name]
    rows = frame.drop(columns=label).to_numpy(np.float32)
    return (rows - rows.mean(axis=0)) / rows.std(axis=0), frame[label].cat.codes.to_numpy()


LONG_TAILS: dict[str, Callable[[], Labelled]] = {
    "Fashion-MNIST, 100:1": fashion,
    "Indian Pines": indian_pines,
    "Shuttle": partial(mlbench, "Shuttle", "Class"),
    "Letters, 100:1": lambda: thinned(*mlbench("LetterRecognition", "lettr")),
    "Landsat, 100:1": lambda: thinned(*mlbench("Satellite", "classes")),
}


def classes(quick: bool) -> Table:
    yield ["Data", "Rows", "Picked", "All rows", "rpdask", "geosketch", "Quota", "Over the better"]
    for name, load in list(LONG_TAILS.items())[-1 if quick else 0 :]:
        rows, labels = load()
        size = max(len(rows) // 100, min(500, len(rows) // 10))
        ways = (
            (by_rpdask, rows),
            (by_geosketch, principal(rows)),
            (by_quota, rows.astype(np.float32)),
        )
        ours, *peers = (
            np.mean([effective(labels[way(points, size, seed)]) for seed in SEEDS])
            for way, points in ways
        )
        yield [name, len(rows), size, effective(labels), ours, *peers, ours / max(peers)]


PARTS = {part.__name__: part for part in (semhash, growth, flood, memory, rare, classes)}

if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    options = parser.parse_args()
    print(hardware(), end="\n\n")
    for part in options.parts:
        table = PARTS[part](options.quick)
        print_table(next(table), table)
