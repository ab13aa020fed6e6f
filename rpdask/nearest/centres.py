"""The one way to ask which centre is nearest."""

import threading
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

import numpy as np

from rpdask.graphs.blas import one_blas_thread
from rpdask.graphs.executor import waiting_threads
from rpdask.kernels.jit import frozen
from rpdask.kernels.kmeans.rows import LIMIT, label_few
from rpdask.kernels.nearest.exact import UNDERFLOW, Contest, open_contest, remeasure, settle
from rpdask.kernels.nearest.probing import Effort
from rpdask.nearest.index import Index, group_count, grouping_pays
from rpdask.nearest.ranking import two_nearest
from rpdask.nearest.scaling import Scaler, squared_lengths
from rpdask.nearest.screens import TRIAL_ROWS, Screen, most_directions, screening_pays, second_look
from rpdask.nearest.sparse import SparseCentres, is_wide_sparse, on_used_columns
from rpdask.nearest.tiles import DenseTile, Tile, tiles

# Finding the centres' directions or groups costs as much as ranking this many rows for each.
_ROWS_FOR_A_DIRECTION = _ROWS_FOR_A_GROUP = 8
# Up to this many rows, or multiply-adds, plain loops finish before the GEMM is set up.
_FEW_ROWS, _LITTLE_WORK = 4, 2e5
# What a pair costs beside its columns, in columns of bytes: in a group, and in a screen.
_GROUP_PAIR_COST, _SCREEN_PAIR_COST = 32, 100
# The made-up rows that set the effort, and the share of them that may miss their nearest centre.
# For labels, that share is far enough under 0.5% that chance does not bridge the gap.
_LABEL_TRIALS, _LABEL_MISSES = 4096, 0.004
_FIT_TRIALS, _FIT_MISSES = 256, 0.08
# A row within so many radii of its centre is like those that were fitted.
_USUAL_RADII = 1.2
# The fit's points are those that the centres came from, so the trial speaks for farther ones too.
_FIT_FAMILIAR = 4.0
# The fit's points meet about this many centres at most, however little the groups tell.
_FIT_REACH = 2**15
# Above this share of |x|^2, float64 gives |x|^2 - 2 x.c + |c|^2 to about twelve digits.
_CANCELLATION = 1e-3


def _once[Form](make: Callable[[Centres], Form]) -> Callable[[Centres], Form]:
    """As `cached_property`, but a thread waits for the one that is making these centres' form."""

    @wraps(make)
    def get(self: Centres) -> Form:
        if make.__name__ not in self._forms:
            with self._making:
                if make.__name__ not in self._forms:
                    self._forms[make.__name__] = make(self)
        return self._forms[make.__name__]

    return get


