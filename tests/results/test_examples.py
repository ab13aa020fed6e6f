import dask.array as da
import numpy as np
import pytest

from rpdask.results.profiles import NEAREST, WORST, examples


@pytest.mark.parametrize("seed", range(12))
def test_examples_are_those_of_a_full_sort(seed):
    rng = np.random.default_rng(seed)
    n, k = int(rng.integers(1, 600)), int(rng.integers(1, 40))
    labels = rng.integers(-1, k, n).astype(np.int32)
    distances = rng.integers(0, 30, n).astype(np.float32) / 7
    invalid = rng.random(n) < (0, 0.3, 1)[seed % 3]
    labels[invalid], distances[invalid] = -1, np.nan
    lazy = (da.from_array(values, int(seed * 9 + 25)) for values in (labels, distances))
    found = examples(*lazy, k).compute().item()

    for label in range(k):
        rows = sorted(np.flatnonzero(labels == label), key=distances.__getitem__)[:NEAREST]
        assert found.nearest_rows[label].tolist() == rows + [-1] * (NEAREST - len(rows))
        np.testing.assert_array_equal(found.nearest_distances[label, : len(rows)], distances[rows])
    worst = sorted(np.flatnonzero(~invalid), key=lambda row: -distances[row])[:WORST]
    assert found.worst_rows.tolist() == worst
    assert found.worst_labels.tolist() == labels[worst].tolist()
