"""The fit beside scikit-learn's KMeans on many kinds of data, each sorted and shuffled.

Every figure is a ratio or a share, with its limit in the heading. The last line of a table is the
worst case. Errors are worked out again here, from the centres alone.
"""

import time
import warnings
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin_min

from benchmarks.harness import arguments, hardware, print_table
from benchmarks.kinds import KINDS, MADE, blobs
from rpdask import RPHash

SITES, BATCHES = 4, 5


class Case:
    """One kind in one order."""

    def __init__(self, kind: str, order: str, size: float = 1, seed: int = 0) -> None:
        rng = np.random.default_rng(seed)
        rows, self.k = KINDS[kind](rng, size)
        self.n, self.seed = rows.shape[0], seed
        self.rows = rows[rng.permutation(self.n)] if order == "shuffled" else rows
        self.exact = self.rows.astype(np.float64)
        self.middle = np.asarray(self.exact.mean(axis=0)).reshape(1, -1)

    def model(self, k: Any = None, **options: Any) -> RPHash:
        return RPHash(k or self.k, random_state=self.seed, **options)

    def error(self, centres: np.ndarray) -> float:
        rows, centres = self.exact, centres.astype(np.float64)
        if not sparse.issparse(rows):  # Far from zero, the squares would cancel.
            rows, centres = rows - self.middle, centres - self.middle
        return float(np.square(pairwise_distances_argmin_min(rows, centres)[1]).mean())

    def parts(self, count: int) -> list[Any]:
        return [self.rows[i * self.n // count : (i + 1) * self.n // count] for i in range(count)]

    @cached_property
    def kmeans(self) -> tuple[np.ndarray, float]:
        """Its centres and seconds."""
        start = time.perf_counter()
        centres = KMeans(self.k, random_state=self.seed).fit(self.rows).cluster_centers_
        return centres, time.perf_counter() - start

    @cached_property
    def default(self) -> tuple[RPHash, float]:
        start = time.perf_counter()
        return self.model().fit(self.rows), time.perf_counter() - start

    @cached_property
    def errors(self) -> tuple[float, float]:
        """Ours at the defaults, and KMeans's."""
        return self.error(self.default[0].cluster_centers_), self.error(self.kmeans[0])


def explained(case: Case) -> float:
    ours, theirs = case.error(case.middle) - np.array(case.errors)
    return ours / theirs


def few_rounds(case: Case) -> float:
    fits = (case.model(max_iter=rounds).fit(case.rows) for rounds in (8, 20))
    return max(case.error(each.cluster_centers_) for each in fits) / case.errors[0]


def unknown_k(case: Case) -> float:
    chosen = case.model("auto").fit(case.rows)
    given = case.model(chosen.n_clusters_).fit(case.rows)
    return case.error(chosen.cluster_centers_) / case.error(given.cluster_centers_)


def from_init(case: Case) -> float:
    fitted = case.model(init=case.kmeans[0]).fit(case.rows)
    return case.error(fitted.cluster_centers_) / case.errors[1]


def _counted(case: Case, model: RPHash) -> float:
    assert np.isclose(model.cluster_sizes_.sum(), case.n), "rows were lost"
    return case.error(model.cluster_centers_) / case.errors[0]


def streamed(case: Case) -> float:
    model = case.model()
    for batch in case.parts(BATCHES):
        model.partial_fit(batch)
    return _counted(case, model)


def merged(case: Case) -> float:
    sites = [case.model().summarize(part, min_rows=1) for part in case.parts(SITES)]
    return _counted(case, case.model().merge(sites))


class Check(NamedTuple):
    heading: str
    measure: Callable[[Case], float]
    worst: Callable[..., float] = max
    limit: float | None = None

    def holds(self, value: float) -> bool:
        return self.limit is None or self.worst(value, self.limit) == self.limit


CHECKS = {
    "error": Check("MSE / KMeans's", lambda case: case.errors[0] / case.errors[1], max, 1.005),
    "explained": Check("Variance explained / KMeans's", explained, min, 0.98),
    "speed": Check("KMeans's time / ours", lambda case: case.kmeans[1] / case.default[1], min),
    "reads": Check("Reads", lambda case: case.default[0].model_.reads + 1),
    "rounds": Check("MSE at `max_iter` 8 or 20 / default", few_rounds, max, 1.10),
    "auto": Check('MSE of `"auto"` / that k given', unknown_k, max, 1.02),
    # A float32 centre is rounded once more.
    "init": Check("MSE after `init` / before", from_init, max, 1 + 1e-6),
    "stream": Check("MSE of a stream / default", streamed),
    "merge": Check("MSE of a merge / default", merged),
}


def flagged(d: int, spread: float, noise: float, size: float = 1) -> tuple[float, float]:
    """The shares of clean rows and of uniform noise that are outliers, as radii differ."""
    rng, narrow = np.random.default_rng(d), 0.03 if d < 10 else 0.1
    rows, k = blobs(20_000, d, 8, (narrow, narrow * spread))(rng, size)
    stray = rng.uniform(-2.5, 2.5, (int(noise * len(rows)), d)).astype(np.float32)
    labels = RPHash(k, outliers=True, random_state=0).fit(np.vstack([rows, stray])).labels_
    clean, strays = np.split(labels < 0, [len(rows)])
    return clean.mean(), strays.mean() if noise else 1.0


def zoo(kinds: list[str], checks: list[Check], size: float, seed: int) -> Iterator[list[Any]]:
    """A line for each kind, with the worse of its two orders."""
    lines = []
    for kind in kinds:
        cases = (Case(kind, order, size, seed) for order in ("sorted", "shuffled"))
        values = zip(*([check.measure(case) for check in checks] for case in cases), strict=True)
        lines.append([check.worst(both) for check, both in zip(checks, values, strict=True)])
        yield [kind, *map(_shown, checks, lines[-1], strict=True)]
    worst = [check.worst(each) for check, *each in zip(checks, *lines, strict=True)]
    yield ["**Worst**", *map(_shown, checks, worst, strict=True)]


def _shown(check: Check, value: float) -> str:
    text = str(value) if isinstance(value, int) else f"{value:.3f}"
    return text if check.holds(value) else f"{text} (missed)"


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--kinds", nargs="*", choices=KINDS, metavar="KIND")
    parser.add_argument("--checks", nargs="+", default=[*CHECKS, "outliers"], metavar="CHECK")
    parser.add_argument("--size", type=float, default=1, help="the share of each kind's rows")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    size = 0.05 if options.quick else options.size
    kinds = options.kinds or list(MADE if options.quick else KINDS)
    warnings.simplefilter("ignore")  # Many kinds have no clear k.
    print(f"{hardware()}\n")
    if checks := [CHECKS[name] for name in options.checks if name != "outliers"]:
        headings = [c.heading + (f" ({c.limit:.4g})" if c.limit else "") for c in checks]
        print_table(["Kind", *headings], zoo(kinds, checks, size, options.seed))
    if "outliers" in options.checks:
        cases = [(d, s, noise) for d in (5, 20, 300) for s in (1.1, 3) for noise in (0, 0.02, 0.2)]
        print_table(
            ["Columns", "Widest / narrowest", "Noise", "Clean rows flagged", "Noise flagged"],
            ([*case, *flagged(*case, size)] for case in cases),
        )


if __name__ == "__main__":
    main()
