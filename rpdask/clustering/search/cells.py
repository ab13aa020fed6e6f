"""A search for many clusters, cut into cells that can be searched apart.

Each cell finds a few more centres than its share, and the cheapest merges over all cells take the
surplus back. That moves centres to the cells that need them, and joins the halves of a cluster
that a border cut. A further sweep draws new cells around whole clusters, and so mends the rest.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rpdask.clustering.search.groups import Groups
from rpdask.clustering.search.partition import Partition
from rpdask.clustering.search.swaps import Search
from rpdask.clustering.search.ward import ward
from rpdask.nearest.centres import Centres
from rpdask.nearest.ranking import two_nearest

_SURPLUS = 1.1
# A first sweep's rounds go over this many columns in all: narrow rows need more, and cost less.
_FIRST_COLUMNS, _LEAST_ROUNDS = 768, 6
# Rounds that draw the cells, and that a cell spends in a later sweep.
_CELL_ROUNDS, _SWEEP_ROUNDS = 10, 12
# Centres for each cell from which new cells are drawn.
_POINTS_PER_CELL = 64
# Points that look for a nearer centre in other cells: at most so many of a cell, and of all.
_PROBES, _ALL_PROBES = 32, 1024


@dataclass(frozen=True)
class Cells:
    """A point lies in the cell that owns its nearest centre."""

    centres: Centres
    owners: np.ndarray
    # The centres that each cell is to find.
    shares: np.ndarray

    @classmethod
    def first(cls, points: Groups, count: int, k: int, seed: Any) -> Cells:
        """`count` cells with a centre each.

        Shares by error would give the least error, and shares by mass the evenest lists of an
        index. Midway, the error is no higher.
        """
        coarse = Search(seed, _CELL_ROUNDS).from_seeds(points, points.means, 2 * count, count)
        claims = np.sqrt(coarse.errors * coarse.masses) + 1e-300
        centres = Centres(coarse.means.astype(np.float32))
        return cls(centres, np.arange(len(coarse)), _shares(claims, k))

    @classmethod
    def around(cls, centres: np.ndarray, count: int, k: int, seed: Any) -> Cells:
        """`count` cells, each of nearby centres."""
        search = Search(seed, _CELL_ROUNDS)
        some = centres[search.rng.permutation(len(centres))[: _POINTS_PER_CELL * count]]
        points = Groups.of_rows(some, np.ones(len(some)))
        coarse = search.from_seeds(points, some, count, count)
        owners = Centres(coarse.means).near(centres)[0]
        return cls(Centres(centres), owners, _shares(np.bincount(owners), k))

    @property
    def is_first(self) -> bool:
        return len(self.owners) == len(self.shares)


def _shares(claims: np.ndarray, k: int) -> np.ndarray:
    return np.ceil(_SURPLUS * k * claims / claims.sum()).astype(int)


class Searched(NamedTuple):
    clusters: Groups
    # A fair few of the cell's points, weighted to stand for all, with their errors.
    probes: Groups


def search_cell(points: Groups, labels: np.ndarray | None, share: int, search: Search) -> Searched:
    """From `labels`, or in a first sweep from points drawn by mass. Their order must be random."""
    if labels is None:
        rounds = max(_LEAST_ROUNDS, _FIRST_COLUMNS // points.means.shape[1])
        waits = search.rng.exponential(size=len(points)) / points.masses
        seeds = points.means[np.argsort(waits)[:share]]
        partition = search.briefly(Partition.around(seeds, points), rounds)
    else:
        numbers = np.unique(labels, return_inverse=True)[1]
        search.max_rounds = min(search.max_rounds, _SWEEP_ROUNDS)
        partition = search.settle(Partition(points, numbers), share)
    probes = points[:_PROBES]
    masses = probes.masses * len(points) / len(probes)
    errors = masses * partition.residuals[:_PROBES]
    means = partition.means.astype(np.float32)
    return Searched(
        Groups(means, partition.masses, partition.errors),
        Groups(probes.means.copy(), masses, errors),
    )


def joined(cells: list[Searched], k: int) -> tuple[Groups, float, float]:
    """The k clusters; what one more merge would cost, about; and the share of their error that
    the borders between cells cause."""
    clusters, probes = (Groups.stack(each) for each in zip(*cells, strict=True))
    merges, probes = ward(clusters, k), probes[:: -(-len(probes) // _ALL_PROBES)]
    least = probes.masses * two_nearest(probes.means, merges.groups.means).distances[:, 0]
    cut = np.maximum(probes.errors - least, 0).sum() / (probes.errors.sum() or 1)
    return merges.groups, merges.worths.max(initial=0), float(cut)
