"""Small versions of benchmarks/zoo.py, and the inputs on which a fit once went wrong."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from benchmarks.kinds import MADE, word_counts
from benchmarks.zoo import CHECKS, Case, flagged
from rpdask import RPHash
from tests.clustering.data import blobs

pytestmark = pytest.mark.filterwarnings("ignore:the data has no clear number")
KINDS = [kind for kind in MADE if "source code" not in kind]


def holds(case, *names):
    for name in names:
        value = CHECKS[name].measure(case)
        assert CHECKS[name].holds(value), (name, value)


@pytest.mark.parametrize("kind", KINDS)
def test_as_good_as_kmeans(kind):
    order = ("sorted", "shuffled")[KINDS.index(kind) % 2]
    holds(Case(kind, order, size=0.1), "error", "explained")


@pytest.mark.parametrize("kind", ["log-normal", "unequal radii", "cells, log counts"])
def test_no_cliffs(kind):
    case = Case(kind, "sorted", size=0.1)
    holds(case, "rounds", "auto", "init")
    assert max(CHECKS[name].measure(case) for name in ("stream", "merge")) < 1.1


@pytest.mark.parametrize(("kind", "size"), [("log-normal, wide", 1), ("flat, long", 0.11)])
def test_the_fit_goes_on_where_its_sketch_hides_the_clusters(kind, size):
    case = Case(kind, "sorted", size)
    holds(case, "error", "explained")
    assert case.default[0].model_.reads > 2


def test_plain_wide_clusters_take_two_reads_and_the_labels():
    assert RPHash(20, random_state=0).fit(blobs(9000, 500, 20)[0]).model_.reads == 2


@pytest.mark.parametrize(("d", "noise"), [(3, 0.2), (20, 0), (20, 0.02), (300, 0.2)])
def test_wide_clusters_are_no_outliers(d, noise):
    clean, stray = flagged(d, spread=3, noise=noise, size=0.2)
    assert clean <= 0.01
    assert stray >= 0.95


def test_topics_are_found_in_a_million_columns_with_little_memory():
    rows = word_counts(np.random.default_rng(0), 1000, 2**20, 5)
    RPHash(5, random_state=0).fit(rows)  # Compiling takes memory too.
    tracemalloc.start()
    model = RPHash(5, metric="cosine", random_state=0).fit(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * model.cluster_centers_.nbytes
    changes = np.flatnonzero(np.diff(model.labels_))
    assert len(changes) < 4 + 0.02 * rows.shape[0]


def test_a_sparse_init_is_not_made_worse():
    rows = sparse.random_array((2000, 3000), density=0.01, rng=0, format="csr")
    rows = sparse.csr_matrix((rows.data, rows.indices.astype("i4"), rows.indptr.astype("i4")))
    given = KMeans(10, random_state=0).fit(rows)
    assert RPHash(10, init=given.cluster_centers_).fit(rows).inertia_ <= given.inertia_ * (1 + 1e-9)


def test_rare_rows_among_repeats_get_centres():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(10, 4))[rng.integers(10, size=400_000)]
    rows[rng.choice(len(rows), 100, replace=False)] = rng.normal(size=(100, 4))
    model = RPHash(110, random_state=0).fit(rows)
    assert model.n_clusters_ == 110
    assert model.inertia_ < 1e-9


def test_rounded_values_are_no_clusters():
    rng = np.random.default_rng(0)
    mass = np.r_[rng.normal(3700, 430, 220), rng.normal(5080, 500, 120)]
    rows = np.c_[np.round(mass / 50) * 50, mass / 65 + rng.normal(140, 6, 340).round()]
    model = RPHash("auto", random_state=0).fit(rows)
    assert model.n_clusters_ == 2 or not model.model_.clear_k


@pytest.mark.parametrize("weight", [1e-200, 1e200])
def test_the_size_of_weights_changes_nothing(weight):
    rows, labels, _ = blobs(2000, 8, 20, sd=0.02)
    model = RPHash(20, random_state=0).fit(rows, sample_weight=np.full(len(rows), weight))
    assert adjusted_rand_score(labels, model.labels_) == 1


@pytest.mark.parametrize("batches", [1, 20])
def test_a_stream_is_no_copy_of_its_rows(batches):
    rows, model = np.random.default_rng(0).normal(size=(200, 5)), RPHash(8, random_state=0)
    for batch in np.split(rows, batches):
        model.partial_fit(batch)
    assert np.isin(rows[:, 0], model.model_.stream.means[:, 0]).mean() < 0.25
    assert model.score(rows) > 1.15 * RPHash(8, random_state=0).fit(rows).score(rows)