class Centres:
    """Each form of the centres is made on first use, in the process that needs it."""

    def __init__(
        self, centres: np.ndarray, cosine: bool = False, columns: Any = None, radii: Any = None
    ) -> None:
        """With `columns`, centres are given on those alone, and serve only wide sparse rows.

        The clusters' `radii` tell inexact labels how far off a row may lie and still be usual.
        """
        self.given, self.cosine, self.columns, self.radii = centres, cosine, columns, radii
        self.is_grouped = grouping_pays(*centres.shape)
        self._forms: dict[str, Any] = {}
        self._making, self._trial, self._rows_seen = threading.RLock(), threading.Lock(), 0
        self._narrow: Screen | None = None
        self._walls_pay: bool | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Centres, (self.given, self.cosine, self.columns, self.radii)

    def tiles(self, block: Any) -> Iterator[tuple[slice, Tile]]:
        """A dense or sparse block, in the pieces that `nearest` takes."""
        unscaled = Scaler(np.empty(0), 1.0, self.cosine)
        return tiles(block, unscaled if is_wide_sparse(block) else self._scaler())

    def nearest(self, tile: Tile, exact: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Labels, and float64 squared distances to those centres.

        An exact label is the nearest in float64, and the first in a tie. Otherwise a row may look
        at nearby groups of centres only. Either way, no row's result depends on the others.
        """
        if not isinstance(tile, DenseTile):
            return self._sparse().nearest(tile.raw)
        is_exact = exact or not self.is_grouped
        return self._nearest(tile, Effort() if is_exact else self._label_effort())

    def near(self, points: Any) -> tuple[np.ndarray, np.ndarray]:
        """As `nearest`, for the fit's own float32 points, of which up to a tenth may miss."""
        if not isinstance(points, np.ndarray):
            return self._sparse().nearest(points)
        if not (self.is_grouped or screening_pays(*self.given.shape)):
            ids, distances = two_nearest(points, self.given)
            return ids[:, 0], np.maximum(distances[:, 0], 0)
        effort = self._fit_effort() if self.is_grouped else Effort()
        found = [self._nearest(tile, effort) for _, tile in self.tiles(points)]
        labels, squares = map(np.concatenate, zip(*found, strict=True))
        return labels, squares

    def nearest_at_once(self, rows: np.ndarray) -> np.ndarray | None:
        """The labels of `nearest` with no preparation, if the rows are few and none is in doubt."""
        if len(rows) > _FEW_ROWS and rows.size * len(self.given) > _LITTLE_WORK:
            return None
        labels = np.empty(len(rows), np.int32)
        floats = rows if rows.dtype == np.float32 else rows.astype(np.float64)
        return labels if label_few(frozen(floats), self.given, labels) else None

    def distances(self, rows: Any) -> np.ndarray:
        """Squared, to every centre, from the `raw` rows of a tile or the fit's sparse points."""
        if not isinstance(rows, np.ndarray):
            return np.concatenate([squares for _, squares in self._sparse().distances(rows)])
        with np.errstate(over="ignore", invalid="ignore"):
            points, (centres, norms) = rows - self._scaler().origin, self._shifted()
            squares, lengths = points @ centres.T, squared_lengths(points)
            squares *= -2
            squares += lengths[:, None]
            squares += norms
        remeasure(frozen(rows), frozen(self.given), _CANCELLATION * lengths, squares)
        return squares

    def _nearest(self, tile: Any, effort: Effort) -> tuple[np.ndarray, np.ndarray]:
        contest = open_contest(tile.raw, self.given, tile.norms, self._scaler().scale)
        self._rows_seen += len(tile.raw)
        # Standard coordinates clip huge rows, so only float64 can rank those.
        unranked = tile.norms >= LIMIT**2 / tile.raw.shape[1] / 2
        if effort != Effort() or self._should_use_walls(tile):
            self._index().search(tile.standard, contest, effort)
        elif self._rows_seen > _FEW_ROWS:
            self._scan(tile.standard, contest)
        else:
            unranked[:] = True
        if len(rows := np.flatnonzero(unranked)):
            settle(contest, rows, np.full(len(rows), -1, np.int32))
        return contest.ids[:, 0], contest.squares[:, 0]

    def _should_use_walls(self, tile: DenseTile) -> bool:
        """Whether sure labels come quicker from groups. A trial on the first rows decides."""
        count, width = self.given.shape
        is_due = self._rows_seen >= _ROWS_FOR_A_GROUP * group_count(count)
        if not (self.is_grouped and (is_due or "_index" in self._forms)):
            return False
        if self._walls_pay is None:
            some = DenseTile(tile.raw[:: -(-len(tile.raw) // TRIAL_ROWS)], self._scaler())
            contest = open_contest(some.raw, self.given, some.norms, self._scaler().scale)
            scanned, measured = self._index().search(some.standard, contest, Effort())
            cost = scanned * (width + _GROUP_PAIR_COST) + measured * second_look(width)
            self._walls_pay = cost <= len(some.raw) * count * (width / 2 + _SCREEN_PAIR_COST)
        return self._walls_pay

    def _scan(self, points: np.ndarray, contest: Contest) -> None:
        """Meet every centre. Each way takes the points that the cheaper one before gave up on."""
        for screen in self._screens(points):
            if (done := screen.rank(points, contest)) == len(points):
                return
            points, contest = points[done:], contest.of(slice(done, None))
        ids, found = two_nearest(points, *self._standard())
        doubt = contest.slack * (contest.norms + found[:, 0]) + UNDERFLOW
        guesses = np.where(found[:, 1] - found[:, 0] < doubt, -1, ids[:, 0])
        settle(contest, np.arange(len(points)), guesses)

    def _screens(self, points: np.ndarray) -> Iterator[Screen]:
        if not screening_pays(*self.given.shape):
            return
        is_due = self._rows_seen >= _ROWS_FOR_A_DIRECTION * most_directions(*self.given.shape)
        # Never released, so there is one trial, and other threads go on without its result.
        if is_due and len(points) >= TRIAL_ROWS and self._trial.acquire(blocking=False):
            with one_blas_thread:
                self._narrow = Screen.narrow(*self._standard(), points)
        if self._narrow:
            yield self._narrow
        yield self._whole()

    @_once
    def _scaler(self) -> Scaler:
        return Scaler.around(self.given, self.cosine)

    @_once
    def _shifted(self) -> tuple[np.ndarray, np.ndarray]:
        centres = self.given - self._scaler().origin
        return centres, squared_lengths(centres)

    @_once
    def _sparse(self) -> SparseCentres:
        if self.columns is None:
            return SparseCentres(*on_used_columns(self.given))
        return SparseCentres(self.given, self.columns)

    @_once
    def _standard(self) -> tuple[np.ndarray, np.ndarray]:
        return self._scaler().float32(self.given)

    @_once
    def _whole(self) -> Screen:
        return Screen(*self._standard())

    @_once
    def _index(self) -> Index:
        radii = np.zeros(len(self.given)) if self.radii is None else self.radii
        usual = np.minimum(_USUAL_RADII * self._scaler().scale * radii, LIMIT) ** 2
        with waiting_threads():
            return Index(self._standard()[0], usual)

    @_once
    def _label_effort(self) -> Effort:
        with waiting_threads():
            return self._index().least_effort(_LABEL_TRIALS, _LABEL_MISSES, Effort())

    @_once
    def _fit_effort(self) -> Effort:
        most_visits = -(-_FIT_REACH * len(self._index()) // len(self.given))
        fullest = Effort(1.0, _FIT_FAMILIAR, most_visits)
        return self._index().least_effort(_FIT_TRIALS, _FIT_MISSES, fullest)
