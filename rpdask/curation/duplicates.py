"""Near-duplicates: in order of rank, a row is dropped if a kept row is within the threshold.

Each segment is matched with the kept rows of every earlier one, which wait on the workers' disks,
and then thinned in turn. No list of pairs is ever held, and a flood of equal rows meets just the
one that was kept.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from dask.delayed import Delayed

from rpdask.clustering.passes.validity import refuse_invalid
from rpdask.curation.planning import BASIS_ROWS, CELL_ROWS, plan_search, shortened
from rpdask.curation.segments import Ranked
from rpdask.curation.settings import DuplicateSettings
from rpdask.graphs.blocks import call, shared
from rpdask.graphs.executor import host_threads, is_in_process, threads
from rpdask.graphs.progress import one_phase
from rpdask.graphs.run import compute, fetch, persist
from rpdask.graphs.scratch import OnDisk
from rpdask.kernels.nearest.pairs import Matches
from rpdask.nearest.pairs import ANY_RANK, Index, PairSearch, Rows
from rpdask.nearest.ranking import members_of

# Up to this many pairs, about a second's work, all are compared.
CHEAP_PAIRS = 2**33
# The share of the rows that a search by cells is planned on, and the most that measure its recall.
_PLANNED_SHARE, _RECALL_ROWS = 1 / 32, 2**13
# While the measured recall falls short, so much of the share that may be missed is planned for.
_TRIES = (1, 0.1, 0)
# An index takes in the next segment until it has this share of a segment's rows.
_FULL = 0.75


@dataclass(frozen=True)
class Found:
    # For each row, the number of the row that it repeats or -1, and the distance to it or NaN.
    duplicate_of: np.ndarray
    distances: np.ndarray
    invalid: int
    recall: float = 1.0
    # The kept rows that were checked by brute force; None where every pair was compared.
    recall_rows: int | None = None


class Hits(NamedTuple):
    """Those of some rows that have a match, by their place among them."""

    rows: np.ndarray
    ranks: np.ndarray
    squares: np.ndarray

    @classmethod
    def of(cls, matches: Matches) -> Hits:
        rows = np.flatnonzero(np.isfinite(matches.squares))
        return cls(rows, matches.ranks[rows], matches.squares[rows])


NO_HITS = Hits(np.empty(0, np.intp), np.empty(0, np.int64), np.empty(0))


def pairs(ours: Ranked, theirs: Ranked | None) -> int:
    return len(ours) * (len(theirs) if theirs else len(ours) // 2)


def find(ours: Ranked, settings: DuplicateSettings, theirs: Ranked | None = None) -> Found:
    """The rows that repeat an earlier kept row or, if `theirs` are given, one of those."""
    recall = 1 if pairs(ours, theirs) <= CHEAP_PAIRS else settings.recall
    count = max(CELL_ROWS, int(_PLANNED_SHARE * len(ours))) if recall < 1 else BASIS_ROWS
    sample, ranks = ours.sample(count)
    for share in _TRIES:
        planned = 1 - (1 - recall) * share
        search = plan_search(sample, settings.radius, settings.cosine, planned)
        if search.centres is not None and not theirs:
            with threads():
                search = shortened(search, sample, planned)
        sweep = _Sweep(search, settings)
        if theirs:
            sweep.run("index", theirs, theirs)
        found = sweep.run("match" if theirs else "thin", ours, theirs or ours)
        if search.centres is not None:
            kept = np.flatnonzero(found.duplicate_of[ours.numbers(ranks)] < 0)[-_RECALL_ROWS:]
            misses = sweep.misses(sample[kept], ANY_RANK if theirs else ranks[kept])
            found = _with_recall(found, misses, len(kept))
        if found.recall >= recall:
            break
    return found


def _with_recall(found: Found, misses: int, checked: int) -> Found:
    """Of the rows that should go, the share that did, if all kept rows are like those checked."""
    dropped = int(np.count_nonzero(found.duplicate_of >= 0))
    missed = misses / max(checked, 1) * (len(found.duplicate_of) - dropped)
    # A flood of equal rows, which are easy to find, must not hide misses among the others.
    recall = min(dropped / (dropped + missed), 1 - misses / checked) if missed else 1.0
    return replace(found, recall=recall, recall_rows=checked)


class _Sweep:
    """Passes over segments, which match rows with the indexes so far, or add to those."""

    def __init__(self, search: PairSearch, settings: DuplicateSettings) -> None:
        self.search, self.settings, self.cores = search, settings, host_threads()
        # One for each segment so far. They stay where they were made, and rows come to them.
        self.indexes: list[Delayed] = []

    def run(self, task: Literal["index", "match", "thin"], ours: Ranked, theirs: Ranked) -> Found:
        """Index all the rows, match them, or match and thin them and index those that are left."""
        duplicate_of, distances, invalid = np.full(len(ours), -1), np.full(len(ours), np.nan), 0
        phase, segments = "index" if task == "index" else "duplicates", self._prepared(ours)
        with one_phase(phase, len(ours)) as advance:
            upcoming, indexed = next(segments), 0
            while upcoming:
                rows, part = upcoming
                settled = self._settled(rows, task)
                is_last = part.stop == len(ours) and self.search.centres is None
                keeps = task == "index" or (task == "thin" and not is_last)
                is_open = 0 < indexed < _FULL * (part.stop - part.start)
                earlier = self.indexes.pop() if is_open and keeps else None
                args = rows, settled, earlier, is_in_process()
                index = [self._call("index", _index, *args)] if keeps else []
                # The next segment is read meanwhile.
                settled, index, upcoming = persist(phase, settled, index, next(segments, None))
                self.indexes += index
                hits, bad = fetch(settled)
                indexed = is_open * indexed + part.stop - part.start - len(hits.rows) - len(bad)
                refuse_invalid(ours.numbers(part.start + bad), self.settings, ours.name)
                numbers, invalid = ours.numbers(part.start + hits.rows), invalid + len(bad)
                duplicate_of[numbers] = theirs.numbers(hits.ranks)
                distances[numbers] = self.search.distances(hits.squares)
                advance(part.stop)
        return Found(duplicate_of, distances, invalid)

    def misses(self, kept: Any, below: Any) -> int:
        """How many of these rows have a match in any cell, with a rank `below` their entry."""
        if not (count := kept.shape[0]):
            return 0
        with threads():
            rows = replace(self.search, reach=np.inf).prepare(kept, np.arange(count))
        (hits,) = compute("recall", self._hits(shared(rows, "rpdask-sample"), below))
        return len(hits.rows)

    def _prepared(self, ranked: Ranked) -> Iterator[tuple[Delayed, slice]]:
        for block, part in ranked.segments():
            yield self._call("sketch", prepare, self.search, block, part), part

    def _settled(self, rows: Delayed, task: str) -> Delayed:
        hits = NO_HITS if task == "index" else self._hits(rows, ANY_RANK)
        return self._call("thin", _settle, self.search, rows, hits, task == "thin")

    def _hits(self, rows: Delayed, below: Any) -> Delayed | Hits:
        """In waves that double, so that most indexes see only the rows that are still unmatched."""
        hits: Delayed | Hits = NO_HITS
        done = 0
        while wave := self.indexes[done : 2 * done or 1]:
            args, cores = (self.search, rows, below, hits), max(1, self.cores // len(wave))
            new = [call("rpdask-match", _hits_in, index, *args, cores=cores) for index in wave]
            hits, done = call("rpdask-hits", first_hits, hits, *new), done + len(wave)
        return hits

    def _call(self, name: str, function: Callable[..., Any], *args: Any) -> Delayed:
        return call(f"rpdask-{name}", function, *args, cores=self.cores)


def prepare(search: PairSearch, block: Any, part: slice) -> Rows:
    return search.prepare(block, np.arange(part.start, part.stop))


def _hits_in(index: Index, search: PairSearch, rows: Rows, below: Any, known: Hits) -> Hits:
    """Those of the rows that are not `known` to have a match already."""
    search.match(rows, index, matches := rows.unmatched(below), _unmatched(rows, known))
    return Hits.of(matches)


def first_hits(*parts: Hits) -> Hits:
    """From indexes in order of rank."""
    rows, ranks, squares = map(np.concatenate, zip(*parts, strict=True))
    rows, firsts = np.unique(rows, return_index=True)
    return Hits(rows, ranks[firsts], squares[firsts])


def _settle(search: PairSearch, rows: Rows, hits: Hits, thins: bool) -> tuple[Hits, np.ndarray]:
    """A segment's matches, and its invalid rows."""
    if thins:
        hits = first_hits(hits, Hits.of(search.thin(rows, _unmatched(rows, hits))))
    return hits, np.flatnonzero(~rows.valid)


def _index(rows: Rows, settled: Any, earlier: Index | None, in_memory: bool) -> Index | OnDisk:
    kept = _unmatched(rows, settled[0])
    # A cell's rows lie together, since they are looked at together.
    rows = rows[kept[members_of(rows.cells[kept])[0]]]
    index = Index.of(earlier.rows + rows if earlier else rows)
    return index if in_memory else OnDisk(index)


def _unmatched(rows: Rows, hits: Hits) -> np.ndarray:
    is_left = rows.valid
    is_left[hits.rows] = False
    return np.flatnonzero(is_left)
