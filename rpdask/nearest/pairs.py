"""The one way to find pairs of rows within a radius, for dense and sparse rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rpdask.graphs.executor import each, over
from rpdask.kernels.distances import LANES, pairwise
from rpdask.kernels.jit import frozen
from rpdask.kernels.kmeans.rows import LIMIT
from rpdask.kernels.memory import slices
from rpdask.kernels.nearest import pairs as kernels
from rpdask.kernels.nearest.exact import float_rounding
from rpdask.kernels.nearest.pairs import Matches, Sketches, Slots, Values
from rpdask.kernels.nearest.panels import Panels
from rpdask.kernels.nearest.rounding import SHIFT, rounded
from rpdask.nearest.ranking import members_of
from rpdask.nearest.scaling import Scaler, as_floats, float_type
from rpdask.nearest.sparse import dense, is_wide_sparse, kernel_arrays, sparse_norms, stacked
from rpdask.nearest.tiles import DenseTile, valid_rows

# Wide sparse rows are folded into this many columns for their sketch.
FOLDED_WIDTH = 512
# A word of probes has a bit for this many cells.
CELL_STEP = 64
# Above every rank.
ANY_RANK = np.iinfo(np.int64).max
# Rows that are sketched together, so that their distances to every cell stay in a core's cache.
_TILE_ROWS = 1024
# Rows that are matched side by side with the rows before them, and then in turn with each other.
_BATCH_ROWS = 4096
# A basis is orthonormal to within this, and a row at length 1 is right to within the second.
_BASIS_ERROR, _UNIT_ERROR = 1e-4, 2.0**-22


@dataclass(frozen=True)
class Rows:
    """Rows made ready by a PairSearch. The fields are those of the kernels."""

    raw: Any
    factors: np.ndarray
    words: np.ndarray
    steps: np.ndarray
    margins: np.ndarray
    cells: np.ndarray
    probes: np.ndarray
    ranks: np.ndarray

    def __getitem__(self, which: np.ndarray) -> Rows:
        return Rows(*(field[which] for field in vars(self).values()))

    def __add__(self, other: Rows) -> Rows:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Rows(*(stacked(list(pair)) for pair in pairs))

    @property
    def valid(self) -> np.ndarray:
        return ~np.isnan(self.margins)

    @property
    def sketches(self) -> Sketches:
        return Sketches(*map(frozen, (self.words, self.steps, self.margins)))

    @property
    def values(self) -> Values:
        raw, factors = self.raw, frozen(self.factors)
        if not isinstance(raw, np.ndarray):
            starts, columns, data = kernel_arrays(raw)
            return Values(0, starts, columns, data, factors)
        starts, columns = frozen(np.empty(0, np.int64)), frozen(np.empty(0, np.int32))
        return Values(raw.shape[1], starts, columns, frozen(raw.ravel()), factors)

    def unmatched(self, below: Any) -> Matches:
        """No match yet, and any must have a rank `below` this."""
        count = len(self.cells)
        return Matches(np.full(count, below, np.int64), np.full(count, np.inf))


@dataclass(frozen=True)
class Index:
    """Rows in which others can look for a match."""

    rows: Rows
    panels: Panels
    slots: Slots

    @classmethod
    def of(cls, rows: Rows) -> Index:
        """Of all these valid rows, which within each cell are in order of rank."""
        index, places = cls.hidden(rows, np.arange(len(rows.cells)), rows.cells)
        index.show(places)
        return index

    @classmethod
    def hidden(cls, rows: Rows, which: np.ndarray, cells: np.ndarray) -> tuple[Index, np.ndarray]:
        """One in which the rows numbered match nothing until they are shown, and their slots."""
        order, bounds = members_of(cells)
        firsts = np.append(0, np.cumsum(-(-np.diff(bounds) // LANES) * LANES))
        places, owners = np.empty(len(which), np.intp), np.zeros(firsts[-1], np.int64)
        places[order] = np.arange(len(which)) + (firsts - bounds)[cells[order]]
        owners[places] = which
        signed = (rows.words[owners].view(np.uint8) - np.uint8(SHIFT)).view(np.int32)
        doubts, penalties = np.empty(0, np.float32), np.full(len(owners), np.nan, np.float32)
        panels = Panels.of_words(signed, rows.steps[owners], doubts, penalties)
        slots = Slots(rows.ranks[owners], owners, firsts[:-1], firsts[:-1].copy())
        return cls(rows, panels, slots), places

    def show(self, places: np.ndarray) -> None:
        owners = self.slots.rows[places]
        self.panels.penalties[places] = self.rows.margins[owners]
        np.maximum.at(self.slots.stops, self.rows.cells[owners], places + 1)


@dataclass(frozen=True)
class PairSearch:
    """Without `centres` it misses no pair. Whatever it finds is checked at full width."""

    # Between the rows as given or, under cosine, at length 1.
    radius: float
    scaler: Scaler
    # Orthonormal rows, or none where the sketch is the whole row.
    basis: np.ndarray
    # Of the cells, among the sketches: a multiple of CELL_STEP of them.
    centres: np.ndarray | None = None
    # A row probes the cells that are at most this much farther than its own.
    reach: float = np.inf

    def prepare(self, block: Any, ranks: np.ndarray) -> Rows:
        """A row that holds NaN or inf, or is all zeros under cosine, pairs with nothing."""
        raw = _as_floats(block, self.scaler.cosine)
        parts = slices(len(ranks), _TILE_ROWS)
        fields = each(lambda part: self._prepare(raw[part]), parts)
        return Rows(raw, *map(np.concatenate, zip(*fields, strict=True)), ranks)  # type: ignore[call-arg]

    def match(self, rows: Rows, index: Index, matches: Matches, which: np.ndarray) -> None:
        """For the rows numbered, put in `matches` the first row of `index` within the radius."""
        ours, probes = (rows.sketches, rows.values), frozen(rows.probes)
        theirs = index.panels, index.slots, index.rows.values, self._limit

        def search(part: slice) -> None:
            kernels.match(*ours, which[part], probes, *theirs, matches)

        over(len(which), len(which) * index.panels.words.size, search)

    def thin(self, rows: Rows, which: np.ndarray) -> Matches:
        """Match each row numbered with the first near one before it that is itself unmatched."""
        kept, places = Index.hidden(rows, which, rows.cells[which])
        matches = rows.unmatched(ANY_RANK)
        for part in slices(len(which), _BATCH_ROWS):
            self.match(rows, kept, matches, batch := which[part])
            left = batch[np.isinf(matches.squares[batch])]
            among = Index.hidden(rows, left, np.zeros_like(left))[0]
            ours = rows.sketches, rows.values, left
            kernels.thin(*ours, among.panels, among.slots, self._limit, matches)
            kept.show(places[part][np.isinf(matches.squares[batch])])
        return matches

    def distances(self, squares: np.ndarray) -> np.ndarray:
        """Those of Matches, in the units of the radius."""
        return np.minimum(np.sqrt(squares) / self.scaler.scale, self.radius)

    @property
    def _limit(self) -> float:
        """A hair more than the radius, so that float64's rounding loses no pair that is on it."""
        return (self.radius * self.scaler.scale) ** 2 * (1 + 1e-14)

    def _prepare(self, raw: Any) -> tuple[np.ndarray, ...]:
        scale, count = self.scaler.scale, raw.shape[0]
        tile = DenseTile(as_floats(dense_form(raw), self.scaler.cosine), self.scaler)
        heads = tile.sketch(self.basis)
        words, steps, *_ = rounded(heads, unsigned=True)
        radius = self.radius * (1 + _BASIS_ERROR) + 2 * _UNIT_ERROR * self.scaler.cosine
        errors = 4 * float_rounding(tile.raw.shape[1]) * np.sqrt(tile.norms)
        radii, margins = min(radius * scale, 4 * LIMIT) + errors, np.empty(count, np.float32)
        kernels.fill_margins(frozen(heads), words.view(np.uint8), steps, radii, margins)
        cells, probes = np.zeros(count, np.int32), np.ones((count, 1), np.uint64)
        if self.centres is not None:
            probes = np.empty((count, len(self.centres) // CELL_STEP), np.uint64)
            distances = pairwise(self.centres, heads, True)
            kernels.mark_probes(frozen(distances), self.reach, cells, probes.view(np.uint8))
        with np.errstate(all="ignore"):
            factors = scale / _lengths(raw) if self.scaler.cosine else np.full(count, scale)
        return factors, words, steps, margins, cells, probes


def dense_form(block: Any, cosine: bool = False) -> np.ndarray:
    """Dense rows of the same lengths, and no farther apart than the block's.

    Wide sparse rows are folded: each column is the length of a row's values in several columns.
    """
    if isinstance(block := _as_floats(block, cosine), np.ndarray):
        return block
    count = block.shape[0]
    owners = np.repeat(np.arange(count) * FOLDED_WIDTH, np.diff(block.indptr))
    places, squares = owners + block.indices % FOLDED_WIDTH, block.data.astype(np.float64) ** 2
    return np.sqrt(np.bincount(places, squares, count * FOLDED_WIDTH)).reshape(count, -1)


def _as_floats(block: Any, cosine: bool) -> Any:
    """Under cosine, float64 rows get length 1 at once, since their squares could overflow."""
    dtype = float_type(block.dtype)
    if not is_wide_sparse(block):
        return as_floats(dense(block), cosine and dtype == np.float64)
    return valid_rows(block, True)[0] if cosine else block.astype(dtype, copy=False)


def _lengths(raw: Any) -> np.ndarray:
    if isinstance(raw, np.ndarray):
        return np.sqrt(np.einsum("ij,ij->i", raw, raw, dtype=np.float64))
    return np.sqrt(sparse_norms(raw))
