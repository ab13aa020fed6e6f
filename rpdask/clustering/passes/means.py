"""From the sums to clusters at full width, with a check of what more work on them would save."""

from dataclasses import dataclass

import numpy as np

from rpdask.clustering.passes.search import SampleCentres
from rpdask.clustering.passes.sums import Assigner, Checked, Summed, Sums
from rpdask.clustering.search.groups import Groups, spread
from rpdask.clustering.search.ward import WARD_NEIGHBOURS, ward
from rpdask.graphs.executor import each
from rpdask.kernels.memory import slices
from rpdask.nearest.centres import Centres
from rpdask.nearest.neighbours import nearest_neighbours
from rpdask.nearest.ranking import two_nearest
from rpdask.nearest.scaling import Scaler, squared_lengths
from rpdask.nearest.sparse import used_columns

# Few enough that their float64 copies stay in the cache.
_CACHED_VALUES = 2**18


@dataclass(frozen=True)
class Clusters(Groups):
    """In the rows' units and the plan's unit of weight. Sparse rows' means are on `columns`."""

    columns: np.ndarray
    # With the masses, these say how many rows effectively stand behind each mean.
    squared_weights: np.ndarray
    # The share of the error that labelling the rows again, at full width, would save.
    unsaved: np.ndarray
    # The error that the clusters have removed from that of one cluster.
    explained: np.ndarray

    @property
    def error(self) -> float:
        return float(self.errors.sum())


def clusters_from(summed: Summed, assigner: Assigner, counts: tuple[int, ...]) -> list[Clusters]:
    """`counts` are the clusters wanted from each search."""
    rows, weights, groups = summed.checked
    searches = zip(summed.sums, assigner.searches, counts, groups.T, strict=True)
    return [
        _clusters(sums, found, count, Checked(rows, weights, own), assigner)
        for sums, found, count, own in searches
    ]


def _clusters(
    sums: Sums, found: SampleCentres, count: int, checked: Checked, assigner: Assigner
) -> Clusters:
    plan, k = assigner.plan, len(found.centres)
    means, targets, columns = sums.rows, found.centres, found.columns
    if plan.sizes.sparse:
        columns = np.union1d(
            np.union1d(used_columns(means), columns), np.flatnonzero(plan.scaler.origin)
        )
        means, targets = means[:, columns].toarray(), np.zeros((k, len(columns)), np.float32)
        targets[:, np.searchsorted(columns, found.columns)] = found.centres
    elif assigner.is_sketch(found):
        targets = targets @ plan.basis
    scaler, (masses, squared_weights, squares) = plan.scaler.on(columns), sums.totals.T
    if not np.isfinite([means.min(initial=0), means.max(initial=0)]).all():
        raise ValueError("the rows' sum overflows float64; if such values mark gaps, set nodata")
    means, owners = means / masses[:, None], sums.groups % k

    def shifts_of(part: slice) -> np.ndarray:
        return squared_lengths(scaler.standard(means[part]) - targets[owners[part]])

    shifts = np.concatenate(each(shifts_of, _bands(means)))
    whole = parts = Groups(
        means, masses, np.maximum(squares - masses * shifts, 0) / scaler.scale**2
    )

    labels = owners
    if (sums.groups >= k).any():
        basis = plan.basis if assigner.is_sketch(found) else None
        whole, labels = _with_misfits(parts, sums.groups >= k, owners, count, found, scaler, basis)
    if labels is not owners:
        idle = scaler.given(np.delete(targets, owners, axis=0)[: max(k - len(whole), 0)])
        whole = Groups.stack([whole, Groups.of_rows(idle, np.zeros(len(idle)))])
    elif len(whole) < k:
        # A centre that attracted no row stays where it was, and keeps its number.
        means, idle = np.empty(targets.shape), np.setdiff1d(np.arange(k), owners)
        means[idle] = scaler.given(targets[idle])
        whole = whole.placed(np.unique(owners), means)

    is_kept = checked.groups >= 0
    own = labels[np.searchsorted(sums.groups, checked.groups[is_kept])]
    checked = Checked(checked.rows[is_kept], checked.weights[is_kept], own)
    return Clusters(
        **vars(whole),
        columns=columns,
        squared_weights=np.bincount(labels, squared_weights, len(whole)),
        unsaved=np.array(_unsaved(checked, scaler.float32(whole.means)[0], columns)),
        explained=np.array(spread(whole.means, whole.masses)),
    )


def _bands(means: np.ndarray) -> list[slice]:
    """A few centres at a time, since a copy of all could be gigabytes."""
    return slices(len(means), max(1, _CACHED_VALUES // means.shape[1]))


def _with_misfits(
    parts: Groups,
    is_misfit: np.ndarray,
    owners: np.ndarray,
    count: int,
    found: SampleCentres,
    scaler: Scaler,
    basis: np.ndarray | None,
) -> tuple[Groups, np.ndarray]:
    """Misfits go back to their cluster unless they could be worth more than two clusters are.

    Also returns where each part went, which is `owners` itself if all went back.
    """
    labels = np.unique(owners, return_inverse=True)[1]
    whole = parts.pooled(labels)
    cost = (whole.errors - np.bincount(labels, parts.errors)) * scaler.scale**2
    floor = found.cheapest_merge if len(whole) >= count else 0
    apart = is_misfit & (cost[labels] > floor) & (np.bincount(labels)[labels] > 1)
    if not apart.any():
        return whole, owners
    labels[apart] = len(whole) + np.arange(apart.sum())
    groups = parts.pooled(labels).standard(scaler)
    # Sketches tell well enough which merges are worth weighing at full width.
    sketches = groups.means if basis is None else groups.means @ basis.T
    labels = ward(groups, count, nearest_neighbours(sketches, WARD_NEIGHBOURS)).mapping[labels]
    return parts.pooled(labels), labels


def _unsaved(checked: Checked, centres: np.ndarray, columns: np.ndarray) -> float:
    rows, weights, labels = checked
    if not len(weights):
        return 0.0
    if isinstance(rows, np.ndarray):
        best = two_nearest(rows, centres).ids[:, 0]
        own, least = (squared_lengths(rows - centres[ids].astype(float)) for ids in (labels, best))
    else:
        squares = Centres(centres, columns=columns).distances(rows)
        own, least = squares[np.arange(len(labels)), labels], squares.min(axis=1)
    return float(weights @ np.maximum(own - least, 0) / (weights @ own or 1))
