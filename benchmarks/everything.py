"""Every feature through Python, the command line and YAML, and shapes that the scoreboard lacks.

Each time stands beside scikit-learn's for the same job on the same rows. Where scikit-learn has no
such feature, the yardstick is its plain k-means fit.
"""

import json
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import chdir
from dataclasses import dataclass
from functools import partial
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import yaml
import zarr
from sklearn.cluster import KMeans
from sklearn.decomposition import sparse_encode
from sklearn.preprocessing import normalize

from benchmarks.harness import arguments, hardware, print_table, timed
from benchmarks.workloads import blobs
from rpdask import RPHash, SparseCoder
from rpdask.jobs.mixture import Mixture


@dataclass(frozen=True)
class Feature:
    """The yardstick is source text, because it also runs as a script beside each command."""

    name: str
    command: str
    keys: dict[str, Any]
    # None where only commands have the feature.
    python: str | None
    yardstick: str


FIT = "KMeans(10, random_state=0).fit(X)"
FEATURES = (
    Feature("cluster", "cluster", {"k": 10}, "RPHash(10, random_state=0).fit(X)", FIT),
    Feature(
        "predict",
        "predict",
        {"model": "cluster.zarr"},
        "model.predict(X)",
        "pairwise_distances_argmin(X, atoms[:10])",
    ),
    Feature(
        "cosine",
        "cluster",
        {"k": 10, "metric": "cosine"},
        "RPHash(10, metric='cosine', random_state=0).fit(X)",
        "KMeans(10, random_state=0).fit(normalize(X))",
    ),
    Feature(
        "weights",
        "cluster",
        {"k": 10, "weights": "weights.npy"},
        "RPHash(10, random_state=0).fit(X, sample_weight=weights)",
        "KMeans(10, random_state=0).fit(X, sample_weight=weights)",
    ),
    Feature(
        "auto k",
        "cluster",
        {"k": "auto"},
        "RPHash('auto', random_state=0).fit(X)",
        "[KMeans(k, random_state=0).fit(X) for k in range(2, 21)]",
    ),
    Feature(
        "outliers",
        "cluster",
        {"k": 10, "outliers": True},
        "RPHash(10, outliers=True, random_state=0).fit(X)",
        FIT,
    ),
    Feature(
        "rare",
        "cluster",
        {"k": 10, "rare": True},
        "RPHash(10, rare=True, random_state=0).fit(X)",
        FIT,
    ),
    Feature(
        "scale",
        "cluster",
        {"k": 10, "scale": "standard"},
        "RPHash(10, scale='standard', random_state=0).fit(X)",
        "KMeans(10, random_state=0).fit(scale(X))",
    ),
    Feature(
        "init",
        "cluster",
        {"k": 10, "init": "cluster.zarr"},
        "RPHash(10, init=model, random_state=0).fit(X)",
        "KMeans(10, init=X[:10]).fit(X)",
    ),
    Feature(
        "Leech lattice",
        "cluster",
        {"k": 10, "lattice": "leech", "n_projections": "log"},
        "RPHash(10, lattice='leech', n_projections='log', random_state=0).fit(X)",
        FIT,
    ),
    Feature(
        "codes, density",
        "predict",
        {"model": "cluster.zarr", "codes": True, "density": True},
        "model.bucket_codes(X), model.density(X)",
        FIT,
    ),
    Feature(
        "inexact labels",
        "cluster",
        {"k": 10, "exact_labels": False},
        "RPHash(10, exact_labels=False, random_state=0).fit(X)",
        FIT,
    ),
    Feature(
        "skip invalid",
        "cluster",
        {"input": "holes.npy", "k": 10, "on_invalid": "skip"},
        "RPHash(10, on_invalid='skip', random_state=0).fit(holes)",
        "KMeans(10, random_state=0).fit(holes[~np.isnan(holes).any(axis=1)])",
    ),
    Feature(
        "CSV to CSV",
        "cluster",
        {"input": "rows.csv", "k": 10, "keep": ["text"], "output": "out.csv", "centers": "c.csv"},
        "RPHash(10, random_state=0).fit('rows.csv').labels_.compute()",
        "import pandas as pd; t = pd.read_csv('rows.csv'); "
        "t[['text']].assign(label=KMeans(10).fit_predict(t.iloc[:, :-1])).to_csv('plain.csv')",
    ),
    Feature(
        "partition",
        "cluster",
        {"k": 10, "partition": True, "output": "partition.parquet"},
        None,
        "import pandas as pd; pd.DataFrame({'v': list(X), 'label': KMeans(10).fit_predict(X)})"
        ".to_parquet('plain.parquet', partition_cols=['label'])",
    ),
    Feature(
        "keywords",
        "cluster",
        {"input": "rows.csv", "k": 10, "text_column": "text"},
        None,
        "import pandas as pd; from sklearn.feature_extraction.text import TfidfVectorizer; "
        "t = pd.read_csv('rows.csv'); labels = KMeans(10).fit_predict(t.iloc[:, :-1]); "
        "TfidfVectorizer().fit_transform(t.text.groupby(labels).agg(' '.join))",
    ),
    Feature("report", "report", {"result": "keywords.zarr", "output": "report.html"}, None, FIT),
    Feature(
        "dedup",
        "dedup",
        {"threshold": 0.9},
        "find_duplicates(X, threshold=0.9)",
        "np.tril(cosine_similarity(X) >= 0.9, -1).any(axis=1)",
    ),
    Feature(
        "dedup against",
        "dedup",
        {"threshold": 0.9, "against": "atoms.npy"},
        "find_duplicates(X, threshold=0.9, against=atoms)",
        "(cosine_similarity(X, atoms) >= 0.9).any(axis=1)",
    ),
    Feature(
        "select",
        "select",
        {"size": 100},
        "select(X, size=100, random_state=0)",
        "pairwise_distances_argmin(KMeans(100, random_state=0).fit(X).cluster_centers_, X)",
    ),
    Feature(
        "list of k",
        "cluster",
        {"k": [5, 10, 20], "output": "k{k}.zarr"},
        "[RPHash(k, random_state=0).fit(X) for k in (5, 10, 20)]",
        "[KMeans(k, random_state=0).fit(X) for k in (5, 10, 20)]",
    ),
    Feature(
        "stream",
        "stream",
        {"k": 10},
        "RPHash(10, random_state=0).partial_fit(X).cluster_centers_",
        "MiniBatchKMeans(10, random_state=0).partial_fit(X)",
    ),
    Feature("summarize", "summarize", {"k": 10}, "RPHash(10, random_state=0).summarize(X)", FIT),
    Feature(
        "merge",
        "merge",
        {"k": 10, "summaries": ["summarize.zarr"]},
        "RPHash(10, random_state=0).merge([summary])",
        FIT,
    ),
    Feature(
        "encode",
        "encode",
        {"dictionary": "atoms.npy", "alpha": 0.5},
        "SparseCoder(atoms, alpha=0.5).fit().transform(X)",
        "sparse_encode(X, atoms, algorithm='lasso_cd', alpha=0.5)",
    ),
    Feature(
        "OMP",
        "encode",
        {"dictionary": "atoms.npy", "algorithm": "omp", "n_nonzero": 5},
        "SparseCoder(atoms, algorithm='omp', n_nonzero=5).fit().transform(X)",
        "sparse_encode(X, atoms, algorithm='omp', n_nonzero_coefs=5)",
    ),
    Feature(
        "unmix",
        "encode",
        {"dictionary": "atoms.npy", "alpha": 0, "positive": True, "sum_to_one": True},
        "SparseCoder(atoms, alpha=0, positive=True, sum_to_one=True).fit().transform(X)",
        "from scipy.optimize import nnls; A = np.vstack([atoms.T, np.full(64, 1e3)]); "
        "[nnls(A, np.append(x, 1e3)) for x in X]",
    ),
    Feature(
        "missing values",
        "encode",
        {"input": "holes.npy", "dictionary": "atoms.npy", "alpha": 0.5, "nan_is_missing": True},
        "SparseCoder(atoms, alpha=0.5).fit().transform(holes, mask=holes == holes)",
        "sparse_encode(X, atoms, algorithm='lasso_cd', alpha=0.5)",
    ),
    Feature(
        "dense codes",
        "encode",
        {"dictionary": "atoms.npy", "alpha": 0.5, "dense": True},
        "SparseCoder(atoms, alpha=0.5, dense=True).fit().transform(X)",
        "sparse_encode(X, atoms, algorithm='lasso_cd', alpha=0.5)",
    ),
    Feature(
        "learn",
        "learn",
        {"atoms": 64, "alpha": 0.5},
        "DictionaryLearning(64, alpha=0.5, random_state=0).fit(X)",
        "MiniBatchDictionaryLearning(64, alpha=0.5, fit_algorithm='cd', max_iter=3).fit(X)",
    ),
    Feature(
        "learn with OMP",
        "learn",
        {"atoms": 64, "algorithm": "omp", "n_nonzero": 5, "positive_atoms": True},
        "DictionaryLearning(64, algorithm='omp', n_nonzero=5, positive_atoms=True).fit(X)",
        "MiniBatchDictionaryLearning(64, alpha=0.5, fit_algorithm='cd', max_iter=3).fit(X)",
    ),
    Feature(
        "learn in parts",
        "learn",
        {"atoms": 64, "alpha": 0.5, "partial": True},
        "DictionaryLearning(64, alpha=0.5, random_state=0).partial_fit(X)",
        "MiniBatchDictionaryLearning(64, alpha=0.5, fit_algorithm='cd').partial_fit(X)",
    ),
    Feature(
        "generate",
        "generate",
        {"rows": 1000, "columns": 32, "k": 10},
        None,
        "from sklearn.datasets import make_blobs; np.save('plain.npy', make_blobs(1000, 32)[0])",
    ),
    Feature(
        "convert",
        "convert",
        {},
        "with claim('copy.zarr', overwrite=True) as output: write_rows(output, X)",
        "import zarr; zarr.create_array('plain.zarr', data=X, overwrite=True)",
    ),
)

