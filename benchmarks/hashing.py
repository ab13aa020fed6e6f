"""What the hashing buys: the same fit from memory, with other estimates of density.

constant   every row is as dense as any other, so seeds and sample follow weight and distance alone
distance   the best that we found with no hash: density falls as the distance to the nearest of 64
           pilot rows grows. It costs about as much as the hash

The other lines change the lattice and the projections. Cells are seconds / MSE / clusters missed,
as medians over the seeds.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import dask.array as da
import numpy as np

from benchmarks.harness import arguments, hardware, print_table, timed
from benchmarks.quality import missed
from benchmarks.workloads import WORKLOADS
from rpdask import RPHash
from rpdask.hashing.buckets import Hasher
from rpdask.nearest.centres import Centres

FITS = {
    "`max_iter=0`": {"max_iter": 0},
    "`max_iter=3`": {"max_iter": 3},
    "default": {},
    "`rare=True`": {"rare": True},
}
# Distances become codes in these steps of a doubling, and density falls as this power of them.
STEPS, POWER = 16, 4


@contextmanager
def instead(codes: Any, densities: Any) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(patch.object(Hasher, "codes", codes))
        for module in ("pilot", "count", "search", "reads"):
            stack.enter_context(patch(f"rpdask.clustering.passes.{module}.densities", densities))
        yield


def constant() -> Any:
    def codes(hasher: Hasher, tile: Any) -> np.ndarray:
        return np.zeros((len(tile.norms), len(hasher.matrices)), np.int32)

    return instead(codes, lambda table, codes: np.full(len(codes), 1e6, np.float32))


def distance() -> Any:
    pilot: list[Any] = []

    def codes(hasher: Hasher, tile: Any) -> np.ndarray:
        if not pilot:  # The pilot's rows are hashed first, in a scrambled order.
            rows = Centres(tile.standard[:64].copy())
            pilot.extend([rows, np.median(rows.near(tile.standard)[1])])
        ratios = np.clip(pilot[0].near(tile.standard)[1] / pilot[1], 1 / 2, 8)
        levels = (STEPS * np.log2(2 * ratios)).astype(np.int32)
        return np.repeat(levels[:, None], len(hasher.matrices), axis=1)

    return instead(codes, lambda table, codes: 1e9 * 2 ** (-POWER * codes[:, 0] / STEPS))


VARIANTS: dict[str, tuple[Any, dict[str, Any]]] = {
    "counts, `e8` x 4": (ExitStack, {}),
    "constant": (constant, {}),
    "distance": (distance, {}),
    "counts, `e8` x 1": (ExitStack, {"n_projections": 1}),
    "counts, `e8` x log2(n)": (ExitStack, {"n_projections": "log"}),
    "counts, `leech` x 4": (ExitStack, {"lattice": "leech"}),
}


def compare(name: str, seeds: int, step: int) -> None:
    workload = WORKLOADS[name]
    rows, k, true = workload.rows()[::step], workload.k, workload.true_centers

    def cell(setting: Any, **options: Any) -> str:
        results = []
        for seed in range(seeds):
            model = RPHash(k, random_state=seed, **options)
            with setting():
                seconds = timed(lambda model=model: model.fit(rows))[0]
            lost = 0 if true is None else missed(true, model.cluster_centers_)
            results.append((seconds, model.inertia_ / len(rows), lost))
        seconds, error, lost = np.median(results, axis=0)
        return f"{seconds:.2f} / {error:.4g}" + ("" if true is None else f" / {lost:g}")

    print_table(
        [f"`{name}`", *FITS],
        (
            [label, *(cell(setting, **fit, **options) for fit in FITS.values())]
            for label, (setting, options) in VARIANTS.items()
        ),
    )


def needles(rows: int, columns: int, noise: float) -> list[Any]:
    """Ten large clusters and 190 groups of 30 rows, made as they are read."""
    rng = np.random.default_rng(0)
    centres = rng.uniform(-1, 1, (200, columns)).astype(np.float32)
    places = rng.choice(rows, 190 * 30, replace=False)

    def made(block: np.ndarray) -> np.ndarray:
        own = np.random.default_rng(block[0])
        labels, inside = block * 10 // rows, np.flatnonzero(np.isin(places, block, kind="table"))
        labels[places[inside] - block[0]] = 10 + inside // 30
        values = centres[labels] + 0.25 * own.standard_normal((len(block), columns), np.float32)
        is_noise = own.random(len(block)) < noise
        values[is_noise] = own.uniform(-1, 1, (is_noise.sum(), columns))
        return values

    numbers = da.arange(rows, chunks=2**22 // columns)
    chunks, meta = (*numbers.chunks, (columns,)), np.empty((0, 0), np.float32)
    lazy, line = numbers.map_blocks(made, chunks=chunks, new_axis=1, meta=meta), [rows, noise]
    for rare in (False, True):
        seconds, model = timed(lambda rare=rare: RPHash(200, rare=rare, random_state=0).fit(lazy))
        line += [seconds, missed(centres, model.cluster_centers_)]
    return line


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--workloads", nargs="*", default=["rare", "rarest", "fashion"])
    parser.add_argument("--needles", type=int, default=2 * 10**7, help="rows around groups of 30")
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    print(f"{hardware()}\n")
    for _, chosen in VARIANTS.values():
        RPHash(2, rare=True, **chosen).fit(np.random.default_rng(0).random((99, 9), np.float32))
    for name in options.workloads:
        compare(name, options.seeds, 10 if options.quick else 1)
    if rows := 10**5 if options.quick else options.needles:
        header = ["Rows", "Noise", "Default, seconds", "Missed", "`rare=True`, seconds", "Missed"]
        print_table(header, (needles(rows, 64, noise) for noise in (0, 0.001)))


if __name__ == "__main__":
    main()
