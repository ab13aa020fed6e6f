"""Spreading the search's loops over the cores that wait for it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from rpdask.graphs.blas import one_blas_thread

# Multiply-adds below which handing work to a thread costs more than it saves.
_LEAST_WORK = 4e6


class Threads(ThreadPoolExecutor):
    """Kernels treat each item alone, so how the items are dealt never changes a result."""

    def __init__(self, count: int = 1) -> None:
        super().__init__(count)
        self.count = count

    def over(self, items: int, work: float, function: Callable[[slice], Any]) -> None:
        """Call `function` on slices that cover range(items)."""
        pieces = int(min(4 * self.count, items, work // _LEAST_WORK))
        if self.count == 1 or pieces < 2:
            function(slice(0, items))
        else:
            edges = np.linspace(0, items, pieces + 1).astype(int)
            list(self.map(function, map(slice, edges, edges[1:])))

    def each(self, function: Callable[[Any], Any], items: list[Any]) -> list[Any]:
        """`map`, for items that are worth a thread each, and that may call BLAS."""
        if self.count == 1 or len(items) == 1:
            return list(map(function, items))

        def limited(item: Any) -> Any:
            with one_blas_thread:
                return function(item)

        return list(self.map(limited, items))


ONE_THREAD = Threads()