SCIKIT_LEARN = """
import numpy as np
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.decomposition import MiniBatchDictionaryLearning, sparse_encode
from sklearn.metrics import pairwise_distances_argmin
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import normalize, scale
X, atoms, weights, holes = (np.load(f"{n}.npy") for n in ("rows", "atoms", "weights", "holes"))
"""
RPDASK = """
from rpdask import DictionaryLearning, RPHash, SparseCoder, find_duplicates, select
from rpdask.results.rows import write_rows
from rpdask.results.staging import claim
model, summary = RPHash(10, random_state=0).fit(X), RPHash(10, random_state=0).summarize(X)
"""


def shuffled(n: int, d: int, k: int) -> np.ndarray:
    rows = blobs(Mixture(n, d, k, sd=0.4, seed=7))
    return np.random.default_rng(0).permutation(rows)


def atoms_like(rows: Any, count: int) -> np.ndarray:
    some = rows[:count]
    return normalize(np.float32(some.toarray() if scipy.sparse.issparse(some) else some))


def save_small_input() -> None:
    rows = shuffled(1064, 32, 10)
    np.save("rows.npy", rows[64:])
    np.save("atoms.npy", atoms_like(rows, 64))
    np.save("weights.npy", np.random.default_rng(0).uniform(0.5, 2, 1000))
    np.save("holes.npy", np.where(rows[64:] > 1.8, np.nan, rows[64:]))
    texts = [" ".join(f"w{column}" for column in row.argsort()[:8]) for row in rows[64:]]
    pd.DataFrame(rows[64:]).add_prefix("x").assign(text=texts).to_csv("rows.csv", index=False)


