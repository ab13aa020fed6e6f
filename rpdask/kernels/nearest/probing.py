"""Nearest centres among groups of centres, of which a row visits few.

A row first visits its home, the group with the nearest mean. Along the line from that mean to
another group's, the other's centres all lie behind a wall. The row visits that group only if the
wall is nearer than the centres that it has found at home.

Visits are gathered and sorted by group, so that a group is fetched once for many rows. A row makes
its own in the same order whatever the others do, so they cannot change its result.
"""

from typing import Any, NamedTuple

import numpy as np

from rpdask.kernels.distances import LANES, next_six
from rpdask.kernels.jit import helper, kernel, trailing_zeros
from rpdask.kernels.lanes import (
    advance,
    filled,
    first_reaching,
    lanes_reaching,
    largest,
    load,
    maximum,
    pointers,
    store,
    where_greater,
)
from rpdask.kernels.nearest.byte_lanes import count_bits
from rpdask.kernels.nearest.exact import Contest, enter
from rpdask.kernels.nearest.panels import (
    CACHED_ROWS,
    Panels,
    fetch,
    greatest_scores,
    score_all,
    six_products,
)
from rpdask.kernels.nearest.rounding import Rounded

# Scores that are kept at a time: those of enough rows that many share a home.
_SCORES = 2**21
# Visits that wait to be sorted, for each group: enough to repay fetching it.
_WAITING = 256
# Halvings in search of the score that few enough groups reach.
_HALVINGS = 12


class Layout(NamedTuple):
    """Where the groups lie. `padded` is their number, made up to whole panels."""

    # float32 (groups, width).
    means: np.ndarray
    # float32 (groups,): the squared distance from each mean to its farthest centre.
    spreads: np.ndarray
    # intp (groups + 1,): each group's first panel.
    firsts: np.ndarray
    # int32 (slots,): the centre in each slot.
    members: np.ndarray
    # float32 (groups, padded). A row at squared distances a from mean h and b from mean g is at
    # least (b - a - walls[h, g]) * slopes[h, g] from every centre of g.
    walls: np.ndarray
    slopes: np.ndarray
    # The most slots in a group.
    longest: int


class Effort(NamedTuple):
    """How far a row looks. The default is sure to find the nearest."""

    # It passes the walls within this share of its distance to the last place at home.
    caution: float = 1.0
    # Of that distance squared, the part past this many times its home's spread counts in full:
    # the row is then unlike the centres, on which caution is tried.
    familiar: float = 1.0
    # Of more such groups than this, it visits those with the nearest means.
    most_visits: int = 2**31


class _Visits(NamedTuple):
    # int32, int32 and float32 (room,): who visits which group, and a lower bound on the squared
    # distance to its mean.
    rows: np.ndarray
    groups: np.ndarray
    squares: np.ndarray


