"""Centres in groups, so that a row meets few of them.

This is an inverted file (Sivic and Zisserman, 2003), whose groups are ruled out by walls as in
Ramaswamy and Rose (2011). Everything in it follows from the centres alone.
"""

import numpy as np

from rpdask.graphs.executor import over
from rpdask.kernels.distances import LANES, pairwise
from rpdask.kernels.jit import frozen
from rpdask.kernels.kmeans.rows import add_rows
from rpdask.kernels.memory import aligned_zeros, padded
from rpdask.kernels.nearest.exact import UNDERFLOW, Contest, float_rounding, open_contest
from rpdask.kernels.nearest.panels import Panels
from rpdask.kernels.nearest.probing import Effort, Layout, probe
from rpdask.kernels.nearest.rounding import WIDEST, rounded
from rpdask.nearest.ranking import members_of, two_nearest
from rpdask.nearest.scaling import squared_lengths

# Fewer centres are quicker to scan than to choose among.
_LEAST_CENTRES = 4096
# Smaller groups would leave much of their panels empty.
_LEAST_SIZE = 64
# Groups for each root of k. A row scores every mean, and then scans about this number squared.
_GROUPS_PER_ROOT = 3
# A group is cut into pieces past this many times the mean size, so that no visit is long.
_OVERSIZE = 4
# The groups come from a short k-means on this many centres for each.
_SAMPLE_PER_GROUP, _SEEDING_ROUNDS, _MEAN_ROUNDS = 24, 4, 2
# Rounding errors point every way, so they move a product by its doubt over the root of the width.
# This many such deviations are allowed for where labels need not be sure.
_DEVIATIONS = 2.5
# A trial takes the first of these that is enough.
_CAUTIONS = 0.1 * 1.1 ** np.arange(24)
# Each slice of rows fetches the groups anew, so those for threads are this many times longer.
_LONGER_SLICES = 16
# So many centres take about as long to scan as the rest of a row's search does.
_CHEAP_SCAN = 1024


def grouping_pays(count: int, width: int) -> bool:
    return count >= _LEAST_CENTRES and width <= WIDEST


