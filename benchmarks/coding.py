"""Sparse coding beside SPAMS and scikit-learn, each in its own process with the same threads.

Needs spams-bin. On two slow cores, allow one or two minutes a part, and several for `learning`,
nearly all of them scikit-learn's. `learning16`, which is not among the defaults, takes far longer.
"""

import os
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from joblib.externals.loky import get_reusable_executor

from benchmarks.harness import arguments, best_time, hardware, peer_environment, print_table, timed
from benchmarks.speed import in_own_process

Table = Iterator[list[Any]]
# Side, atoms and alpha.
PATCHES = {"patches8": (8, 256, 0.15), "patches16": (16, 1024, 0.075)}


class Problem(NamedTuple):
    name: str
    atoms: np.ndarray
    signals: np.ndarray
    alpha: float

    def objectives(self, codes: Any) -> np.ndarray:
        codes = codes.astype(np.float64)
        errors = ((codes @ self.atoms.astype(np.float64) - self.signals) ** 2).sum(axis=1)
        return errors / 2 + self.alpha * np.asarray(abs(codes).sum(axis=1)).ravel()

    def cast(self, dtype: str) -> "Problem":
        return self._replace(atoms=self.atoms.astype(dtype), signals=self.signals.astype(dtype))


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def patches(side: int, count: int, held_out: bool) -> np.ndarray:
    """Grey patches less their means, of length 1. Held-out ones lie in other strips."""
    from sklearn.datasets import load_sample_images

    strips = np.concatenate(
        [np.split(photo.mean(axis=2), 8, 1) for photo in load_sample_images().images]
    )
    windows = np.lib.stride_tricks.sliding_window_view(
        strips[int(held_out) :: 2], (side, side), (1, 2)
    )
    where = np.random.default_rng(0).integers(windows.shape[:3], size=(count * 11 // 10, 3))
    rows = windows[tuple(where.T)].reshape(-1, side * side)
    rows -= rows.mean(axis=1, keepdims=True)
    return unit(rows[rows.std(axis=1) > 1e-6][:count]).astype(np.float32)


@cache
def patch_atoms(name: str, quick: bool) -> np.ndarray:
    import rpdask

    side, n_atoms, alpha = PATCHES[name]
    model = rpdask.DictionaryLearning(n_atoms, alpha, max_iter=1 if quick else 20, random_state=0)
    return model.fit(patches(side, 2000 if quick else 100_000, held_out=False)).components_


def patch_problem(name: str, rows: int, quick: bool) -> Problem:
    side, _, alpha = PATCHES[name]
    return Problem(name, patch_atoms(name, quick), patches(side, rows, held_out=True), alpha)


def problems(quick: bool) -> Iterator[Problem]:
    shrink = 100 if quick else 1
    yield patch_problem("patches8", 100_000 // shrink, quick)
    yield patch_problem("patches16", 16_000 // shrink, quick)
    normal = np.random.default_rng(0).standard_normal
    for name, n_atoms, d, rows, alpha, shared in [
        ("20 atoms x 30", 20, 30, 100_000, 0.05, 0),
        ("4096 atoms x 768", 4096, 768, 4000, 0.1, 0),
        ("4096 atoms x 768, only 400 rows", 4096, 768, 400, 0.1, 0),
        ("many non-zeros, 1024 x 256", 1024, 256, 500, 0.04, 0),
        ("atoms correlated 0.99, 256 x 64", 256, 64, 10_000, 0.01, 10),
    ]:
        atoms = unit(normal((n_atoms, d)) + shared * normal(d))
        yield Problem(name, atoms, unit(normal((max(2, rows // shrink), d))), alpha)


def threads() -> int:
    return int(os.environ["OMP_NUM_THREADS"])


def our_coding(problem: Problem) -> tuple[float, np.ndarray, float]:
    """Seconds, objectives and non-zeros a row. Each run makes its own Gram matrix, as in SPAMS."""
    import rpdask

    def run() -> Any:
        return rpdask.SparseCoder(problem.atoms, problem.alpha).transform(problem.signals)

    codes = run()
    return best_time(run, 2), problem.objectives(codes), codes.nnz / codes.shape[0]


def spams_coding(problem: Problem) -> tuple[float, np.ndarray]:
    import spams

    def run() -> Any:
        signals, atoms = problem.signals.T, problem.atoms.T
        return spams.lasso(signals, D=atoms, lambda1=problem.alpha, numThreads=threads())

    (first, codes), (second, _) = timed(run), timed(run)
    return min(first, second), problem.objectives(codes.T)


def throughput(quick: bool) -> Table:
    yield ["problem", "type", "non-zeros", "rpdask rows/s", "SPAMS rows/s", "ratio", "worst excess"]
    for source in problems(quick):
        for dtype in ["float32", "float64"] if source.name in PATCHES else ["float32"]:
            problem, rows = source.cast(dtype), len(source.signals)
            seconds, ours, nonzeros = in_own_process(our_coding, problem)
            peer_seconds, theirs = in_own_process(spams_coding, problem)
            rates = rows / seconds, rows / peer_seconds, peer_seconds / seconds
            # How far any row's objective lies above that of SPAMS, relatively.
            yield [problem.name, dtype, nonzeros, *rates, (ours / theirs - 1).max()]


def seconds_a_signal(code: Callable[[np.ndarray], Any], problem: Problem) -> float:
    some = problem.signals[: max(2, 2**19 // problem.atoms.size)][:200]
    return best_time(lambda: [code(signal) for signal in some], 5) / len(some)


def our_single(sources: list[Problem]) -> list[float]:
    import rpdask

    return [seconds_a_signal(rpdask.SparseCoder(p.atoms, p.alpha).encode, p) for p in sources]


def spams_single(sources: list[Problem]) -> list[float]:
    """The faster of its two forms: from the atoms, and from a Gram matrix made beforehand."""
    import spams

    def seconds(problem: Problem) -> float:
        atoms, options = problem.atoms, {"lambda1": problem.alpha, "numThreads": 1}
        gram = (atoms @ atoms.T).T
        forms = (
            lambda b: spams.lasso(b[:, None], D=atoms.T, **options),
            lambda b: spams.lasso(b[:, None], Q=gram, q=(atoms @ b)[:, None], **options),
        )
        return min(seconds_a_signal(form, problem) for form in forms)

    return [seconds(problem) for problem in sources]


def single(quick: bool) -> Table:
    yield ["one signal", "rpdask µs", "SPAMS µs", "ratio"]
    shapes = (problem for problem in problems(quick) if "rows" not in problem.name)
    sources = [p._replace(signals=p.signals[:200]).cast("float32") for p in shapes]
    times = in_own_process(our_single, sources), in_own_process(spams_single, sources)
    for problem, ours, theirs in zip(sources, *times, strict=True):
        yield [problem.name, 1e6 * ours, 1e6 * theirs, theirs / ours]


def zarr_to_zarr(problem: Problem, repeats: int) -> tuple[float, float]:
    """Rows a second and a worker's peak MB, on the signals repeated."""
    import zarr

    from benchmarks.scale import megabytes
    from rpdask.coding.settings import CodingSettings
    from rpdask.coding.solvers import make_solver
    from rpdask.io import open_dataset
    from rpdask.jobs.placement import Placement
    from rpdask.jobs.startup import connect
    from rpdask.results.codes import write_codes

    (n, d), solver = problem.signals.shape, make_solver(problem.atoms, CodingSettings(problem.alpha))
    with (
        tempfile.TemporaryDirectory() as folder,
        connect(Placement(workers=threads(), threads=1)) as client,
    ):

        def run(name: str, signals: np.ndarray, repeats: int) -> float:
            source, output = Path(folder, f"{name}.zarr"), Path(folder, f"{name}-codes.zarr")
            stored = zarr.create_array(source, shape=(0, d), chunks=(2**22 // d, d), dtype="f4")
            for _ in range(repeats):
                stored.append(signals)
            return timed(lambda: write_codes(output, open_dataset(source), solver))[
                0
            ]

        run("warm", problem.signals[:4096], 1)
        # A short run is the best of three, as it is in memory.
        seconds = min(
            run(f"rows{i}", problem.signals, repeats) for i in range(max(1, 3 // repeats))
        )
        return n * repeats / seconds, megabytes(client, "VmHWM")


def stored(quick: bool) -> Table:
    yield ["patches16", "rows", "rows/s", "share of in memory", "worker's peak MB"]
    problem = patch_problem("patches16", 512 if quick else 2**16, quick)
    rows = len(problem.signals)
    in_memory = rows / in_own_process(our_coding, problem)[0]
    yield ["in memory", rows, in_memory, 1.0, None]
    for repeats in (1, 10):
        rate, peak = in_own_process(zarr_to_zarr, problem, repeats)
        yield ["Zarr to Zarr", rows * repeats, rate, rate / in_memory, peak]


def no_gram(quick: bool) -> Table:
    yield ["problem", "non-zeros", "rpdask rows/s", "SPAMS rows/s", "worst excess"]
    normal, rows = np.random.default_rng(0).standard_normal, 2 if quick else 200
    problem = Problem(
        "50,000 atoms x 128", unit(normal((50_000, 128))), unit(normal((rows, 128))), 0.2
    )
    seconds, ours, nonzeros = in_own_process(our_coding, problem)
    few = problem._replace(signals=problem.signals[: 4 * threads()])
    peer_seconds, theirs = in_own_process(spams_coding, few)
    excess = (ours[: len(theirs)] / theirs - 1).max()
    yield [problem.name, nonzeros, rows / seconds, len(theirs) / peer_seconds, excess]


def learn(tool: str, name: str, quick: bool) -> tuple[float, np.ndarray]:
    """Each tool at its defaults. SPAMS has none for its length, and gets 1000 batches."""
    side, n_atoms, alpha = PATCHES[name]
    rows = patches(side, 600 if quick else 200_000, held_out=False)
    if tool == "SPAMS trainDL":
        import spams

        options = {"iter": 2 if quick else 1000, "batchsize": 512, "numThreads": threads()}
        return timed(
            lambda: spams.trainDL(rows.T, K=n_atoms, lambda1=alpha, verbose=False, **options).T
        )
    if tool == "rpdask":
        import rpdask

        model = rpdask.DictionaryLearning(n_atoms, alpha, max_iter=1, random_state=0).fit(rows)
        model.set_params(max_iter=2 if quick else rpdask.DictionaryLearning().max_iter)
    else:
        from sklearn.decomposition import MiniBatchDictionaryLearning

        warnings.simplefilter("ignore")
        model = MiniBatchDictionaryLearning(n_atoms, alpha=alpha, n_jobs=threads(), random_state=0)
        model.set_params(**{"max_iter": 1} if quick else {})
    try:
        return timed(lambda: model.fit(rows).components_)
    finally:
        get_reusable_executor().shutdown()  # Idle joblib workers would keep this process alive.


def learning(quick: bool, name: str = "patches8") -> Table:
    import rpdask

    yield [f"learning {name}", "seconds", "held-out objective"]
    side, _, alpha = PATCHES[name]
    held_out = patches(side, 500 if quick else 20_000, held_out=True)
    for tool in ("rpdask", "SPAMS trainDL", "MiniBatchDictionaryLearning"):
        seconds, atoms = in_own_process(learn, tool, name, quick)
        codes = rpdask.SparseCoder(atoms, alpha).transform(held_out)
        yield [
            tool,
            seconds,
            f"{Problem(name, atoms, held_out, alpha).objectives(codes).mean():.5f}",
        ]


PARTS = {part.__name__: part for part in (throughput, single, stored, no_gram, learning)}

if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--parts", nargs="+", choices=[*PARTS, "learning16"], default=list(PARTS))
    parser.add_argument("--threads", type=int, help="for every tool; by default, all cores")
    args = parser.parse_args()
    os.environ.update(peer_environment())
    count = str(args.threads or threads())
    pools = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "DASK_NUM_WORKERS"
    os.environ.update(dict.fromkeys(pools, count))
    print(f"{hardware()}; threads for each tool: {count}\n")
    for part in args.parts:
        table = PARTS[part](args.quick) if part in PARTS else learning(args.quick, "patches16")
        print_table(next(table), table)