@kernel
def probe(
    points: np.ndarray,
    rows: Rounded,
    layout: Layout,
    means: Panels,
    centres: Panels,
    effort: Effort,
    contest: Contest,
) -> tuple[int, int]:
    """Fill in the contest. Returns the number of slots scanned, and of centres measured.

    `points` are float32 (rows, width) in standard coordinates, and `rows` their unsigned bytes.
    """
    count, (groups, padded) = len(points), layout.walls.shape
    most_visits = min(effort.most_visits, groups)
    batch, room = min(count, _SCORES // padded), min(count * most_visits, _WAITING * groups)
    waiting, ordered = _new_visits(room), _new_visits(room)
    found, homes = _new_visits(batch), _new_visits(batch)
    scores, places = np.empty((batch, padded), np.float32), np.empty(groups + 1, np.intp)
    spare = np.empty((6, layout.longest), np.float32)
    work, listed = np.zeros(2, np.intp), 0
    (values, out), groups_at = pointers((points, scores)), pointers(layout)
    for first in range(0, count, batch):
        valid, end = 0, min(first + batch, count)
        for row in range(first, end):
            if (row - first) % CACHED_ROWS == 0:
                score_all(rows, row, min(row + CACHED_ROWS, end), means, scores[row - first :])
            if not np.isnan(contest.norms[row]):
                all_means = advance(out, (row - first) * padded)
                home = _place_of(largest(_peaks(all_means, padded)), all_means, padded)
                found.rows[valid], found.groups[valid] = row, home
                found.squares[valid] = _to_mean(values, row, groups_at.means, home, contest.width)
                valid += 1
        _sort(found, valid, places, homes)
        _visit(points, rows, layout, centres, homes, valid, contest, spare, work)
        for i in range(valid):
            ahead = min(i + 1, valid - 1)
            fetch(out, homes.rows[ahead] - first, padded)
            if homes.groups[ahead] != homes.groups[i]:
                fetch(groups_at.walls, homes.groups[ahead], padded)
                fetch(groups_at.slopes, homes.groups[ahead], padded)
            if listed + most_visits > room:
                _sort(waiting, listed, places, ordered)
                _visit(points, rows, layout, centres, ordered, listed, contest, spare, work)
                listed = 0
            row, home = homes.rows[i], homes.groups[i]
            familiar = min(contest.limits[row], effort.familiar * layout.spreads[home])
            reach = np.float32(np.sqrt(contest.limits[row] - (1 - effort.caution**2) * familiar))
            least = contest.norms[row] * np.float32(1 - 4 * contest.slack)
            beyond = least - homes.squares[i] * np.float32(1 + 4 * contest.slack)
            own = scores[row - first]
            cut = _choose(own, layout, home, beyond, reach, most_visits)
            listed = _list(own, cut, row, least, waiting, listed, listed + most_visits)
    _sort(waiting, listed, places, ordered)
    _visit(points, rows, layout, centres, ordered, listed, contest, spare, work)
    return work[0], work[1]


@helper
def _new_visits(room: int) -> _Visits:
    return _Visits(np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room, np.float32))


@helper
def _peaks(values: Any, count: int) -> Any:
    peaks = load(values, 0, LANES)
    for at in range(LANES, count, LANES):
        peaks = maximum(load(values, at, LANES), peaks)
    return peaks


@helper
def _place_of(greatest: float, values: Any, count: int) -> int:
    for at in range(0, count, LANES):
        lane = first_reaching(load(values, at, LANES), greatest)
        if lane < LANES:
            return at + lane
    return 0


@helper
def _to_mean(rows: Any, row: int, means: Any, group: int, width: int) -> np.float32:
    square = np.float32(0)
    for column in range(width):
        gap = rows[row * width + column] - means[group * width + column]
        square += gap * gap
    return square


@helper
def _choose(
    row_scores: np.ndarray, layout: Layout, home: int, beyond: float, reach: float, most: int
) -> np.float32:
    """Strike out the groups that are out of reach. Returns the score that the rest must reach."""
    scores, walls, slopes = pointers((row_scores, layout.walls, layout.slopes))
    padded, left = len(row_scores), 0
    highs = lows = filled(scores, -np.inf, LANES)
    reaches = filled(scores, reach, LANES)
    for at in range(0, padded, LANES):
        own, pair = load(scores, at, LANES), home * padded + at
        gaps = filled(scores, beyond, LANES) - own - load(walls, pair, LANES)
        gaps = gaps * load(slopes, pair, LANES)
        lows = maximum(where_greater(gaps, reaches, lows, own * -1.0), lows)
        own = where_greater(gaps, reaches, -np.inf, own)
        highs, left = maximum(own, highs), left + count_bits(lanes_reaching(reaches, gaps))
        store(scores, at, own)
    low, high = -largest(lows), largest(highs)
    for _ in range(_HALVINGS):
        if left <= most:
            break
        middle, reached = (low + high) * np.float32(0.5), 0
        for at in range(0, padded, LANES):
            cuts = filled(scores, middle, LANES)
            reached += count_bits(lanes_reaching(load(scores, at, LANES), cuts))
        if 4 * reached >= 3 * most:
            low, left = middle, reached
        else:
            high = middle
    return low


