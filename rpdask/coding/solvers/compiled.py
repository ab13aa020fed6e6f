"""A kernel that codes rows, with the memory that it works in."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from rpdask.coding.codes import Codes, code_dtype
from rpdask.kernels.coding.layout import make_workspace
from rpdask.kernels.jit import frozen

_NO_FLOAT32, _NO_FLOAT64 = frozen(np.empty(0, np.float32)), frozen(np.empty(0))


class CompiledMethod(threading.local):
    """Calls `kernel(problem, work, signals, more(), codes)`. Each thread has its own memory."""

    def __init__(self, kernel: Any, problem: Any, capacity: int, more: Callable[[], Any]) -> None:
        self.kernel, self.problem, self.more = kernel, problem, more()
        self.work = make_workspace(problem, capacity)
        self._rows, self._values, self._indices = 0, np.empty(0), np.empty(0, np.int32)

    def __call__(self, signals: np.ndarray) -> Codes:
        values, indices, starts, objectives, gaps = self.run(signals)
        in_use = values[: starts[-1]], indices[: starts[-1]], starts, objectives, gaps
        return Codes(*map(np.copy, in_use))

    def run(self, signals: np.ndarray) -> tuple[np.ndarray, ...]:
        """The arrays of `Codes`, too long, and valid only until the next call."""
        if self._rows != len(signals):
            self._resize(len(signals))
        flat = frozen(signals.astype(code_dtype(signals.dtype), copy=False).ravel())
        rows = (flat, _NO_FLOAT64, True) if flat.itemsize == 4 else (_NO_FLOAT32, flat, False)
        self.kernel(self.problem, self.work, rows, self.more, self._codes)
        return self._codes

    def _resize(self, rows: int) -> None:
        if (most := rows * self.work.capacity) > len(self._values):
            self._values, self._indices = np.empty(most), np.empty(most, np.int32)
        self._rows, starts = rows, np.zeros(rows + 1, np.int64)
        self._codes = self._values, self._indices, starts, np.empty(rows), np.empty(rows)
