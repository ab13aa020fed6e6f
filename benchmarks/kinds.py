"""Kinds of data for the zoo. Each comes sorted, by class where it has classes.

A maker takes a generator and a size, 1 for the benchmark and less for the tests, and returns the
rows and k.
"""

import sysconfig
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn import datasets
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer, TfidfVectorizer

from benchmarks.workloads import WORKLOADS


def classes(rng, n, k, skew=0.0):
    shares = np.arange(1, k + 1) ** -skew
    return np.sort(rng.choice(k, int(n), p=shares / shares.sum()))


def blobs(n, d, k, sd, skew=0.0, noise="standard_normal", **shape):
    """`sd` is one number, or the least and the greatest among the clusters."""

    def make(rng, size):
        labels, spreads = classes(rng, n * size, k, skew), np.geomspace(*np.resize(sd, 2), k)
        draws = getattr(rng, noise)(size=(len(labels), d), **shape)
        centres = rng.uniform(-1, 1, (k, d))
        return (centres[labels] + rng.permutation(spreads)[labels, None] * draws).astype("f4"), k

    return make


def featureless(n, d, k, draw):
    def make(rng, size):
        rows = draw(rng, (int(n * size), d))
        return rows[np.argsort(rows[:, 0])], k

    return make


def word_counts(rng, n, words, k, length=60):
    """Half of a text's words come from its topic's hundred, and half from Zipf's law."""
    labels = classes(rng, n, k)
    common, own = 1 / np.arange(1, words + 1), 1 / np.arange(1, 101)
    shape, topics = (len(labels), length), rng.integers(200, words, size=(k, 100))
    used = np.where(
        rng.random(shape) < 0.5,
        topics[labels[:, None], rng.choice(100, shape, p=own / own.sum())],
        rng.choice(words, shape, p=common / common.sum()),
    )
    entries = np.ones(used.size, "f4"), (np.repeat(np.arange(len(used)), length), used.ravel())
    return sparse.csr_matrix(entries, (len(used), words))


def topics(n, words, k, tfidf=True, dense=False):
    def make(rng, size):
        rows = word_counts(rng, n * size, words, k)
        rows = TfidfTransformer().fit_transform(rows).astype("f4").tocsr() if tfidf else rows
        return rows.toarray() if dense else rows, k

    return make


def source_code(k, vectorizer):
    """Passages of Python's own library, in the order of their files."""

    def make(rng, size):
        files = sorted(Path(sysconfig.get_paths()["stdlib"]).glob("**/*.py"))
        texts = [f.read_text("utf-8", "ignore") for f in files if "site-packages" not in f.parts]
        passages = [text[i : i + 2000] for text in texts for i in range(0, len(text) - 800, 2000)]
        rows = vectorizer.fit_transform(passages[: int(12_000 * size)])
        return rows[np.diff(rows.indptr) > 0], k

    return make


def one_hot(n, levels, k, dense):
    """Eight categories, each of which takes its class's level three times in five."""

    def make(rng, size):
        labels = classes(rng, n * size, k, 0.7)
        shape, usual = (len(labels), 8), rng.integers(levels, size=(k, 8))
        chosen = np.where(rng.random(shape) < 0.6, usual[labels], rng.zipf(1.5, shape) % levels)
        places = np.repeat(np.arange(len(labels)), 8), (chosen + levels * np.arange(8)).ravel()
        rows = sparse.csr_matrix((np.ones(chosen.size, "f4"), places), (len(labels), 8 * levels))
        return rows.toarray() if dense else rows, k

    return make


def cell_counts(rng, size):
    """Logarithms of Poisson counts, as from single cells."""
    labels = classes(rng, 10_000 * size, 15, 1.0)
    rates = rng.lognormal(-3, 1.5, 2000) * rng.lognormal(0, 0.6, (15, 2000))
    counts = rng.poisson(rates[labels] * rng.lognormal(0, 0.3, (len(labels), 1)))
    return sparse.csr_matrix(np.log1p(counts, dtype="f4")), 15


def repeated(rng, size):
    """Ten rows over and over, and 200 that come once."""
    rows = rng.normal(size=(10, 4)).astype("f4")[classes(rng, 1_000_000 * size, 10)]
    rows[rng.choice(len(rows), 200, replace=False)] = rng.normal(size=(200, 4))
    return rows, 50


