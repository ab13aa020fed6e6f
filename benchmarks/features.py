"""Unknown k, streams, sites and outliers at full size, each beside its yardstick."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.cluster import KMeans, MiniBatchKMeans

from benchmarks.harness import arguments, hardware, print_table, timed
from benchmarks.quality import missed
from benchmarks.workloads import FASHION_MNIST, WORKLOADS
from rpdask import RPHash

Rows = Iterator[tuple[Any, ...]]


def error_of(centers: np.ndarray, rows: np.ndarray) -> float:
    from sklearn.metrics import pairwise_distances_argmin_min

    return float(np.mean(pairwise_distances_argmin_min(rows, centers)[1].astype(np.float64) ** 2))


def fashion_by_class() -> np.ndarray:
    import gzip

    files = [FASHION_MNIST / f"{part}-labels-idx1-ubyte.gz" for part in ("train", "t10k")]
    labels = [np.frombuffer(gzip.decompress(f.read_bytes()), np.uint8, offset=8) for f in files]
    order = np.argsort(np.concatenate(labels), kind="stable")
    return WORKLOADS["fashion"].rows()[order].astype(np.float32)


def auto() -> Rows:
    yield "Workload", "True k", "Found", "Seconds"
    for name in ("original", "million", "rare", "many"):
        workload = WORKLOADS[name]
        seconds, model = timed(lambda w=workload: RPHash("auto", random_state=0).fit(w.path()))
        yield name, workload.k, model.n_clusters_, f"{seconds:.1f}"


def stream() -> Rows:
    yield "Fashion-MNIST by class, k = 100", "Seconds", "MSE", "MSE / KMeans"
    rows = fashion_by_class()

    def in_batches() -> np.ndarray:
        model = RPHash(100, random_state=0)
        for batch in np.array_split(rows, 35):
            model.partial_fit(batch)
        return model.cluster_centers_

    tools = {
        "KMeans, whole": lambda: KMeans(100, random_state=0).fit(rows).cluster_centers_,
        "MiniBatchKMeans, whole": lambda: (
            MiniBatchKMeans(100, random_state=0).fit(rows).cluster_centers_
        ),
        "`partial_fit`, 35 batches": in_batches,
    }
    errors = []
    for name, run in tools.items():
        seconds, centers = timed(run)
        errors.append(error_of(centers, rows))
        yield name, f"{seconds:.2f}", f"{errors[-1]:.4g}", f"{errors[-1] / errors[0]:.3f}"


def sites() -> Rows:
    yield "Four sites, sorted by class", "Groups a site", "MSE / one fit"
    for name in ("fashion", "original", "rare"):
        rows = fashion_by_class() if name == "fashion" else WORKLOADS[name].rows()
        model = RPHash(WORKLOADS[name].k, random_state=0)
        whole = model.fit(rows).inertia_
        summaries = [model.summarize(site) for site in np.array_split(rows, 4)]
        groups = max(len(summary.means) for summary in summaries)
        yield name, groups, f"{-model.merge(summaries).score(rows) / whole:.4f}"


def outliers() -> Rows:
    yield "Workload + 20% noise", "Noise on", "Missed", "Noise flagged", "Rest flagged"
    rng = np.random.default_rng(0)
    for name in ("original", "many"):
        workload = WORKLOADS[name]
        rows = workload.rows()
        for box, (low, high) in {
            "[-1, 1]": (-1, 1),
            "the data's range": (rows.min(), rows.max()),
        }.items():
            noise = rng.uniform(low, high, (len(rows) // 5, rows.shape[1])).astype(np.float32)
            model = RPHash(workload.k, outliers=True, random_state=0).fit(np.vstack([rows, noise]))
            rest, flagged = (part.mean() for part in np.split(model.labels_ == -1, [len(rows)]))
            lost = missed(workload.true_centers, model.cluster_centers_)
            yield name, box, lost, f"{flagged:.2%}", f"{rest:.3%}"


def main() -> None:
    parts = {part.__name__: part for part in (auto, stream, sites, outliers)}
    parser = arguments(__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    chosen = parser.parse_args().parts
    print(hardware())
    some = np.random.default_rng(0).random((999, 9), np.float32)
    RPHash(4).fit(some).partial_fit(some).predict(some)
    for name in chosen:
        header, *rows = parts[name]()
        print_table(header, rows)


if __name__ == "__main__":
    main()
