"""Past 4096 clusters, the search runs as a task for each cell."""

import dask.array as da
import numpy as np
import pytest
from distributed import get_task_stream
from scipy.spatial import KDTree

from rpdask import RPHash
from tests.clustering.data import blobs

K = 4200


@pytest.fixture(scope="module")
def fitted():
    rows, _, centres = blobs(10 * K, 24, K, sd=0.08)
    return rows, centres, RPHash(K, random_state=0).fit(rows)


def test_clusters_that_the_cells_cut_are_mended(fitted):
    _, centres, model = fitted
    assert len(set(KDTree(centres).query(model.cluster_centers_)[1])) >= 0.998 * K


def test_workers_share_the_cells_and_change_nothing(fitted, client, monkeypatch):
    rows, _, model = fitted
    monkeypatch.setattr("rpdask.io.chunking.BLOCK_VALUES", 2**16)
    with get_task_stream(client) as stream:
        again = RPHash(K, random_state=0).fit(da.from_array(rows, chunks=(2777, -1)))
    assert np.array_equal(again.cluster_centers_, model.cluster_centers_)
    assert len({task["worker"] for task in stream.data if "gather" in str(task["key"])}) == 2


@pytest.mark.parametrize("max_iter", [0, 8])
def test_heavy_tails_and_repeats_get_every_centre(max_iter):
    rows = np.random.default_rng(0).lognormal(0, 3, (K + 300, 2)).repeat(3, axis=0)
    model = RPHash(K, max_iter=max_iter, random_state=0).fit(rows)
    assert np.count_nonzero(model.cluster_sizes_) == K
    assert model.inertia_ < 1e-9 * rows.var(axis=0).sum() * len(rows)


def test_fewer_distinct_rows_than_k():
    rows = np.random.default_rng(0).random((500, 3)).repeat(10, axis=0)
    with pytest.warns(UserWarning, match="only 500 distinct"):
        assert RPHash(K).fit(rows).inertia_ < 1e-12