def late_directions(rng, size):
    """Each class varies in columns of its own."""
    labels = classes(rng, 30_000 * size, 40)
    rows = 0.1 * rng.standard_normal((len(labels), 400), "f4")
    own = 10 * labels[:, None] + np.arange(10)
    rows[np.arange(len(labels))[:, None], own] += 1 + rng.standard_normal(own.shape)
    return rows, 60


def changed(make, change):
    def remake(rng, size):
        rows, k = make(rng, size)
        return change(rows), k

    return remake


def table(load, k):
    def make(rng, size):
        data = load()
        return data.data[np.argsort(data.target, kind="stable")], k

    return make


def workload(name, most, k=None):
    return lambda rng, size: (WORKLOADS[name].rows()[: int(most * size)], k or WORKLOADS[name].k)


def _normal(rng, shape):
    return rng.standard_normal(shape, "f4")


def _decaying(rng, shape):
    return _normal(rng, shape) / np.arange(1, shape[1] + 1, dtype="f4") ** 0.25


_UNITS = np.geomspace(1e-3, 1e3, 12)

MADE = {
    "topics, TF-IDF": topics(20_000, 20_000, 20),
    "200 topics, TF-IDF": topics(20_000, 20_000, 200),
    "topics, counts": topics(20_000, 20_000, 50, tfidf=False),
    "topics, dense TF-IDF": topics(8000, 3000, 30, dense=True),
    "source code, TF-IDF": source_code(
        20, TfidfVectorizer(min_df=3, sublinear_tf=True, dtype=np.float32)
    ),
    "source code, hashed": source_code(100, HashingVectorizer(n_features=2**18, dtype=np.float32)),
    "cells, log counts": cell_counts,
    "one-hot, dense": one_hot(30_000, 40, 30, dense=True),
    "one-hot, sparse": one_hot(50_000, 1000, 50, dense=False),
    "log-normal": featureless(100_000, 4, 20, lambda rng, s: rng.lognormal(0, 2, s)),
    "log-normal, wide": featureless(20_000, 300, 50, lambda rng, s: rng.lognormal(0, 2, s)),
    "Pareto": featureless(200_000, 2, 100, lambda rng, s: rng.pareto(1.5, s)),
    "Student's t blobs": blobs(50_000, 16, 30, 0.15, noise="standard_t", df=2.5),
    "rounded blobs": changed(blobs(100_000, 3, 12, 0.2), lambda rows: np.round(5 * rows)),
    "ratings": featureless(50_000, 10, 25, lambda rng, s: rng.binomial(4, 0.6, s).astype("u1")),
    "bits": changed(blobs(30_000, 256, 40, 1.5), lambda rows: rows > 0),
    "repeated rows": repeated,
    "unequal radii": blobs(50_000, 20, 30, (0.03, 0.5)),
    "unequal sizes": blobs(100_000, 64, 60, 0.35, skew=1.3),
    "mixed units": changed(blobs(50_000, 12, 20, 0.2), lambda rows: rows * _UNITS + 1e4),
    "late directions": late_directions,
    "flat, 1000 columns": featureless(10_000, 1000, 20, _normal),
    "flat, long": featureless(200_000, 200, 10, _normal),
    "slow decay": featureless(40_000, 512, 100, _decaying),
    "faint blobs": blobs(30_000, 600, 50, 4.0),
    "1 column": featureless(200_000, 1, 30, _normal),
    "uniform square": featureless(200_000, 2, 100, lambda rng, s: rng.random(s)),
    "10,000 columns": blobs(2000, 10_000, 12, 3.0),
    "digits": table(datasets.load_digits, 10),
    "breast cancer": table(datasets.load_breast_cancer, 12),
    "wine": table(datasets.load_wine, 5),
    "diabetes": table(datasets.load_diabetes, 8),
}
# These need the workloads' files.
FETCHED = {
    "randhie": workload("randhie", 20_190),
    "pixels": workload("pixels", 300_000),
    "patches": workload("patches", 50_000, 100),
    "fashion": workload("fashion", 30_000, 50),
    "gpt2": workload("gpt2", 20_000, 100),
    "minilm": workload("minilm", 30_522),
}
KINDS = MADE | FETCHED
