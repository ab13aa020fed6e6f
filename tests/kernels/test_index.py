"""Groups of centres: sure labels are exact, others nearly so, and no row sways another."""

from functools import partial

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from rpdask.kernels.nearest.exact import open_contest
from rpdask.kernels.nearest.probing import Effort
from rpdask.nearest.centres import Centres
from rpdask.nearest.index import Index
from rpdask.nearest.neighbours import nearest_neighbours
from rpdask.nearest.scaling import squared_lengths
from tests.kernels.test_screening import KINDS


def clumps(rng, shape, count=40, sd=0.01):
    middles = np.random.default_rng(0).uniform(-1, 1, (count, shape[1]))
    return middles[rng.integers(count, size=shape[0])] + sd * rng.standard_normal(shape)


SHAPES = KINDS | {
    "clumps": clumps,
    "two far halves": lambda rng, shape: (
        rng.random(shape) + 1e6 * (rng.random((shape[0], 1)) < 0.4)
    ),
    "a few values": lambda rng, shape: clumps(rng, shape, count=3, sd=0),
}


def labelled(centres, rows, exact=True):
    found = [centres.nearest(tile, exact) for _, tile in centres.tiles(rows)]
    return map(np.concatenate, zip(*found, strict=True))


@pytest.mark.parametrize("kind", SHAPES)
def test_walls_never_hide_the_nearest(kind):
    for seed, width in enumerate((1, 2, 7, 33, 150)):
        values = SHAPES[kind](np.random.default_rng(seed), (900 + seed, width)).astype(np.float32)
        rows, centres = values[:100], values[100:]
        rows[:30] = (centres[:30] + centres[1:31]) / 2
        squares, found = (
            cdist(rows, centres, "sqeuclidean"),
            Index(centres).nearest(rows, 3, Effort()),
        )
        np.testing.assert_allclose(found.squares, np.sort(squares)[:, :3], rtol=1e-12)
        if kind in ("ties", "a few values"):
            assert np.array_equal(found.ids, np.argsort(squares, kind="stable")[:, :3])


def test_exact_labels_with_invalid_and_huge_rows():
    rng = np.random.default_rng(0)
    given, rows = rng.random((2, 5000, 3), np.float32)
    rows, given[7] = rows[:1000], 1e25
    rows[0] = np.nan
    rows[1:4] = [1e25, 1e25, 9e24], [-1e9, 0, 0], given[7]
    centres = Centres(given)
    labels, _ = labelled(centres, rows)
    assert centres._walls_pay
    assert np.array_equal(labels[1:], cdist(rows[1:], given).argmin(axis=1))


@pytest.mark.parametrize("kind", ["normal", "few directions", "heavy tails", "clumps", "gaps"])
def test_inexact_labels_are_nearly_exact_and_alike_in_any_company(kind):
    rng = np.random.default_rng(0)
    draw = partial(clumps, sd=0.3) if kind == "gaps" else SHAPES[kind]
    given, rows = draw(rng, (10_000, 24)).astype(np.float32).reshape(2, 5000, -1)
    if kind == "clumps":
        rows = rng.uniform(-1, 1, rows.shape).astype(np.float32)
    if kind == "gaps":
        rows = (rows + rows[::-1]) / 2
    centres, order = Centres(given), rng.permutation(len(rows))[:333]
    exact, _ = labelled(centres, rows)
    labels, squares = labelled(centres, rows, exact=False)
    assert np.mean(labels == exact) >= 0.995
    np.testing.assert_allclose(squares, ((rows - given[labels]) ** 2).sum(axis=1), rtol=1e-5)
    assert np.array_equal(next(labelled(Centres(given), rows[order], exact=False)), labels[order])
    near = centres.near(rows)[0]
    assert kind == "gaps" or np.mean(near == exact) >= 0.85
    assert np.array_equal(Centres(given).near(rows[order])[0], near[order])


def test_a_row_meets_few_centres():
    centres, rows = np.random.default_rng(0).random((2, 20_000, 4), np.float32)
    index = Index(centres)
    contest = open_contest(rows[:500], centres, squared_lengths(rows[:500]))
    assert index.search(rows[:500], contest, Effort())[0] < 0.05 * 500 * len(centres)


def test_neighbours_inside_small_tight_groups_and_among_equals():
    rng = np.random.default_rng(0)
    tight = np.repeat(rng.uniform(-1, 1, (100, 64)), 12, axis=0) + 0.1 * rng.normal(size=(1200, 64))
    points = np.vstack([tight, clumps(rng, (6000, 64), 5, 0.3), np.zeros((800, 64))])
    found = nearest_neighbours(points, 12)
    assert np.array_equal(found[:, 0], np.arange(len(points)))
    assert (np.diff(np.sort(found)) > 0).all()
    assert np.mean(found[:1200] // 12 == np.arange(1200)[:, None] // 12) > 0.99
    assert (found[-800:] >= 7200).all()


def test_distances_where_the_expansion_cancels():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(220, 8)) + 1e8 * (rng.random((220, 1)) < 0.4)
    expected = cdist(values, values[:20], "sqeuclidean")
    np.testing.assert_allclose(Centres(values[:20]).distances(values), expected, rtol=1e-11)
