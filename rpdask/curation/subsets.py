"""A subset: a quota of rows from each cell or cluster, drawn where the rows' labels lie."""

from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np

from rpdask.clustering.model import Model
from rpdask.clustering.passes.labels import assign
from rpdask.clustering.passes.points import row_digests
from rpdask.clustering.settings import Draw
from rpdask.curation.cells import Cells
from rpdask.curation.settings import SubsetSettings
from rpdask.graphs.blocks import map_rows, pick, shared, tree_reduce
from rpdask.graphs.run import compute, fetch, persist
from rpdask.nearest.ranking import members_of

# Rows in no cell may be noise, or kinds too rare to tell from it. They get this share of a subset.
_STRAYS = 0.05
# A pass over the labels settles this many bits of each cluster's threshold.
_DIGIT = 4


@dataclass(frozen=True)
class Subset:
    # Row numbers, in order, and the cell or cluster of each.
    rows: np.ndarray
    labels: np.ndarray
    # The rows in each cell or cluster, and those picked from it.
    sizes: np.ndarray
    quotas: np.ndarray
    invalid: int


def select(rows: da.Array, settings: SubsetSettings, model: Model | None, name: str) -> Subset:
    """Evenly over the space, or over the clusters of `model`."""
    picked, keys, totals = settings.count(len(rows)), None, None
    if model is None:
        cells = Cells.find(rows, settings, picked, name)
        labels, shares = cells.labels(rows), np.append(cells.shares, 1)
    else:
        fitted = replace(model.settings, on_invalid=settings.on_invalid)
        found = assign(rows, replace(model, settings=fitted))
        labels, totals, shares = found.labels, found.totals, np.ones(len(model.centers))
        if settings.take != "random":
            # Distances are in the order of their bits.
            keys = found.distances.view(np.uint32)
            keys = keys if settings.take == "typical" else ~keys
    labels, keys, totals = persist("labels", labels, keys, totals, rows=len(rows))
    counts = _counts(labels, None, np.zeros(len(shares), np.uint32))
    sizes, rng = counts.sum(axis=0), np.random.default_rng([settings.seed, Draw.SUBSET])
    invalid = int(fetch(totals).item().invalid if model else len(rows) - sizes.sum())
    picked = settings.count(int(sizes.sum()))
    if model is None:
        fair = int(picked * max(_STRAYS, sizes[-1] / sizes.sum()))
        strays = min(sizes[-1], max(fair, picked - sizes[:-1].sum()))
        quotas = np.append(_quotas(picked - strays, shares[:-1], sizes[:-1], rng), strays)
    else:
        quotas = _quotas(picked, shares, sizes, rng)
    return Subset(*_draw(labels, keys, quotas, counts, settings.seed), sizes, quotas, invalid)


def _quotas(total: int, shares: np.ndarray, sizes: np.ndarray, rng: Any) -> np.ndarray:
    """In proportion to `shares`. What a small cell cannot fill goes to the others."""
    order = np.argsort(sizes / shares)
    taken = np.cumsum(sizes[order]) - sizes[order]
    level = ((total - taken) / np.cumsum(shares[order][::-1])[::-1]).max()
    exact = np.minimum(level * shares, sizes)
    quotas = exact.astype(np.int64)
    luck = np.where(quotas < sizes, (exact - quotas) / rng.random(len(sizes)), -1)
    quotas[np.argsort(-luck, kind="stable")[: total - quotas.sum()]] += 1
    return quotas


def _draw(
    labels: da.Array, keys: da.Array | None, quotas: np.ndarray, ties: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The rows with the least keys in each cell, and their labels. Ties are drawn at random.

    A radix selection finds each cell's threshold, so no task ever holds more than a block.
    """
    thresholds, wanted, cells = np.zeros(len(quotas), np.uint32), quotas, np.arange(len(quotas))
    if keys is not None:
        for shift in range(32 - _DIGIT, -1, -_DIGIT):
            args = labels[:, None], keys, shared(thresholds, "rpdask-thresholds"), shift
            counted = tree_reduce("rpdask-count", map_rows("rpdask-count", _digits, *args), sum)
            counts = compute("select", counted)[0].item()
            digits = (counts.cumsum(axis=1) < wanted[:, None]).sum(axis=1)
            wanted = wanted - (counts.cumsum(axis=1) - counts)[cells, digits]
            thresholds = thresholds | (digits << shift).astype(np.uint32)
        ties = _counts(labels, keys, thresholds)
    before = da.from_array(np.cumsum(ties, axis=0) - ties, (1, -1), name=False)
    plan = shared((thresholds, wanted, ties.sum(axis=0), seed), "rpdask-quotas")
    picks = map_rows("rpdask-select", _pick, labels[:, None], keys, before, plan)
    lazy = pick("rpdask-rows", picks, 0, np.int64), pick("rpdask-label", picks, 1, np.int32)
    return compute("select", *lazy)


def _counts(labels: da.Array, keys: da.Array | None, thresholds: np.ndarray) -> np.ndarray:
    """For each block and cell, the rows that are on the threshold."""
    constant = shared(thresholds, "rpdask-thresholds")
    counted = map_rows("rpdask-count", _ties, labels[:, None], keys, constant)
    return compute("select", pick("rpdask-counts", counted, 0, np.int64, len(thresholds)))[0]


def _tied(labels: np.ndarray, keys: Any, thresholds: np.ndarray) -> np.ndarray:
    return np.flatnonzero((labels >= 0) & (keys is None or keys == thresholds[labels]))


def _ties(start: int, labels: np.ndarray, keys: Any, thresholds: np.ndarray) -> tuple[np.ndarray]:
    tied = _tied(labels[:, 0], keys, thresholds)
    return (np.bincount(labels[tied, 0], minlength=len(thresholds))[None],)


def _digits(start: int, labels: Any, keys: Any, thresholds: np.ndarray, shift: int) -> np.ndarray:
    """Of the keys that begin as their cell's threshold does, how many have each next digit."""
    labels, base = labels[:, 0], 2**_DIGIT
    digits = (keys ^ thresholds[labels]) >> shift
    bins = (labels * np.intp(base) + digits)[(labels >= 0) & (digits < base)]
    return np.bincount(bins, minlength=base * len(thresholds)).reshape(-1, base)


def _pick(start: int, labels: Any, keys: Any, before: np.ndarray, plan: Any) -> tuple[Any, Any]:
    """A cell's ties are cut into as many runs as it wants rows, and a hash picks one of each."""
    (thresholds, wanted, ties, seed), labels = plan, labels[:, 0]
    tied = _tied(labels, keys, thresholds)
    tied = tied[wanted[labels[tied]] > 0]
    order, bounds = members_of(labels[tied])
    cells = labels[tied := tied[order]]
    places = np.arange(len(tied)) + (before[0, cells] - bounds[cells])
    count = wanted[cells]
    size = ties[cells]
    runs = places * count // size
    first, stop = -(-runs * size // count), -(-(runs + 1) * size // count)
    digests = row_digests(np.column_stack([runs, cells, np.full(len(tied), float(seed))]))
    is_picked = (labels >= 0) & (keys is not None and keys < thresholds[labels])
    is_picked[tied] = places - first == (digests >> np.uint64(16)).astype(np.int64) % (stop - first)
    return start + np.flatnonzero(is_picked), labels[is_picked]
