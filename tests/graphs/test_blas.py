from concurrent.futures import ThreadPoolExecutor

import dask
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from rpdask.graphs.blas import one_blas_thread
from rpdask.graphs.run import compute


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.mark.parametrize("tasks", [1, 4])
def test_tasks_get_one_blas_thread_and_the_caller_gets_its_own_back(tasks):
    with threadpool_limits(2):
        before = blas_threads()
        seen = compute("p", *[dask.delayed(blas_threads)() for _ in range(tasks)])
        assert set().union(*seen) <= {1}
        assert blas_threads() == before


def test_the_limit_lasts_until_the_last_thread_leaves():
    before = blas_threads()
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        first.submit(one_blas_thread.__enter__).result()
        second.submit(one_blas_thread.__enter__).result()
        first.submit(one_blas_thread.__exit__).result()
        assert second.submit(blas_threads).result() <= {1}
        second.submit(one_blas_thread.__exit__).result()
        assert blas_threads() == before