def best(work: Callable[[], Any], clock: Callable[[], float]) -> tuple[float, Any]:
    """The fastest of up to five runs, as many as start within a second, and the result."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < 1:
        start = clock()
        result = work()
        times.append(clock() - start)
    return min(times), result


def in_python(features: tuple[Feature, ...], clock: Callable[[], float]) -> Iterator[list[Any]]:
    names: dict[str, Any] = {}
    exec(SCIKIT_LEARN + RPDASK, names)
    for feature in (each for each in features if each.python):
        exec(feature.python, names)  # Compiles.
        ours, theirs = (
            best(partial(exec, compile(code, feature.name, "exec"), names), clock)[0]
            for code in (feature.python, feature.yardstick)
        )
        yield [feature.name, 1e3 * ours, 1e3 * theirs, ours / theirs]


def step_of(feature: Feature) -> dict[str, Any]:
    source = {} if feature.command in ("merge", "report", "generate") else {"input": "rows.npy"}
    # The model comes before the input on a command line.
    keys = {"output": f"{feature.name}.zarr", **feature.keys}
    return keys | source | keys


def command_line(feature: Feature) -> list[str]:
    words = [feature.command, "--overwrite"]
    for key, value in step_of(feature).items():
        text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        flag = "-k" if key == "k" else f"--{'no-' * (value is False)}{key.replace('_', '-')}"
        is_positional = key in ("model", "input", "summaries", "result")
        words += [text] if is_positional else [flag] if isinstance(value, bool) else [flag, text]
    return words


def python(*words: str) -> tuple[float, str]:
    return timed(partial(subprocess.check_output, [sys.executable, *words], text=True))


def as_processes(features: tuple[Feature, ...]) -> Iterator[list[Any]]:
    def batch() -> tuple[float, str]:
        with open("all.yaml", "w") as file:
            yaml.safe_dump({"steps": [{each.command: step_of(each)} for each in features]}, file)
        return python("-m", "rpdask", "run", "all.yaml", "--json")

    batch()  # Compiles.
    with chdir(mkdtemp(dir=".")):  # In the same folder, a batch would skip its steps.
        save_small_input()
        events = list(map(json.loads, batch()[1].splitlines()))
    steps = [event["seconds"] for event in events if event["kind"] == "result"]
    for feature, step in zip(features, steps, strict=True):
        ours = python("-m", "rpdask", *command_line(feature), "--quiet")[0]
        theirs = python("-W", "ignore", "-c", SCIKIT_LEARN + feature.yardstick)[0]
        yield [feature.name, step, ours, theirs, ours / theirs]


def word_counts(n: int, d: int, k: int) -> scipy.sparse.csr_array:
    """Rows of 30 words, half from the row's topic and half from anywhere."""
    random = np.random.default_rng(0)
    topics = random.integers(d, size=(k, 100), dtype=np.int32)
    words = topics[random.integers(k, size=(n, 1)), random.integers(100, size=(n, 30))]
    words[:, 15:] = random.integers(d, size=(n, 15))
    places = np.arange(n, dtype=np.int32).repeat(30), words.ravel()
    return scipy.sparse.csr_array((np.ones(30 * n, np.float32), places), shape=(n, d))


