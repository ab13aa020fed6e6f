"""Screens may only save time: whatever they rule out must truly be farther."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from rpdask.kernels.jit import HAS_VNNI, MULTIPLIES_BYTES
from rpdask.kernels.nearest.exact import open_contest
from rpdask.kernels.nearest.rounding import RUN, SHIFT, rounded
from rpdask.nearest.centres import Centres
from rpdask.nearest.scaling import squared_lengths
from rpdask.nearest.screens import Screen

needs_bytes = pytest.mark.skipif(not MULTIPLIES_BYTES, reason="needs AVX2")

KINDS = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "signs": lambda rng, shape: rng.choice([-1.0, 1.0], shape),
    "parallel": lambda rng, shape: rng.standard_normal((shape[0], 1)) + 0.01 * rng.random(shape),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape),
    "sparse": lambda rng, shape: rng.random(shape) * (rng.random(shape) < 0.02),
    "all scales": lambda rng, shape: (
        rng.standard_normal(shape) * 10.0 ** rng.integers(-25, 6, (shape[0], 1))
    ),
    "few directions": lambda rng, shape: (
        rng.standard_normal(shape) * 0.8 ** np.minimum(np.arange(shape[1]), 30)
    ),
    "ties": lambda rng, shape: rng.integers(0, 2, shape) * (np.arange(shape[1]) < 9),
}


def draw(kind, seed, rows):
    rng = np.random.default_rng(seed)
    count, width = rng.integers(200, 300), rng.integers(82, 300)
    values = KINDS[kind](rng, (rows + count, width)).astype(np.float32)
    return values[:rows], values[rows:]


@pytest.mark.parametrize("kind", KINDS)
def test_bytes_stay_within_their_limits_and_their_doubts(kind):
    for seed in range(5):
        rows = draw(kind, seed, 40)[0]
        made = rounded(rows, unsigned=False)
        whole = made.words.view(np.int8).astype(np.int64)
        assert np.abs(whole).max() <= SHIFT
        assert np.array_equal(whole.sum(axis=1), made.sums)
        for run in np.split(whole, range(RUN, whole.shape[1], RUN), axis=1):
            assert (run.reshape(len(run), -1, 2, 2) ** 2).sum(axis=(1, 3)).max() < 2**15
        rough, exact = whole * made.steps[:, None].astype(float), rows.astype(float)
        misses = np.abs(rough @ rough.T - exact @ exact.T)
        assert (misses <= 1.001 * np.outer(made.doubts.astype(float), made.doubts)).all()


@needs_bytes
@pytest.mark.parametrize("kind", KINDS)
def test_a_screen_that_never_gives_up_finds_the_nearest(kind):
    for seed in range(8):
        rows, centres = draw(kind, seed, 37 + seed)
        directions = np.linalg.svd(centres)[2][:16].astype(np.float32)
        squares = cdist(rows, centres, "sqeuclidean")
        for basis in (None, directions):
            screen = Screen(centres, squared_lengths(centres), basis)
            screen._crowded, contest = 1.0, open_contest(rows, centres, squared_lengths(rows))
            assert screen.rank(rows, contest) == len(rows)
            chosen = squares[np.arange(len(rows)), contest.ids[:, 0]]
            np.testing.assert_allclose(chosen, squares.min(axis=1), rtol=1e-12)
            np.testing.assert_allclose(contest.squares[:, 0], chosen, rtol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
def test_labels_are_those_of_float64(kind):
    for seed in range(3):
        rows, given = draw(kind, seed, 700)
        rows[:50] = (given[:50] + given[1:51]) / 2
        centres, squares = Centres(given, False), cdist(rows, given, "sqeuclidean")
        ((_, tile),) = centres.tiles(rows)
        labels, found = centres.nearest(tile)
        np.testing.assert_allclose(found, squares.min(axis=1), rtol=1e-12)
        if kind == "ties":
            assert np.array_equal(labels, squares.argmin(axis=1))


@needs_bytes
@pytest.mark.parametrize(("kind", "narrows"), [("few directions", True), ("normal", False)])
def test_directions_are_left_out_only_where_that_pays(kind, narrows):
    values = KINDS[kind](np.random.default_rng(0), (1200, 256)).astype(np.float32)
    screen = Screen.narrow(values[:1000], squared_lengths(values[:1000]), values[1000:])
    assert (screen is not None) == narrows


@needs_bytes
def test_a_screen_gives_up_on_centres_that_bytes_cannot_tell_apart():
    values = 100 + np.random.default_rng(0).standard_normal((1200, 64), np.float32)
    centres, rows = values[:200], values[200:]
    screen = Screen(centres, squared_lengths(centres))
    assert screen.rank(rows, open_contest(rows, centres, squared_lengths(rows))) < 100


def test_float32_rows_against_float64_centres_far_from_zero():
    rng = np.random.default_rng(0)
    given, rows = 1e6 + rng.random((20, 3)), (1e6 + rng.random((2000, 3))).astype(np.float32)
    centres = Centres(given, False)
    ((_, tile),) = centres.tiles(rows)
    assert np.array_equal(centres.nearest(tile)[0], cdist(rows, given).argmin(axis=1))


def test_centres_travel_bare():
    rows, given = draw("few directions", 0, 700)
    centres = Centres(given, False)
    ((_, tile),) = centres.tiles(rows)
    labels = centres.nearest(tile)[0]
    assert len(pickle.dumps(centres)) < 1.1 * given.nbytes
    assert np.array_equal(pickle.loads(pickle.dumps(centres)).nearest(tile)[0], labels)


@pytest.mark.skipif(not HAS_VNNI, reason="the tests above already ran without VNNI")
def test_the_same_without_vnni(tmp_path):
    older = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
    command = [sys.executable, "-m", "pytest", __file__, "-k", "never_gives_up"]
    subprocess.run(command, env=os.environ | older | {"NUMBA_CACHE_DIR": str(tmp_path)}, check=True)
