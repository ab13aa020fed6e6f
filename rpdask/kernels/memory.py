"""Arrays laid out for vectors, and cut for caches."""

import math
from typing import Any

import numpy as np

CACHE_LINE = 64


def padded(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def slices(count: int, step: int) -> list[slice]:
    return [slice(first, min(first + step, count)) for first in range(0, count, step)]


def aligned_zeros(shape: Any, dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape if isinstance(shape, tuple) else [shape]) * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)