@helper
def _list(
    row_scores: np.ndarray, cut: float, row: int, norm: float, arrays: _Visits, at: int, end: int
) -> int:
    (scores,), visits = pointers((row_scores,)), pointers(arrays)
    for first in range(0, len(row_scores), LANES):
        pending = lanes_reaching(load(scores, first, LANES), filled(scores, cut, LANES))
        while pending and at < end:
            group = first + trailing_zeros(pending)
            visits.rows[at], visits.groups[at] = row, group
            visits.squares[at] = norm - scores[group]
            pending, at = pending & pending - 1, at + 1
    return at


@kernel
def _sort(waiting: _Visits, count: int, counts: np.ndarray, ordered: _Visits) -> None:
    """By group, keeping the order within each. `counts` is room for intp (groups + 1,)."""
    groups = len(counts) - 1
    source, target, (places,) = pointers(waiting), pointers(ordered), pointers((counts,))
    for group in range(groups + 1):
        places[group] = 0
    for i in range(count):
        places[source.groups[i] + 1] += 1
    for group in range(groups):
        places[group + 1] += places[group]
    for i in range(count):
        group = source.groups[i]
        at, places[group] = places[group], places[group] + 1
        target.rows[at], target.groups[at] = source.rows[i], group
        target.squares[at] = source.squares[i]


@kernel
def _visit(
    points: np.ndarray,
    row_arrays: Rounded,
    layout_arrays: Layout,
    centres: Panels,
    visit_arrays: _Visits,
    count: int,
    contest_arrays: Contest,
    spare: np.ndarray,
    work: np.ndarray,
) -> None:
    """Enter the centres that bytes cannot rule out, for up to six visits to a group at a time."""
    rows, layout, panels = pointers(row_arrays), pointers(layout_arrays), pointers(centres)
    visits, contest = pointers(visit_arrays), pointers(contest_arrays)
    values, scores = pointers((points, spare))
    width, room = row_arrays.words.shape[1], spare.shape[1]
    at = scanned = measured = 0
    while at < count:
        group, stop = visits.groups[at], at + 1
        while stop < min(at + 6, count) and visits.groups[stop] == group:
            stop += 1
        for ahead in range(stop, min(2 * stop - at, count)):
            fetch(rows.words, visits.rows[ahead], width)
        (a, b, c, d, e, f), who = next_six(at, stop), visits.rows
        ids, first = (who[a], who[b], who[c], who[d], who[e], who[f]), layout.firsts[group]
        for panel in range(first, layout.firsts[group + 1]):
            if stop - at > 2:
                products = six_products(panels, panel, rows.words, width, ids)
            else:
                # LLVM drops the sums that go unused.
                x, y = six_products(panels, panel, rows.words, width, ids)[:2]
                products = x, y, y, y, y, y
            for i in range(6):
                step, doubt = rows.steps[ids[i]], rows.doubts[ids[i]]
                bounds = greatest_scores(panels, panel, products[i], step, doubt)
                store(scores, i * room + (panel - first) * LANES, bounds)
        slots = (layout.firsts[group + 1] - first) * LANES
        for i in range(at, stop):
            row, own = who[i], advance(scores, (i - at) * room)
            peak = largest(_peaks(own, slots))
            if peak < visits.squares[i] - contest.limits[row]:
                continue
            # The three rows that are about to be read come from memory together.
            likeliest = _place_of(peak, own, slots)
            fetch(contest.centres, layout.members[first * LANES + likeliest], contest.width)
            fetch(contest.rows, row, contest.width)
            to_mean = _to_mean(values, row, layout.means, group, contest.width)
            # The likeliest first, since each may rule out the rest.
            for _ in range(slots):
                best = largest(_peaks(own, slots))
                if best < to_mean - contest.limits[row]:
                    break
                slot = _place_of(best, own, slots)
                enter(contest, row, layout.members[first * LANES + slot])
                own[slot], measured = -np.inf, measured + 1
        at, scanned = stop, scanned + (stop - at) * slots
    work[0] += scanned
    work[1] += measured
