"""Sparse coding beside SPAMS, SciPy and scikit-learn, each in its own process with equal threads.

Needs spams-bin. On two slow cores, allow one or two minutes a part, and several for `learning`,
nearly all of them the peers'. `learning16` and `embeddings` take longer, and are not defaults.
"""

import os
import resource
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zarr
from joblib.externals.loky import get_reusable_executor

from benchmarks.harness import arguments, best_time, hardware, peer_environment, print_table, timed
from benchmarks.speed import in_own_process
from benchmarks.workloads import CHUNK_VALUES, QUICK, WORKLOADS

Table = Iterator[list[Any]]
# Side, atoms and alpha.
PATCHES = {"patches8": (8, 256, 0.15), "patches16": (16, 1024, 0.075)}
TURNS = 9


class Problem(NamedTuple):
    """The lasso, or with `alpha` 0 another solver, which `options` then choose."""

    name: str
    atoms: np.ndarray
    signals: np.ndarray
    alpha: float = 0.0
    options: dict[str, Any] = {}  # noqa: RUF012
    seen: np.ndarray | None = None

    def objectives(self, codes: Any) -> np.ndarray:
        codes = codes.astype(np.float64)
        residuals = codes @ self.atoms.astype(np.float64) - self.signals
        errors = (residuals**2).sum(axis=1, where=True if self.seen is None else self.seen)
        return errors / 2 + self.alpha * np.asarray(abs(codes).sum(axis=1)).ravel()

    def cast(self, dtype: str) -> Problem:
        return self._replace(atoms=self.atoms.astype(dtype), signals=self.signals.astype(dtype))

    def coder(self) -> Any:
        import rpdask

        return rpdask.SparseCoder(self.atoms, self.alpha, **self.options)


def omp(**limits: Any) -> dict[str, Any]:
    return {"algorithm": "omp", **limits}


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


def our_coding(problem: Problem, repeats: int = 2) -> tuple[float, np.ndarray, float]:
    """Seconds, objectives and non-zeros a row. Each run makes its own Gram matrix, as in SPAMS."""

    def run() -> Any:
        return problem.coder().transform(problem.signals, mask=problem.seen)

    codes = run()
    return best_time(run, repeats), problem.objectives(codes), codes.nnz / codes.shape[0]


def spams_coding(problem: Problem, repeats: int = 2) -> tuple[float, np.ndarray, float]:
    import spams

    arrays, options, seen = [problem.signals.T, problem.atoms.T], problem.options, problem.seen
    if options.get("sum_to_one"):
        solve, limits = spams.decompSimplex, {"computeXtX": True}
    elif options:
        solve = spams.omp if seen is None else spams.ompMask
        # A limit that is left out is read from stale memory.
        most, error = options.get("n_nonzero", len(arrays[0])), options.get("max_error", 0)
        limits = {"L": most, "eps": error, "lambda1": 0}
    else:
        solve = spams.lasso if seen is None else spams.lassoMask
        # It scales lambda1 by the row's share of seen features, which here is the same for all.
        limits = {"lambda1": problem.alpha / (1 if seen is None else seen.mean())}
    run = partial(solve, *arrays, *[] if seen is None else [seen.T], numThreads=threads(), **limits)
    seconds, (codes, *_) = zip(*(timed(run) for _ in range(repeats)), strict=True)
    return min(seconds), problem.objectives(codes.T), codes.nnz / codes.shape[1]


def throughput(quick: bool) -> Table:
    yield ["problem", "type", "non-zeros", "rpdask rows/s", "SPAMS rows/s", "ratio", "worst excess"]
    for source in problems(quick):
        for dtype in ["float32", "float64"] if source.name in PATCHES else ["float32"]:
            problem, rows = source.cast(dtype), len(source.signals)
            seconds, ours, nonzeros = in_own_process(our_coding, problem)
            peer_seconds, theirs, _ = in_own_process(spams_coding, problem)
            rates = rows / seconds, rows / peer_seconds, peer_seconds / seconds
            # How far any row's objective lies above that of SPAMS, relatively.
            yield [problem.name, dtype, nonzeros, *rates, (ours / theirs - 1).max()]


