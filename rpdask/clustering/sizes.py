"""How large the parts of a fit are. Each follows from n, d and k, never from the cluster."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np

from rpdask.clustering.settings import Settings

# An array of at most this many values is read once and kept, so its pilot may look anywhere.
SMALL_VALUES = 2**26
# Rows of an array of at most this many values are searched whole, with no sketch.
UNSKETCHED_VALUES = 2**22
_PILOT_RUNS = 6
_BRIEF_ROUNDS = 10


def seed_count(settings: Settings) -> int:
    """The eps * k heavy buckets that start the search. Past 2048, clusters come from splits."""
    # The fewer rounds there are to come, the more every cluster needs a bucket of its own.
    eps = max(1.5, 20 / (1 + settings.max_iter))
    return min(ceil(eps * settings.nominal_k), 2048)


@dataclass(frozen=True)
class Sizes:
    n: int
    d: int
    k: int
    # A few rounds cannot make use of a wide sketch or a large sample.
    brief: bool = False

    @classmethod
    def of(cls, shape: tuple[Any, ...], asked: Sequence[Settings]) -> "Sizes":
        k = max(settings.nominal_k for settings in asked)
        return cls(int(shape[0]), int(shape[1]), k, asked[0].max_iter <= _BRIEF_ROUNDS)

    @property
    def width(self) -> int:
        """Columns of a sketch. k centres span fewer than k directions."""
        if self.d <= 128 or self.n * self.d <= UNSKETCHED_VALUES:
            return self.d
        return 64 if self.k <= 32 or self.brief else 128

    @property
    def sample(self) -> int:
        """Rows that each of the sample's two priorities keeps."""
        k = self.k
        if self.brief:
            return max(2**15, 32 * k)
        return max(2**15, min(1024 * k, 2**17), min(128 * k, 2**19), 16 * k)

    @property
    def pilot_rows(self) -> np.ndarray:
        """Sorted indices: scattered over a small array, and a few runs of a large one."""
        count = 2048
        if self.width < self.d:
            count = min(max(2**22 // self.d, 256), 8192, max(count, 64 * self.k))
        if self.n <= count:
            return np.arange(self.n)
        if self.n * self.d <= SMALL_VALUES:
            # An even stride would see one phase only of rows that come in a cycle.
            edges = np.arange(count + 1) * self.n // count
            return np.random.default_rng(0).integers(edges[:-1], edges[1:])
        run = count // _PILOT_RUNS
        starts = np.arange(_PILOT_RUNS) * (self.n - run) // (_PILOT_RUNS - 1)
        return np.add.outer(starts, np.arange(run)).ravel()
