"""Loops on this process's threads."""

import threading

import pytest

from rpdask.graphs.executor import each, threads


def test_a_loop_ends_although_the_pool_waits_for_it():
    lock = threading.Lock()

    def outer(item):
        with lock, threads(3):
            return sum(each(abs, range(item)))

    with threads(3):
        assert each(outer, range(9)) == [sum(range(item)) for item in range(9)]


def test_the_first_items_error_is_raised():
    second_failed = threading.Event()

    def fail(item):
        if item:
            second_failed.set()
        second_failed.wait(60)
        raise ValueError(item)

    with threads(2), pytest.raises(ValueError, match="0"):
        each(fail, range(2))