def pursuit(quick: bool) -> Table:
    """SPAMS picks atoms by forward selection, so its codes are not OMP's and err a little less."""
    header = ["OMP", "type", "rpdask rows/s", "SPAMS rows/s", "median ratio", "Q1", "Q3"]
    yield [*header, "non-zeros", "SPAMS's", "squared residual", "SPAMS's"]
    named = {problem.name: problem for problem in problems(quick)}
    for name, dtype, limits in [
        ("patches8", "float32", {"n_nonzero": 10}),
        ("patches8", "float64", {"n_nonzero": 10}),
        ("patches8", "float32", {"max_error": 0.1}),
        ("patches16", "float32", {"n_nonzero": 32}),
        ("patches16", "float64", {"n_nonzero": 32}),
        ("4096 atoms x 768", "float32", {"n_nonzero": 32}),
    ]:
        problem = named[name].cast(dtype)._replace(alpha=0, options=omp(**limits))
        # Runs are short and a shared machine's speed drifts, so the tools take turns.
        tools, times = (our_coding, spams_coding), []
        for _ in range(1 if quick else TURNS):
            runs = (in_own_process(tool, problem, 3) for tool in tools)
            seconds, objectives, nonzeros = map(np.array, zip(*runs, strict=True))
            times.append(seconds)
        ratios = np.quantile([theirs / ours for ours, theirs in times], [0.5, 0.25, 0.75])
        rates = *len(problem.signals) / np.median(times, axis=0), *ratios
        label = ", ".join([name, *(f"{key}={value}" for key, value in limits.items())])
        yield [label, dtype, *rates, *nonzeros, *2 * objectives.mean(axis=1)]


def masked(quick: bool) -> Table:
    yield ["masked", "seen", "non-zeros", "rpdask rows/s", "SPAMS rows/s", "ratio", "mean excess"]
    for name, rows, share, options in [
        ("patches8", 20_000, 0.5, {}),
        ("patches8", 20_000, 0.9, {}),
        ("patches16", 2000, 0.5, {}),
        ("patches16", 2000, 0.9, {}),
        ("patches8", 20_000, 0.5, omp(n_nonzero=6)),
        ("patches16", 2000, 0.5, omp(n_nonzero=16)),
    ]:
        problem = patch_problem(name, 20 if quick else rows, quick)
        ranks = np.random.default_rng(0).random(problem.signals.shape).argsort()
        seen, alpha = ranks < share * ranks.shape[1], 0 if options else share * problem.alpha
        problem = problem._replace(alpha=alpha, options=options, seen=seen)
        seconds, ours, nonzeros = in_own_process(our_coding, problem)
        peer_seconds, theirs, _ = in_own_process(spams_coding, problem)
        rates = len(seen) / seconds, len(seen) / peer_seconds, peer_seconds / seconds
        label = name + ", OMP" * bool(options)
        yield [label, share, nonzeros, *rates, ours.mean() / theirs.mean() - 1]


def nnls_loop(problem: Problem) -> tuple[float, np.ndarray]:
    """The usual way, after Heinz and Chang: a heavy further band asks for a sum of 1."""
    from scipy.optimize import nnls

    heavy, atoms = 1e4 * abs(problem.atoms).max(), problem.atoms
    system, pixels = (np.c_[rows, np.full(len(rows), heavy)] for rows in (atoms, problem.signals))
    system = np.ascontiguousarray(system.T)
    seconds, codes = timed(lambda: np.array([nnls(system, pixel)[0] for pixel in pixels]))
    return seconds, problem.objectives(codes / codes.sum(axis=1, keepdims=True))


def unmixing(quick: bool) -> Table:
    yield ["spectra x bands", "rpdask pixels/s", "ratio to nnls", "to SPAMS", "worst excess"]
    rng, rows = np.random.default_rng(0), 100 if quick else 50_000
    for count, bands in (4, 200), (12, 200), (30, 200), (5, 12):
        # Smooth and much alike, as real spectra are.
        spectra = 5 + rng.normal(size=(count, bands)).cumsum(axis=1) / bands**0.5
        pixels = rng.dirichlet([0.3] * count, rows) @ spectra + rng.normal(0, 0.05, (rows, bands))
        options = {"positive": True, "sum_to_one": True}
        problem = Problem(f"{count} x {bands}", spectra, pixels, options=options)
        seconds, ours, _ = in_own_process(our_coding, problem)
        peers = [in_own_process(peer, problem)[:2] for peer in (nnls_loop, spams_coding)]
        excess = max((ours / theirs - 1).max() for _, theirs in peers)
        yield [problem.name, rows / seconds, *(peer / seconds for peer, _ in peers), excess]