def as_bytes(n: int, d: int, k: int) -> np.ndarray:
    return (shuffled(n, d, k) * 40 + 128).clip(0, 255).astype(np.uint8)


def in_tiny_chunks(n: int, d: int, k: int) -> zarr.Array:
    return zarr.create_array("tiny.zarr", data=shuffled(n, d, k), chunks=(100, d), overwrite=True)


SHAPES: dict[str, tuple[Callable[[int, int, int], Any], int, int, int]] = {
    "d = 3": (shuffled, 1_000_000, 3, 20),
    "d = 4096": (shuffled, 10_000, 4096, 20),
    "k = 2": (shuffled, 500_000, 64, 2),
    "uint8": (as_bytes, 200_000, 128, 50),
    "float16": (lambda *size: np.float16(shuffled(*size)), 200_000, 128, 50),
    "sparse": (word_counts, 100_000, 5000, 20),
    "chunks of 100 rows": (in_tiny_chunks, 100_000, 64, 20),
}


def loaded(rows: Any) -> Any:
    """What scikit-learn is fastest on. It would make float64 of other types."""
    return rows if scipy.sparse.issparse(rows) else np.asarray(rows[:], np.float32)


def clustering(rows: Any, k: int, clock: Callable[[], float]) -> list[float]:
    RPHash(k, random_state=0).fit(rows)  # Compiles.
    ours, model = best(lambda: RPHash(k, random_state=0).fit(rows), clock)
    theirs, peer = best(lambda: KMeans(k, random_state=0).fit(loaded(rows)), clock)
    return [ours, theirs, ours / theirs, model.inertia_ / peer.inertia_]


def coding(rows: Any, clock: Callable[[], float]) -> list[float]:
    """With 128 atoms, and alpha a fifth of what would make a typical row's code zero."""
    few = loaded(rows[128:328])
    few = few.toarray() if scipy.sparse.issparse(few) else few
    atoms = atoms_like(rows, 128)
    alpha = float(np.median(np.abs(few @ atoms.T).max(axis=1))) / 5
    coder = SparseCoder(atoms, alpha=alpha).fit()
    coder.transform(rows[:200])  # Compiles.

    def encode() -> Any:
        codes = coder.transform(rows)
        return codes.compute() if hasattr(codes, "compute") else codes

    ours = best(encode, clock)[0] / rows.shape[0]
    peer = partial(sparse_encode, few, atoms, algorithm="lasso_cd", alpha=alpha)
    theirs = best(peer, clock)[0] / len(few)
    return [1e6 * ours, 1e6 * theirs, ours / theirs]


def in_shapes(shrink: int, measure: Callable[[Any, int], list[float]]) -> Iterator[list[Any]]:
    for name, (make, n, d, k) in SHAPES.items():
        n = max(1000, n // shrink)
        yield [name, f"{n:,} x {d:,}", *measure(make(n, d, k), k)]


def main() -> None:
    parts = ["python", "processes", "clustering", "coding"]
    parser = arguments(__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument(
        "--cpu", action="store_true", help="CPU time in place of Python's wall time"
    )
    options = parser.parse_args()
    clock = time.process_time if options.cpu else time.perf_counter
    features, shrink = (FEATURES[:2], 100) if options.quick else (FEATURES, 1)
    tables = {
        "python": (
            ["1,000 x 32 in Python", "rpdask, ms", "yardstick, ms", "ratio"],
            in_python(features, clock),
        ),
        "processes": (
            ["1,000 x 32 from a file", "YAML step, s", "command, s", "script, s", "ratio"],
            as_processes(features),
        ),
        "clustering": (
            ["clustering", "size", "rpdask, s", "KMeans, s", "ratio", "error ratio"],
            in_shapes(shrink, partial(clustering, clock=clock)),
        ),
        "coding": (
            ["coding", "size", "rpdask, us a row", "sparse_encode, us a row", "ratio"],
            in_shapes(5 * shrink, lambda rows, _: coding(rows, clock)),
        ),
    }
    print(hardware(), end="\n\n")
    warnings.filterwarnings("ignore", module="sklearn")
    with TemporaryDirectory() as folder, chdir(folder):
        save_small_input()
        for part in options.parts:
            print_table(*tables[part])


if __name__ == "__main__":
    main()
