from dataclasses import replace

import numpy as np
import pytest

from rpdask.jobs.made import made_rows, true_centers, true_sizes
from rpdask.jobs.mixture import WORKLOADS, Mixture


@pytest.mark.parametrize("seed", range(5))
def test_values_do_not_depend_on_chunks(seed):
    random = np.random.default_rng(seed)
    rows, columns = random.integers(500, 3000), random.integers(1, 300)
    mixture = Mixture(rows, columns, k=7, sd=0.3, skew=random.uniform(0, 2), seed=seed)
    whole = made_rows(mixture).compute()
    np.testing.assert_array_equal(made_rows(mixture, random.integers(50, 400)).compute(), whole)
    assert not np.array_equal(made_rows(replace(mixture, seed=99)).compute(), whole)


def test_values_do_not_depend_on_workers(client):
    rows = made_rows(Mixture(4000, 50, k=3, sd=1), 700)
    np.testing.assert_array_equal(rows.compute(), rows.compute(scheduler="sync"))


def test_rows_are_sorted_noise_around_the_true_centers():
    mixture = Mixture(20_000, 20, k=8, sd=0.35, skew=1.3)
    noise = made_rows(mixture).compute() - np.repeat(true_centers(mixture), true_sizes(mixture), 0)
    assert noise.dtype == np.float32
    assert noise.std() == pytest.approx(0.35, rel=0.01)
    assert abs(noise.mean()) < 0.003
    assert len(np.unique(noise, axis=0)) == 20_000


def test_sizes_of_the_named_workloads():
    assert set(true_sizes(WORKLOADS["original"])) == {3000}
    assert set(true_sizes(WORKLOADS["many"])) == {500}
    rare = true_sizes(WORKLOADS["rare"])
    assert rare.sum() == 400_000
    np.testing.assert_allclose(rare / rare[0], np.arange(1, 201) ** -1.3, rtol=0.02)


def test_any_size_is_lazy():
    mixture = replace(WORKLOADS["million"], rows=10**10)
    last = made_rows(mixture).blocks[-1].compute()
    np.testing.assert_allclose(last.mean(axis=0), true_centers(mixture)[-1], atol=0.02)
