"""What the hashing buys: bucket seeds against random rows and k-means++, lattices, projections.

Every variant runs the same fit from memory, at three budgets of rounds. The other seedings still
pay for hashing, so its cost is timed apart and taken off their times.
"""

from contextlib import nullcontext
from typing import Any
from unittest.mock import patch

import numpy as np
from sklearn.cluster import kmeans_plusplus

from benchmarks.harness import arguments, hardware, print_table, timed
from benchmarks.quality import missed
from benchmarks.workloads import WORKLOADS
from rpdask import RPHash

BUDGETS = (0, 3, RPHash().max_iter)


def random_rows(sample: Any, buckets: np.ndarray) -> np.ndarray:
    # The sample is in a scrambled order.
    return sample.points[: len(buckets)]


def plus_plus(sample: Any, buckets: np.ndarray) -> np.ndarray:
    some = slice(max(4096, 8 * len(buckets)))
    return kmeans_plusplus(sample.points[some], len(buckets), sample_weight=sample.weights[some])[0]


VARIANTS: dict[str, tuple[Any, dict[str, Any]]] = {
    "buckets, `e8`": (None, {}),
    "random rows": (random_rows, {}),
    "k-means++": (plus_plus, {}),
    "buckets, `bw16`": (None, {"lattice": "bw16"}),
    "buckets, `leech`": (None, {"lattice": "leech"}),
    "buckets, `bw32`": (None, {"lattice": "bw32"}),
    "buckets, `e8`, log2(n) projections": (None, {"n_projections": "log"}),
}


def compare(name: str, seeds: int, step: int) -> None:
    workload = WORKLOADS[name]
    rows, k, true = workload.rows()[::step], workload.k, workload.true_centers
    model = RPHash(k, max_iter=0).fit(rows)
    hashing = min(timed(lambda: model.bucket_codes(rows))[0] for _ in range(2))

    def cell(seeding: Any, **options: Any) -> str:
        results = []
        replaced = (
            patch("rpdask.clustering.passes.search._bucket_means", seeding)
            if seeding
            else nullcontext()
        )
        with replaced:
            for seed in range(seeds):
                seconds, fitted = timed(
                    lambda s=seed: RPHash(k, random_state=s, **options).fit(rows)
                )
                lost = 0 if true is None else missed(true, fitted.cluster_centers_)
                results.append(
                    (seconds - hashing * bool(seeding), fitted.inertia_ / len(rows), lost)
                )
        seconds, error, lost = np.median(results, axis=0)
        return f"{seconds:.2f} / {error:.4g}" + ("" if true is None else f" / {lost:g}")

    print_table(
        [f"`{name}`", *(f"`max_iter={budget}`" for budget in BUDGETS)],
        (
            [label, *(cell(seeding, max_iter=budget, **options) for budget in BUDGETS)]
            for label, (seeding, options) in VARIANTS.items()
        ),
    )


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--workloads", nargs="+", default=["original", "fashion", "rare"])
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    print(f"{hardware()}. Seconds / MSE / clusters missed.\n")
    for _, chosen in VARIANTS.values():
        RPHash(2, **chosen).fit(np.random.default_rng(0).random((99, 9), np.float32))
    for name in options.workloads:
        compare(name, options.seeds, 10 if options.quick else 1)


if __name__ == "__main__":
    main()
