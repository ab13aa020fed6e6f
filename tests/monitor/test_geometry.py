import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

from rpdask.monitor.charts import Axis
from rpdask.monitor.report.geometry import neighbours, principal_plane


@pytest.mark.parametrize("shape", [(1, 1), (2, 5), (9, 1), (2000, 3)])
def test_neighbours_are_the_nearest_other_centres(shape):
    centers = np.random.default_rng(0).normal(size=shape) + 1e9
    distances = cdist(centers, centers)
    near = neighbours(centers, np.ones(len(centers)))
    assert np.array_equal(near.nearest, np.argsort(distances)[:, 1:4])
    assert np.allclose(near.distances, np.sort(distances)[:, 1:4])


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_a_gap_is_the_least_distance_in_spreads(scale):
    random = np.random.default_rng(0)
    centers, spreads = random.normal(size=(300, 4)), random.uniform(0.01, 0.3, 300)
    spreads[:2] = np.nan, 0
    gaps = cdist(centers, centers) / np.nan_to_num(spreads[:, None] + spreads, nan=1e-99).clip(
        1e-99
    )
    np.fill_diagonal(gaps, np.inf)
    near = neighbours(scale * centers, scale * spreads)
    assert near.gaps[0] == np.inf
    assert np.allclose(near.gaps[1:], gaps.min(axis=1)[1:])
    assert np.array_equal(near.closest[1:], gaps.argmin(axis=1)[1:])


@pytest.mark.parametrize("k", [5, 80])
def test_centres_in_a_plane_keep_their_distances_on_the_map(k):
    random = np.random.default_rng(k)
    centers = random.normal(size=(k, 2)) @ random.normal(size=(2, 60)) + 100
    places, shares = principal_plane(centers)
    assert np.allclose(pdist(places), pdist(centers))
    assert shares[0] >= shares[1] and shares.sum() == pytest.approx(1)


def test_an_axis_has_a_few_distinct_ticks_at_any_scale():
    random = np.random.default_rng(0)
    for _ in range(200):
        scale = 10 ** random.uniform(-12, 24)
        low = scale * random.uniform(-1, 1)
        axis = Axis("", low, low + scale * 10 ** random.uniform(-3, 1))
        pixels, labels = zip(*axis.ticks(), strict=True)
        assert 1 <= len(set(labels)) == len(labels) <= 6
        assert min(pixels) >= 0 and max(pixels) <= 100
