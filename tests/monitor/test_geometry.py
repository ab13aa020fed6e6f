import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

from rpdask.monitor.charts import Axis
from rpdask.monitor.geometry import neighbours, principal_plane


@pytest.mark.parametrize("shape", [(1, 1), (2, 5), (9, 1), (2000, 3)])
def test_neighbours_are_the_nearest_other_centres(shape):
    centers = np.random.default_rng(0).normal(size=shape) + 1e9
    distances = cdist(centers, centers)
    found, gaps = neighbours(centers, 3)
    assert np.array_equal(found, np.argsort(distances)[:, 1:4])
    assert np.allclose(gaps, np.sort(distances)[:, 1:4])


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
        axis = Axis("", low, low + scale * 10 ** random.uniform(-3, 1), start=0, end=100)
        pixels, labels = zip(*axis.ticks(), strict=True)
        assert 2 <= len(set(labels)) == len(labels) <= 7
        assert min(pixels) >= 0 and max(pixels) <= 100
