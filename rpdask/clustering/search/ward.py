"""Ward's way of merging groups: always the pair that adds the least error."""

from typing import NamedTuple

import numpy as np

from rpdask.clustering.search.groups import Groups, spread
from rpdask.kernels.kmeans.ward import merge_cheapest
from rpdask.nearest.neighbours import nearest_neighbours

WARD_NEIGHBOURS = 12
# Below this ratio of squared gap to squared radii, two groups are halves of one blob. Where all
# clusters are that faint, the ratio is this share of (variance explained / error).
_OVERLAP, _FAINT_OVERLAP = 0.1, 0.25


class Merges(NamedTuple):
    groups: Groups
    # For each group before, its number after.
    mapping: np.ndarray
    # A row a merge, in order: the group kept and the group absorbed, by their numbers before.
    pairs: np.ndarray
    added_errors: np.ndarray
    # The added errors as they were ranked: less where the two groups overlap.
    worths: np.ndarray


def overlap_among(explained: float, error: float) -> float:
    return float(min(_OVERLAP, _FAINT_OVERLAP * explained / error) if error > 0 else _OVERLAP)


def ward(groups: Groups, target: int, neighbours: np.ndarray | None = None) -> Merges:
    """Merge the cheapest pair until `target` groups are left (Ward, 1963), along neighbours."""
    alive = mapping = np.arange(len(groups))
    pairs = np.empty((max(len(groups) - max(target, 1), 0), 2), np.intp)
    costs = np.empty(pairs.shape)
    overlap = overlap_among(spread(groups.means, groups.masses), groups.errors.sum())
    groups = groups[alive]
    done = 0
    while done < len(pairs):
        if neighbours is None:
            neighbours = nearest_neighbours(groups.means, WARD_NEIGHBOURS)
        # Neighbours go stale as groups merge, unless every group is every other's neighbour.
        stale_after = len(groups) if len(groups) <= neighbours.shape[1] else len(groups) // 2
        todo = slice(done, done + stale_after)
        roots = np.arange(len(groups))
        fields = groups.means, groups.masses, groups.errors
        made = merge_cheapest(*fields, neighbours, overlap, roots, pairs[todo], costs[todo])
        if not made:
            raise ValueError("the values or weights are too large: their squares overflow float64")
        pairs[done : done + made] = alive[pairs[done : done + made]]
        kept, numbers = np.unique(roots, return_inverse=True)
        groups, alive, mapping = groups[kept], alive[kept], numbers[mapping]
        done, neighbours = done + made, None
    return Merges(groups, mapping, pairs, *costs.T)
