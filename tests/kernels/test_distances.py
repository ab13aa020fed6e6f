"""Each clustering kernel against a slow reference, on shapes around the vector's edges."""

import os
import subprocess
import sys

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from rpdask.clustering.search.groups import Groups
from rpdask.clustering.search.partition import Partition
from rpdask.clustering.search.splits import Splits
from rpdask.kernels.distances import pairwise
from rpdask.nearest.neighbours import nearest_neighbours
from rpdask.nearest.ranking import two_nearest


def problem(seed):
    rng = np.random.default_rng(seed)
    n, d, k = rng.integers(1, 70), rng.integers(1, 40), rng.integers(2, 30)
    return rng.standard_normal((n, d), np.float32), rng.standard_normal((k, d), np.float32)


def test_products_distances_and_the_two_nearest():
    for rows, centres in map(problem, range(200)):
        squares = cdist(centres, rows, "sqeuclidean")
        np.testing.assert_allclose(pairwise(rows, centres, False), centres @ rows.T, atol=1e-4)
        np.testing.assert_allclose(pairwise(rows, centres, True), squares, rtol=1e-5)
        some = np.arange(len(centres))[::-3].copy()
        np.testing.assert_allclose(pairwise(rows, centres, True, some), squares[some], rtol=1e-5)
        ids, distances = two_nearest(rows, centres)
        assert np.array_equal(ids, np.argsort(squares.T)[:, :2])
        np.testing.assert_allclose(distances, np.sort(squares.T)[:, :2], rtol=1e-4)


def test_the_same_on_a_generic_processor(tmp_path):
    check = (
        "from tests.kernels.test_distances import *; test_products_distances_and_the_two_nearest()"
    )
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    root = os.path.join(os.path.dirname(__file__), "..", "..")
    subprocess.run([sys.executable, "-c", check], env=os.environ | generic, cwd=root, check=True)


@pytest.mark.parametrize(("count", "recall"), [(300, 1), (5000, 0.99)])
def test_neighbours(count, recall):
    means = np.random.default_rng(0).standard_normal((count, 4))
    found = nearest_neighbours(means, 8)[:300]
    true = np.argsort(cdist(means[:300], means))[:, :8]
    assert np.array_equal(found[:, 0], np.arange(300))
    assert np.mean([np.isin(a, b).mean() for a, b in zip(found, true, strict=True)]) >= recall


@pytest.mark.parametrize("offset", [0, 1e4])
def test_neighbours_of_wide_means_even_far_from_zero(offset):
    means = (np.random.default_rng(0).standard_normal((300, 20)) + offset).astype(np.float32)
    squares = cdist(means, means, "sqeuclidean")
    found = np.take_along_axis(squares, nearest_neighbours(means, 8), axis=1)
    np.testing.assert_allclose(np.sort(found), np.sort(squares)[:, :8], rtol=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_moves_keep_their_books(seed):
    """After every kind of move, the running error and means equal those worked out afresh."""
    rng = np.random.default_rng(seed)
    points = Groups.of_rows(rng.standard_normal((2000, 3), np.float32), rng.lognormal(size=2000))
    partition = Partition.around(points.means[:60], points)
    start = partition.error
    assert partition.improve() > 0
    splits = Splits(partition, rng)
    best = splits.gains[:60].argmax(keepdims=True)
    grown = splits.taken(best)
    assert partition.error - grown.error == pytest.approx(splits.gains[best[0]], rel=1e-3)
    for moved in (partition, grown.shrunk(40)):
        fresh = Partition(points, moved.labels)
        assert moved.error == pytest.approx(fresh.error, rel=1e-9)
        np.testing.assert_allclose(moved.means, fresh.means, atol=1e-9)
    assert partition.error < start
