"""Every smaller k from one fit: the tree of Ward's merges over a model's clusters."""

import numpy as np

from rpdask.clustering.model import Model
from rpdask.clustering.search.groups import Groups
from rpdask.clustering.search.ward import ward
from rpdask.nearest.scaling import Scaler, as_floats, squared_lengths

# Up to this many clusters every pair is compared; past it, neighbours only.
_EXACT = 1024
# An empty cluster gets this share of the greatest mass, so that its merge has a price.
_EMPTY = 1e-12


def linkage(model: Model) -> np.ndarray:
    """The merges as SciPy's `dendrogram` and `fcluster` take them.

    As in SciPy's Ward, a merge that adds the error e stands at height sqrt(2 e).
    """
    pairs, added = _merges(model)
    k = len(model.centers)
    names, leaves, tree = list(range(k)), [1] * k, np.empty((k - 1, 4))
    for step, (kept, absorbed) in enumerate(pairs.tolist()):
        leaves[kept] += leaves[absorbed]
        tree[step] = *sorted((names[kept], names[absorbed])), 0, leaves[kept]
        names[kept] = k + step
    tree[:, 2] = np.maximum.accumulate(np.sqrt(2 * added))
    return tree


def inertia_curve(model: Model) -> np.ndarray:
    """Entry k - 1 is the inertia of the tree cut at k, which a fit at that k can only lower."""
    pairs, added = _merges(model)
    if model.settings.metric == "cosine":
        added = _added_on_the_sphere(model, pairs)
    return (model.masses @ model.radii**2 + np.append(0, added).cumsum())[::-1]


def _added_on_the_sphere(model: Model, pairs: np.ndarray) -> np.ndarray:
    """Around a centre of length 1, the error is 2 (weight - length of the rows' sum)."""
    centres, added = as_floats(model.scaled_centers.astype(np.float64), True), np.zeros(len(pairs))
    lengths = model.masses * (1 - model.radii**2 / 2)
    for step, (kept, absorbed) in enumerate(pairs.tolist()):
        ends, parts = centres[[kept, absorbed]], lengths[[kept, absorbed]]
        lengths[kept] = np.linalg.norm(total := parts @ ends)
        if lengths[kept]:
            centres[kept] = total / lengths[kept]
        # From the differences, since the lengths would cancel where the centres are close.
        added[step] = parts @ squared_lengths(ends - centres[kept])
    return added


def _merges(model: Model) -> tuple[np.ndarray, np.ndarray]:
    scaler, k = Scaler.around(centres := model.scaled_centers), len(model.centers)
    masses = np.maximum(model.masses, _EMPTY * model.masses.max())
    # Without errors no two groups count as overlapping, so this is plain Ward.
    groups = Groups.of_rows(scaler.standard(centres), masses)
    everyone = np.tile(np.arange(k, dtype=np.int32), (k, 1)) if k <= _EXACT else None
    merges = ward(groups, 1, everyone)
    return merges.pairs, merges.added_errors / scaler.scale**2