def group_count(centres: int) -> int:
    return max(1, min(centres // _LEAST_SIZE, int(_GROUPS_PER_ROOT * centres**0.5)))


class Index:
    def __init__(self, centres: np.ndarray, usual: np.ndarray | float = 0.0) -> None:
        """Of float32 standard centres, whose rows lie within the `usual` squared distances."""
        order, bounds = _grouped(centres)
        self.centres, self.order = centres, order
        sizes, width = np.diff(bounds), centres.shape[1]
        owners = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        firsts = np.append(0, np.cumsum(-(-sizes // LANES)))
        slots = np.arange(len(order)) + (firsts * LANES - bounds)[owners]
        members, labels = np.zeros(firsts[-1] * LANES, np.int32), np.empty_like(owners)
        members[slots], labels[order] = order, owners
        means = _means(centres, labels)
        # Centres are rounded as offsets from their mean, which is finer.
        words = np.zeros((len(members), rounded(means[:0], False).words.shape[1]), np.int32)
        steps, errors = np.zeros((2, len(members)), np.float32)
        penalties = np.full(len(members), np.inf, np.float32)
        extents, slack = np.empty((len(means), len(means)), np.float32), 4 * float_rounding(width)
        lengths, spreads = np.sqrt(squared_lengths(means)), np.empty(len(means), np.float32)

        def lay_out(part: slice) -> None:
            for group in range(part.start, part.stop):
                own = slice(firsts[group] * LANES, firsts[group] * LANES + sizes[group])
                offsets = centres[members[own]] - means[group]
                words[own], steps[own], errors[own], _ = rounded(offsets, False)
                products = pairwise(means, offsets, False)
                along, squares = products[:, group].copy(), squared_lengths(offsets)
                doubts, spreads[group] = slack * np.sqrt(squares), squares.max()
                penalties[own] = 2 * (along - doubts * lengths[group]) + (1 - slack) * squares
                products -= along[:, None]
                extents[group] = products.max(axis=0) + doubts.max() * (lengths + lengths[group])

        over(len(means), len(means) * centres.size, lay_out)
        np.maximum.at(spreads, labels, np.asarray(usual, np.float32))
        (walls, slopes), longest = _walls(means, extents, slack), padded(int(sizes.max()), LANES)
        self._layout = Layout(means, spreads, firsts, members, walls, slopes, longest)
        self._centres = Panels.of_words(words, steps, errors, penalties)
        self._means = Panels.of(means, (1 - slack) * lengths**2)

    def __len__(self) -> int:
        return len(self._layout.means)

    def search(self, points: np.ndarray, contest: Contest, effort: Effort) -> tuple[int, int]:
        """Fill in the contest of float32 standard points. Returns pairs scanned, and measured."""
        arrays, done = (self._layout, self._means, self._centres), []

        def fill(part: slice) -> None:
            rows = rounded(points[part], unsigned=True)
            if effort.caution < 1:
                rows.doubts[:] *= min(1, _DEVIATIONS / points.shape[1] ** 0.5)
            done.append(probe(frozen(points[part]), rows, *arrays, effort, contest.of(part)))

        over(len(points), points.size * len(self) // _LONGER_SLICES, fill)
        scanned, measured = map(sum, zip(*done, strict=True))
        return scanned, measured

    def nearest(self, points: np.ndarray, places: int, effort: Effort) -> Contest:
        contest = open_contest(points, self.centres, squared_lengths(points), places=places)
        self.search(points, contest, effort)
        return contest

    def least_effort(self, trials: int, misses: float, fullest: Effort) -> Effort:
        """The least at which only the share `misses` of rows do worse than at the fullest.

        For rows stand centres that seek their nearest other centre. That is as hard as it is for
        the rows that they came from, or harder.
        """
        rows = np.random.default_rng(0).choice(self.centres, trials, replace=False)
        contest = open_contest(rows, self.centres, squared_lengths(rows), places=2)
        scanned, truth = self.search(rows, contest, fullest)[0], contest.squares[:, 1]
        # Clumps of centres are cheap to be sure of, and a row between them needs the full reach.
        if fullest == Effort() and scanned <= trials * (len(self) + _CHEAP_SCAN):
            return fullest
        for caution in _CAUTIONS.tolist():
            effort = fullest._replace(caution=caution)
            is_missed = self.nearest(rows, 2, effort).squares[:, 1] > truth
            rows, truth = rows[is_missed], truth[is_missed]
            if len(rows) <= misses * trials:
                return effort
        return fullest


def _grouped(centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `members_of`. Seeds come in rounds, most often from the largest groups."""
    wanted, rng = group_count(len(centres)), np.random.default_rng(0)
    sample = centres[rng.permutation(len(centres))[: _SAMPLE_PER_GROUP * wanted]]
    means = sample[: -(-wanted // _SEEDING_ROUNDS)]
    for left in range(_SEEDING_ROUNDS - 1, -_MEAN_ROUNDS, -1):
        ids = two_nearest(sample, means).ids
        means = _means(sample, ids[:, 0])
        if left > 0:
            keys = np.bincount(ids[:, 0])[ids[:, 0]] ** 2 / rng.exponential(size=len(sample))
            means = np.vstack([means, sample[np.argsort(-keys)[: (wanted - len(means)) // left]]])
    order, bounds = members_of(two_nearest(centres, means).ids[:, 0])
    longest = padded(_OVERSIZE * len(centres) // wanted, _LEAST_SIZE)
    places = np.arange(len(order)) - np.repeat(bounds[:-1], np.diff(bounds))
    return order, np.append(np.flatnonzero(places % longest == 0), len(order))


def _means(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Of the labels that occur."""
    sizes = np.bincount(labels)
    sums = np.zeros((len(sizes), points.shape[1]))
    add_rows(frozen(points), np.ascontiguousarray(labels), np.ones(len(points)), sums)
    return (sums[sizes > 0] / sizes[sizes > 0, None]).astype(np.float32)


def _walls(means: np.ndarray, extents: np.ndarray, slack: float) -> np.ndarray:
    """`walls` and `slopes` of a Layout. extents[g, h] is the most (c - g).(h - g) of c in g."""
    count, squares = len(means), pairwise(means, means, True)
    walls, slopes = tables = aligned_zeros((2, count, padded(count, LANES)), np.float32)
    walls[:, :count] = 2 * extents.T - (1 - slack) * squares + UNDERFLOW
    slopes[:] = 1
    slopes[:, :count] = 0.5 / np.sqrt((1 + slack) * squares + UNDERFLOW)
    # No row visits its home again.
    np.fill_diagonal(walls[:, :count], -np.inf)
    return tables
