"""True clusters that rpdask misses at its defaults, over several seeds.

It runs on the made workloads, and on any .npz files of rows `X` and true labels `y`.
"""

from collections.abc import Iterator
from math import ceil
from pathlib import Path

import numpy as np

from benchmarks.harness import arguments, print_table
from benchmarks.quality import missed
from benchmarks.workloads import QUICK, WORKLOADS
from rpdask import RPHash

MADE = [name for name, workload in WORKLOADS.items() if workload.true_centers is not None]


def labelled_sets(folder: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for path in sorted(folder.glob("*.npz")):
        with np.load(path) as stored:
            rows, labels = stored["X"], stored["y"]
        yield path.stem, rows, np.array([rows[labels == c].mean(axis=0) for c in np.unique(labels)])


def measure(name: str, source: str | np.ndarray, truth: np.ndarray, seeds: int) -> list:
    k, counts, distances = len(truth), [], []
    for seed in range(seeds):
        centers = RPHash(n_clusters=k, random_state=seed).fit(source).cluster_centers_
        counts.append(missed(truth, centers))
        distances.append(np.mean([np.linalg.norm(centers - true, axis=1).min() for true in truth]))
    clean = f"{counts.count(0)} of {seeds}"
    return [f"`{name}`", k, np.median(counts), max(counts), ceil(k / 100), clean, max(distances)]


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="holds the .npz files")
    parser.add_argument("--workloads", nargs="*", default=MADE, choices=MADE)
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    workloads = [QUICK] if options.quick else [WORKLOADS[name] for name in options.workloads]
    sets = [(workload.name, str(workload.path()), workload.true_centers) for workload in workloads]
    if options.folder:
        found = list(labelled_sets(options.folder))
        if not found:
            parser.error(f"{options.folder} holds no .npz files")
        sets += found
    header = ["Data", "k", "Missed, median", "Missed, most", "1% of k", "Seeds missing none"]
    print_table(
        [*header, "Mean distance to true centres, worst seed"],
        (measure(*entry, options.seeds) for entry in sets),
    )
