"""How large the parts of a fit are. Each follows from the rows and k, never from the cluster."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np

from rpdask.clustering.settings import Settings
from rpdask.nearest.sparse import is_wide_sparse

# An array of at most this many values is read once and kept, so its pilot may look anywhere.
SMALL_VALUES = 2**26
# Rows of an array of at most this many values are searched whole, with no sketch.
UNSKETCHED_VALUES = 2**22
# Sparse rows are folded to this many columns for the hash, and to this many for their sketch.
HASHED_COLUMNS, SKETCHED_COLUMNS = 2**13, 2**15
# A sample of whole rows holds about this many values, or non-zeros, unless k needs more.
_WHOLE_VALUES, _NONZEROS = 2**25, 2**23
# The sample by weight holds the most that any line allows: (rows for each cluster, most rows).
# Few clusters can afford many rows each, and a mean of under 16 is mostly chance.
_SAMPLE_LINES = (1024, 2**17), (128, 2**19), (32, 2**21)
_HASTY_SAMPLE_LINES = ((32, 2**17),)
_LEAST_SAMPLE, _LEAST_ROWS_PER_CLUSTER = 2**15, 16
# The sample by density only has to seed small clusters, and is this many times smaller.
_EVEN_PART = 8
# Under `rare` a group needs some dozens of its rows, and noise may be a thousandth of all rows. It
# then has so many for each cluster, or one row in so many, within these limits.
_RARE_ROWS_PER_CLUSTER, _RARE_PART, _RARE_LIMITS = 128, 200, (2**13, 2**17)
# A second sample is the fit's last chance, so it has this many rows at least where they fit.
_SECOND_SAMPLE = 2**17
# Narrower sketches lose much of real embeddings' clusters, and wider ones add little.
_SKETCH_WIDTH = 128
# The sketch for few rounds; and for so few clusters, whose directions it still holds twice over.
_NARROW_SKETCH, _FEW_CLUSTERS = 64, 32
# Past this many clusters the search is cut into cells, of about so many clusters each.
_UNCUT_CLUSTERS, _CELL_CLUSTERS = 4096, 1024
# Cells are dealt out to this many tasks at most, since each run of rows sends a piece to each.
MOST_CELL_TASKS = 64
# A sample for such a search holds about this many values, or so many rows for each cluster.
_CELLS_VALUES, _CELLS_ROWS_PER_CLUSTER = 2**28, 6
# Sums of more values than the first are cut into bands, once the second have been summed.
_BAND_VALUES, RUN_VALUES = 2**22, 2**25
# Whole rows that the pilot or the check takes: enough for a mean, and within one block's values.
_FEW_ROWS, _FEW_VALUES, _FEWEST_ROWS = 2048, 2**22, 256
# A pilot that chooses a sketch must see most clusters, so it takes so many for each, up to a limit.
_PILOT_ROWS_PER_CLUSTER, _MOST_PILOT_ROWS = 64, 8192
# A checked row meets every centre, and the check of a search in cells has a wide margin.
_CELLS_CHECKED_ROWS = 512
# A large array is read at this many places only, since each costs a block.
_PILOT_RUNS = 6
# So few rounds cannot make use of a wide sketch or a large sample.
_FEW_ROUNDS = 10
# Two rows share a cell with this probability: often enough that small clusters' counts differ
# from chance, and seldom enough that large ones do not hide them.
COLLISIONS = 0.003
# A table of counts travels with every block, so it has no more slots than tell k clusters apart.
_SLOTS_PER_CLUSTER, _USUAL_SLOTS, _SLOT_LIMITS = 256, 2**15, (2**10, 2**19)
# Under `rare`, a group of a few dozen must stand out from the rows that share its slot by chance.
_ROWS_PER_RARE_SLOT = 4
# Seeds for each cluster: the first, or the second divided among the rounds and the seeding itself.
_LEAST_SEEDS, _SEEDS_WITHOUT_ROUNDS = 1.5, 20
# More seeds than these cost more than the splits that stand in for them: with fewer rounds than
# splits need, and otherwise.
_MOST_SEEDS, _SPLIT_ROUNDS = (4096, 2048), 3


def seed_count(settings: Settings) -> int:
    """The fewer rounds there are to come, the more every cluster needs a seed of its own."""
    per_cluster = max(_LEAST_SEEDS, _SEEDS_WITHOUT_ROUNDS / (1 + settings.max_iter))
    most = _MOST_SEEDS[settings.max_iter >= _SPLIT_ROUNDS]
    return min(ceil(per_cluster * settings.nominal_k), most)


@dataclass(frozen=True)
class Sizes:
    n: int
    d: int
    settings: Settings
    sparse: bool = False
    # In a sparse row, once the pilot has seen some.
    nonzeros: int = 1

    @classmethod
    def of(cls, rows: Any, asked: Sequence[Settings]) -> Sizes:
        """For a Dask array, and the greatest k among `asked`."""
        n, d = map(int, rows.shape)
        settings = max(asked, key=lambda each: each.nominal_k)
        return cls(n, d, settings, is_wide_sparse(rows))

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
        return _NARROW_SKETCH if self.k <= _FEW_CLUSTERS or self.has_few_rounds else _SKETCH_WIDTH

    @property
    def cells(self) -> int:
        """The parts in which a search for many clusters is cut. Other searches have one."""
        settings = self.settings
        is_plain = not (self.sparse or settings.outliers or settings.rare)
        return -(-self.k // _CELL_CLUSTERS) if is_plain and self.k > _UNCUT_CLUSTERS else 1

    @property
    def bands(self) -> int:
        """The parts, by cluster number, in which the sums are added up."""
        return 1 if self.sparse else -(-self.k * self.d // _BAND_VALUES)

    @property
    def projections(self) -> int:
        count = self.settings.n_projections
        return max((self.n - 1).bit_length(), 1) if count == "log" else count

    @property
    def slots(self) -> int:
        """Buckets for a projection. The least counts stand out only above n / slots."""
        wanted = min(_SLOTS_PER_CLUSTER * self.k, self.n, _USUAL_SLOTS)
        wanted = self.n // _ROWS_PER_RARE_SLOT if self.settings.rare else wanted
        return 2 ** int(np.clip(wanted, *_SLOT_LIMITS) - 1).bit_length()

    @property
    def sample(self) -> tuple[int, int, int]:
        """Rows that the sample keeps by weight, by distance and by density."""
        k, lines = self.k, _HASTY_SAMPLE_LINES if self.has_few_rounds else _SAMPLE_LINES
        allowed = (min(each * k, most) for each, most in lines)
        rows = max(_LEAST_SAMPLE, _LEAST_ROWS_PER_CLUSTER * k, *allowed)
        if self.cells > 1:
            rows = min(rows, max(_CELLS_VALUES // self.width, _CELLS_ROWS_PER_CLUSTER * k))
        if self.sparse:
            rows = min(rows, self._rows_within(_NONZEROS, self.nonzeros))
        elif self.is_wide and not self.is_sketched:
            rows = min(rows, self._rows_within(_WHOLE_VALUES, self.d))
        even = np.clip(max(_RARE_ROWS_PER_CLUSTER * k, self.n // _RARE_PART), *_RARE_LIMITS)
        return rows, rows, int(even) if self.settings.rare else rows // _EVEN_PART

    @property
    def whole_sample(self) -> tuple[int, int, int]:
        """The same for a second sample, which holds whole rows."""
        if self.sparse:
            return self.sample
        rows = min(self._rows_within(_WHOLE_VALUES, self.d), max(self.sample[0], _SECOND_SAMPLE))
        return rows, rows, rows // _EVEN_PART

    def _rows_within(self, values: int, each: int) -> int:
        return max(values // each, _LEAST_ROWS_PER_CLUSTER * self.k)

    @property
    def checked_rows(self) -> int:
        """Whole rows on which the sums pass checks its labels."""
        if self.sparse:
            return _FEW_ROWS
        return min(self._few_rows, _FEW_ROWS if self.cells == 1 else _CELLS_CHECKED_ROWS)

    @property
    def _few_rows(self) -> int:
        return max(_FEW_VALUES // self.d, _FEWEST_ROWS)

    @property
    def pilot_rows(self) -> np.ndarray:
        """Sorted indices: scattered over a small array, and a few runs of a large one."""
        count = _FEW_ROWS
        if self.is_sketched:
            count = min(
                self._few_rows, _MOST_PILOT_ROWS, max(count, _PILOT_ROWS_PER_CLUSTER * self.k)
            )
        if self.n <= count:
            return np.arange(self.n)
        if self.n * self.d <= SMALL_VALUES:
            # An even stride would see one phase only of rows that come in a cycle.
            edges = np.arange(count + 1) * self.n // count
            return np.random.default_rng(0).integers(edges[:-1], edges[1:])
        run = count // _PILOT_RUNS
        starts = np.arange(_PILOT_RUNS) * (self.n - run) // (_PILOT_RUNS - 1)
        return np.add.outer(starts, np.arange(run)).ravel()