def seconds_a_signal(code: Callable[[np.ndarray], Any], problem: Problem) -> float:
    some = problem.signals[: max(2, 2**19 // problem.atoms.size)][:200]
    return best_time(lambda: [code(signal) for signal in some], 5) / len(some)


def our_single(sources: list[Problem]) -> list[float]:
    return [seconds_a_signal(problem.coder().encode, problem) for problem in sources]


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
    from benchmarks.scale import megabytes
    from rpdask.coding.settings import CodingSettings
    from rpdask.coding.solvers import make_solver
    from rpdask.io import open_dataset
    from rpdask.jobs.placement import Placement
    from rpdask.jobs.startup import connect
    from rpdask.results.codes import write_codes

    (n, d), solver = (
        problem.signals.shape,
        make_solver(problem.atoms, CodingSettings(problem.alpha)),
    )
    with (
        tempfile.TemporaryDirectory() as folder,
        connect(Placement(workers=threads(), threads=1)) as client,
    ):

        def run(name: str, signals: np.ndarray, repeats: int) -> float:
            source, output = Path(folder, f"{name}.zarr"), Path(folder, f"{name}-codes.zarr")
            stored = zarr.create_array(source, shape=(0, d), chunks=(2**22 // d, d), dtype="f4")
            for _ in range(repeats):
                stored.append(signals)
            return timed(lambda: write_codes(output, open_dataset(source), solver))[0]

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
    peer_seconds, theirs, _ = in_own_process(spams_coding, few)
    excess = (ours[: len(theirs)] / theirs - 1).max()
    yield [problem.name, nonzeros, rows / seconds, len(theirs) / peer_seconds, excess]


# For each kind of learning: our arguments, and those of SPAMS.
LEARNING: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "lasso": ({}, {}),
    "positive": ({"positive": True, "positive_atoms": True}, {"posAlpha": True, "posD": True}),
    "OMP": (omp(n_nonzero=10), {"mode": 3, "lambda1": 10}),
    "partial_fit": ({}, {}),
}
# A stream is one pass over the rows, in this many parts.
STREAM_PARTS = 20


def learning_rows(name: str, kind: str, count: int, held_out: bool) -> np.ndarray:
    rows = patches(PATCHES[name][0], count, held_out)
    return unit(np.maximum(rows, 0)) if kind == "positive" else rows


def spams_learning(parts: list[np.ndarray], batches: int, **options: Any) -> np.ndarray:
    import spams

    options |= {"iter": batches, "batchsize": 512, "numThreads": threads(), "verbose": False}
    for part in parts:
        atoms, model = spams.trainDL(part.T, return_model=True, **options)
        options |= {"D": atoms, "model": model}
    return atoms.T


def learn(tool: str, name: str, kind: str, quick: bool) -> tuple[float, np.ndarray]:
    """Each tool at its defaults. SPAMS has none for its length: 1000 batches, or a stream once."""
    (_, n_atoms, alpha), (ours, theirs) = PATCHES[name], LEARNING[kind]
    rows = learning_rows(name, kind, 6000 if quick else 200_000, held_out=False)
    parts = np.array_split(rows, STREAM_PARTS if kind == "partial_fit" else 1)
    if tool == "SPAMS trainDL":
        batches = 1 if quick else 1000 if len(parts) == 1 else -(-len(parts[0]) // 512)
        options = {"K": n_atoms, "lambda1": alpha} | theirs
        return timed(lambda: spams_learning(parts, batches, **options))
    if tool == "rpdask":
        from rpdask import DictionaryLearning

        DictionaryLearning(n_atoms, alpha, max_iter=3, **ours).fit(rows)  # Compiles.
        model = DictionaryLearning(n_atoms, alpha, random_state=0, **ours)
    else:
        from sklearn.decomposition import MiniBatchDictionaryLearning

        warnings.simplefilter("ignore")
        model = MiniBatchDictionaryLearning(n_atoms, alpha=alpha, n_jobs=threads(), random_state=0)
    model.set_params(**{"max_iter": 1} if quick else {})
    try:
        seconds, _ = timed(lambda: list(map(model.partial_fit if parts[1:] else model.fit, parts)))
        return seconds, model.components_
    finally:
        get_reusable_executor().shutdown()  # Idle joblib workers would keep this process alive.


def learning(quick: bool, name: str = "patches8", kinds: Iterable[str] = LEARNING) -> Table:
    yield [f"learning {name}", "tool", "seconds", "held-out objective"]
    for kind in kinds:
        held_out = learning_rows(name, kind, 500 if quick else 20_000, held_out=True)
        options = {k: v for k, v in LEARNING[kind][0].items() if k != "positive_atoms"}
        alpha = 0 if kind == "OMP" else PATCHES[name][2]
        more = ["MiniBatchDictionaryLearning"] * (kind == "lasso")
        for tool in ("rpdask", "SPAMS trainDL", *more):
            seconds, atoms = in_own_process(learn, tool, name, kind, quick)
            problem = Problem(name, atoms, held_out, alpha, options)
            objective = problem.objectives(problem.coder().transform(held_out)).mean()
            yield [kind, tool, seconds, f"{objective:.5f}"]


def learning16(quick: bool) -> Table:
    return learning(quick, "patches16", ["lasso"])


def our_embedding_atoms(path: Path, n_atoms: int, n_nonzero: int) -> tuple[float, Any, float]:
    from benchmarks.scale import megabytes
    from rpdask import DictionaryLearning
    from rpdask.jobs.placement import Placement
    from rpdask.jobs.startup import connect

    model = DictionaryLearning(n_atoms, **omp(n_nonzero=n_nonzero), max_iter=30, random_state=0)
    with connect(Placement(workers=2, threads=1, memory_limit="2GB")) as client:
        return *timed(lambda: model.fit(path).components_), megabytes(client, "VmHWM")


def spams_embedding_atoms(
    path: Path, n_atoms: int, n_nonzero: int, seconds: float
) -> tuple[float, Any, float]:
    """A negative number of batches asks it to run for that many seconds."""
    rows, options = zarr.open_array(path)[:], {"K": n_atoms, "mode": 3, "lambda1": n_nonzero}
    run = timed(lambda: spams_learning([rows], -int(seconds) - 1, **options))
    return *run, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def embeddings(quick: bool) -> Table:
    """Two passes' worth of rows, from Zarr on two workers of 2 GB.

    SPAMS has the rows in memory, and as long as we took.
    """
    yield ["xlmr, 8192 atoms, 32 non-zeros", "seconds", "a process's peak MB", "held-out residual"]
    rows, sizes = (QUICK if quick else WORKLOADS["xlmr"]).rows(), (64, 4) if quick else (8192, 32)
    is_held_out = np.arange(len(rows)) % 50 == 0
    held_out = rows[is_held_out]
    with tempfile.TemporaryDirectory() as folder:
        path, d = Path(folder, "rows.zarr"), rows.shape[1]
        zarr.create_array(path, data=rows[~is_held_out], chunks=(CHUNK_VALUES // d, d))
        ours = in_own_process(our_embedding_atoms, path, *sizes)
        theirs = in_own_process(spams_embedding_atoms, path, *sizes, ours[0])
    for tool, (seconds, atoms, peak) in {"rpdask": ours, "SPAMS trainDL": theirs}.items():
        problem = Problem(tool, atoms, held_out, options=omp(n_nonzero=sizes[1]))
        error = 2 * problem.objectives(problem.coder().transform(held_out)).mean()
        # As a share of the rows' variance.
        yield [tool, seconds, peak, f"{error / held_out.var(axis=0, dtype=float).sum():.4f}"]


USUAL = throughput, pursuit, masked, unmixing, single, stored, no_gram, learning
PARTS = {part.__name__: part for part in (*USUAL, learning16, embeddings)}

if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS)[: len(USUAL)])
    parser.add_argument("--threads", type=int, help="for every tool; by default, all cores")
    args = parser.parse_args()
    os.environ.update(peer_environment())
    count = str(args.threads or threads())
    pools = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "DASK_NUM_WORKERS"
    os.environ.update(dict.fromkeys(pools, count))
    print(f"{hardware()}; threads for each tool: {count}\n")
    for part in args.parts:
        table = PARTS[part](args.quick)
        print_table(next(table), table)
