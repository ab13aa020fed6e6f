"""The same job for each tool: a Zarr array to centres and a label for every row.

Tools run at their defaults, unless a comment names a setting that serves them better. Each
imports its own library, so that a process holds only the tool under test.
"""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr

_SAMPLE_PER_CENTER = 64


@dataclass(frozen=True)
class Job:
    path: Path
    k: int
    metric: str = "euclidean"
    seed: int = 0

    @property
    def cosine(self) -> bool:
        return self.metric == "cosine"

    @property
    def array(self) -> zarr.Array:
        return zarr.open_array(self.path, mode="r")

    def prepare(self, rows: np.ndarray) -> np.ndarray:
        """Rows as the peers need them: float32, and of length 1 under the cosine metric."""
        rows = rows.astype(np.float32, copy=False)
        if not self.cosine:
            return rows
        lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
        return rows / np.maximum(lengths, np.finfo(np.float32).tiny)[:, None]

    def rows(self) -> np.ndarray:
        return self.prepare(self.array[:])

    def chunks(self) -> list[Callable[[], np.ndarray]]:
        array = self.array
        return [lambda i=i: self.prepare(array.blocks[i]) for i in range(array.nchunks)]


@dataclass(frozen=True)
class Outcome:
    centers: np.ndarray | None = None
    labels: np.ndarray | None = None
    phases: dict[str, float] = field(default_factory=dict)
    compiled: bool = False


def rpdask(job: Job, **options: Any) -> Outcome:
    from rpdask import RPHash, progress
    from rpdask.graphs.events import listening

    events: list[dict] = []
    with listening(events.append), progress("quiet") as run:
        model = RPHash(n_clusters=job.k, metric=job.metric, random_state=job.seed, **options)
        labels = np.asarray(model.fit(str(job.path)).labels_)
    compiled = any(event["kind"] == "compiling" for event in events)
    return Outcome(model.cluster_centers_, labels, dict(run.seconds), compiled)


def superkmeans(job: Job, **options: Any) -> Outcome:
    from superkmeans import SuperKMeans

    rows = job.rows()
    model = SuperKMeans(job.k, rows.shape[1], seed=job.seed, angular=job.cosine, **options)
    centers = model.train(rows)
    # Its quickest labelling, though not an exact one.
    return Outcome(centers, model.assign_training_points(rows, centers))


def rabitqlib(estimator: str, job: Job) -> Outcome:
    import rabitqlib

    rows = job.rows()
    # Its default of 25 rounds on all rows takes several times as long, for much the same error.
    brief = {"niter": 10, "max_points_per_centroid": 256}
    make = getattr(rabitqlib, estimator)
    model = make(rows.shape[1], job.k, seed=job.seed, spherical=job.cosine, **brief)
    model.train(rows)
    return Outcome(model.centroids, model.assignments)


def trained_faiss(
    rows: np.ndarray, k: int, seed: int = 0, cosine: bool = False, estimator: str = "Kmeans"
) -> Any:
    import faiss

    model = getattr(faiss, estimator)(rows.shape[1], k, seed=seed, spherical=cosine)
    model.train(rows)
    return model


def faiss(job: Job, estimator: str = "Kmeans") -> Outcome:
    rows = job.rows()
    model = trained_faiss(rows, job.k, job.seed, job.cosine, estimator)
    return Outcome(model.centroids, model.assign(rows)[1])


def faiss_on_sample(job: Job) -> Outcome:
    """The usual answer to data beyond memory: one read for a sample, another for the labels."""
    share = _SAMPLE_PER_CENTER * job.k / job.array.shape[0]
    random = np.random.default_rng(job.seed).random
    chunks = (read() for read in job.chunks())
    sample = np.concatenate([chunk[random(len(chunk)) < share] for chunk in chunks])
    model = trained_faiss(sample, job.k, job.seed, job.cosine)
    labels = np.concatenate([model.assign(read())[1] for read in job.chunks()])
    return Outcome(model.centroids, labels)


def scikit_learn(estimator: str, job: Job) -> Outcome:
    from sklearn import cluster

    model = getattr(cluster, estimator)(job.k, random_state=job.seed).fit(job.rows())
    return Outcome(model.cluster_centers_, model.labels_)


def dask_ml(job: Job) -> Outcome:
    import dask.array as da
    from dask_ml.cluster import KMeans

    from rpdask.graphs.blas import one_blas_thread

    # Persisted, as its manual advises, or it would read the rows again in every step.
    rows = da.from_zarr(str(job.path)).map_blocks(job.prepare, dtype=np.float32).persist()
    # Dask's threads fill the cores.
    with one_blas_thread:
        model = KMeans(job.k, random_state=job.seed).fit(rows)
        return Outcome(model.cluster_centers_, np.asarray(model.labels_))


def floor(job: Job) -> Outcome:
    """One read and the matrix product that plain labelling needs, with nothing else."""
    from dask.system import CPU_COUNT

    from rpdask.graphs.blas import one_blas_thread

    centers = np.ones((job.array.shape[1], job.k), np.float32)

    def multiply(read: Callable[[], np.ndarray]) -> None:
        rows = read()
        tile = max(512, 2**18 // job.k)
        for start in range(0, len(rows), tile):
            rows[start : start + tile] @ centers

    with one_blas_thread, ThreadPoolExecutor(CPU_COUNT) as pool:
        list(pool.map(multiply, job.chunks()))
    return Outcome()


TOOLS: dict[str, Callable[..., Outcome]] = {
    "rpdask": rpdask,
    "superkmeans": superkmeans,
    # Final centres at full precision cost it no time, and lower its error.
    "superkmeans-rabitq": partial(
        superkmeans, quantizer="rabitq", full_precision_final_centroids=True
    ),
    "rabitq-kmeans": partial(rabitqlib, "RaBitQKMeans"),
    "qg-kmeans": partial(rabitqlib, "QGKMeans"),
    "faiss": faiss,
    "faiss-super": partial(faiss, estimator="SuperKmeans"),
    "faiss-sample": faiss_on_sample,
    "minibatch": partial(scikit_learn, "MiniBatchKMeans"),
    "scikit-learn": partial(scikit_learn, "KMeans"),
    "dask-ml": dask_ml,
    "floor": floor,
}
SLOW = ("scikit-learn", "dask-ml")


def tool_named(name: str) -> Callable[[Job], Outcome]:
    """One of TOOLS, or rpdask with -N for max_iter=N, and then -inexact for exact_labels=False."""
    if name in TOOLS:
        return TOOLS[name]
    if not (found := re.fullmatch(r"rpdask(?:-(\d+))?(-inexact)?", name)):
        raise ValueError(f"a tool is rpdask[-N][-inexact] or {', '.join(TOOLS)}, not {name!r}")
    options = {"exact_labels": False} if found[2] else {}
    return partial(rpdask, **options, **({"max_iter": int(found[1])} if found[1] else {}))
