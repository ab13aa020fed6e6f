"""How large the parts of a fit are. Each follows from the rows and k, never from the cluster."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
from dask.array.utils import meta_from_array

from rpdask.clustering.settings import Settings
from rpdask.graphs.blocks import FAN_IN
from rpdask.nearest.sparse import is_wide_sparse

# An array of at most this many values is read once and kept, so its pilot may look anywhere.
SMALL_VALUES = 2**26
# Rows of an array of at most this many values are searched whole, with no sketch.
UNSKETCHED_VALUES = 2**22
# Sparse rows are folded to this many columns for the hash, and to this many for their sketch.
HASHED_COLUMNS, SKETCHED_COLUMNS = 2**13, 2**15
# A sample of whole rows holds about this many values, or non-zeros, unless k needs more.
_WHOLE_VALUES, _NONZEROS = 2**25, 2**23
_LEAST_ROWS_PER_CLUSTER = 16
# Narrower sketches lose much of real embeddings' clusters, and wider ones add little.
_SKETCH_WIDTH = 128
# Past this many clusters the search is cut into cells, of about so many clusters each.
_UNCUT_CLUSTERS, _CELL_CLUSTERS = 4096, 1024
# A sample for such a search holds about this many values, or so many rows for each cluster.
_CELLS_VALUES, _CELLS_ROWS_PER_CLUSTER = 2**28, 6
_SUMMED_VALUES = 2**26
# Whole rows that the pilot or the check takes: enough for a mean, and within one block's values.
_FEW_ROWS, _FEW_VALUES = 2048, 2**22
# A large array is read at this many places only, since each costs a block.
_PILOT_RUNS = 6
# So few rounds cannot make use of a wide sketch or a large sample.
_FEW_ROUNDS = 10
# Two rows share a cell with this probability: often enough that small clusters' counts differ
# from chance, and seldom enough that large ones do not hide them.
COLLISIONS = 0.003
# More seeds than this cost more than the splits that stand in for them.
_MOST_SEEDS = 4096


def seed_count(settings: Settings) -> int:
    """The fewer rounds there are to come, the more every cluster needs a seed of its own."""
    per_cluster = max(1.5, 20 / (1 + settings.max_iter))
    return min(
        ceil(per_cluster * settings.nominal_k), _MOST_SEEDS if settings.max_iter < 3 else 2048
    )


@dataclass(frozen=True)
class Sizes:
    n: int
    d: int
    settings: Settings
    sparse: bool = False
    # In a sparse row, once the pilot has seen some.
    nonzeros: int = 1

    @classmethod
    def of(cls, rows: Any, asked: Sequence[Settings]) -> "Sizes":
        """For a Dask array, and the greatest k among `asked`."""
        n, d = map(int, rows.shape)
        settings = max(asked, key=lambda each: each.nominal_k)
        return cls(n, d, settings, is_wide_sparse(meta_from_array(rows), d))

    @property
    def k(self) -> int:
        return self.settings.nominal_k

    @property
    def has_few_rounds(self) -> bool:
        return self.settings.max_iter <= _FEW_ROUNDS

    @property
    def is_wide(self) -> bool:
        return not self.sparse and self.d > _SKETCH_WIDTH and self.n * self.d > UNSKETCHED_VALUES

    @property
    def is_sketched(self) -> bool:
        """Whether the sample holds sketches. In those, noise can pass for one more cluster."""
        return self.is_wide and not self.settings.outliers

    @property
    def width(self) -> int:
        """Columns of the points that are searched. k centres span fewer than k directions."""
        if not (self.sparse or self.is_sketched):
            return self.d
        return _SKETCH_WIDTH // 2 if self.k <= 32 or self.has_few_rounds else _SKETCH_WIDTH

    @property
    def cells(self) -> int:
        """The parts in which a search for many clusters is cut. Other searches have one."""
        settings = self.settings
        is_plain = not (self.sparse or settings.outliers or settings.rare)
        return -(-self.k // _CELL_CLUSTERS) if is_plain and self.k > _UNCUT_CLUSTERS else 1

    @property
    def sums_fan_in(self) -> int:
        """The sums that one task adds up, all of which it holds."""
        return FAN_IN if self.sparse else min(max(_SUMMED_VALUES // (self.k * self.d), 2), FAN_IN)

    @property
    def projections(self) -> int:
        count = self.settings.n_projections
        return max((self.n - 1).bit_length(), 1) if count == "log" else count

    @property
    def slots(self) -> int:
        """Buckets for a projection. The least counts stand out only above n / slots."""
        wanted = self.n // 4 if self.settings.rare else min(256 * self.k, self.n, 2**15)
        return 2 ** int(np.clip(wanted - 1, 2**10 - 1, 2**19 - 1)).bit_length()

    @property
    def sample(self) -> tuple[int, int, int]:
        """Rows that the sample keeps by weight, by distance and by density."""
        k = self.k
        rows = max(2**15, min(1024 * k, 2**17), min(128 * k, 2**19), _LEAST_ROWS_PER_CLUSTER * k)
        if self.has_few_rounds:
            rows = max(2**15, min(32 * k, 2**17), _LEAST_ROWS_PER_CLUSTER * k)
        if self.cells > 1:
            rows = min(rows, max(_CELLS_VALUES // self.width, _CELLS_ROWS_PER_CLUSTER * k))
        if self.sparse:
            rows = min(rows, self._rows_within(_NONZEROS, self.nonzeros))
        elif self.is_wide and not self.is_sketched:
            rows = min(rows, self._rows_within(_WHOLE_VALUES, self.d))
        # A group needs some dozens of rows, and noise may be a thousandth of all.
        even = min(max(128 * k, self.n // 200, 2**13), 2**17) if self.settings.rare else rows // 8
        return rows, rows, even

    @property
    def whole_sample(self) -> tuple[int, int, int]:
        """The same for a second sample, which holds whole rows."""
        if self.sparse:
            return self.sample
        rows = min(self._rows_within(_WHOLE_VALUES, self.d), max(self.sample[0], 2**17))
        return rows, rows, rows // 8

    def _rows_within(self, values: int, each: int) -> int:
        return max(values // each, _LEAST_ROWS_PER_CLUSTER * self.k)

    @property
    def checked_rows(self) -> int:
        """Whole rows on which the sums pass checks its labels."""
        return _FEW_ROWS if self.sparse else min(max(_FEW_VALUES // self.d, 256), _FEW_ROWS)

    @property
    def pilot_rows(self) -> np.ndarray:
        """Sorted indices: scattered over a small array, and a few runs of a large one."""
        count = _FEW_ROWS
        if self.is_sketched:
            count = min(max(_FEW_VALUES // self.d, 256), 4 * _FEW_ROWS, max(count, 64 * self.k))
        if self.n <= count:
            return np.arange(self.n)
        if self.n * self.d <= SMALL_VALUES:
            # An even stride would see one phase only of rows that come in a cycle.
            edges = np.arange(count + 1) * self.n // count
            return np.random.default_rng(0).integers(edges[:-1], edges[1:])
        run = count // _PILOT_RUNS
        starts = np.arange(_PILOT_RUNS) * (self.n - run) // (_PILOT_RUNS - 1)
        return np.add.outer(starts, np.arange(run)).ravel()
