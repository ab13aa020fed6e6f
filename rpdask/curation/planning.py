"""From a sample, the sketch and the cells that make a search for near pairs quick."""

import warnings
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np

from rpdask.clustering.fit import fit
from rpdask.clustering.settings import Settings
from rpdask.graphs.blas import one_blas_thread
from rpdask.graphs.events import heard_by
from rpdask.graphs.executor import in_process, threads
from rpdask.kernels.distances import pairwise
from rpdask.kernels.kmeans.rows import LIMIT
from rpdask.kernels.memory import slices
from rpdask.nearest.directions import principal_directions
from rpdask.nearest.pairs import CELL_STEP, Index, PairSearch, dense_form
from rpdask.nearest.scaling import Scaler, as_floats

# The rows that give the directions, and the rows on each side of the pairs that try them.
BASIS_ROWS, _TRIAL_ROWS = 2048, 384
_FIRST_WIDTH, _WIDTH_STEP = 64, 16
# A pair that the sketch leaves in play costs as much as this many columns of a sketch,
_SECOND_LOOK = 2**14
# and among the few cells that a row probes, such pairs are this many times as common.
_CROWDING = 12
# More cells would leave a segment too few rows in each to fill the kernel's panels.
_MOST_CELLS, _ROWS_FOR_A_CELL = 512, 16
CELL_ROWS, _FIT_ROUNDS = 2**14, 4
# The reach shrinks by this factor while real duplicates use at most this part of the misses,
_SHRINK, _CAUTION = 0.88, 0.5
# so long as that part comes to so many rows of the sample. Fewer would be no evidence.
_EVIDENCE, _MOST_SHRINKS = 10, 8


def plan_search(sample: Any, radius: float, cosine: bool, recall: float) -> PairSearch:
    """For a `recall` of 1 there are no cells. The sample's rows are in a random order."""
    rows = as_floats(dense_form(sample, cosine), cosine)
    rows = rows[np.isfinite(rows).all(axis=1)]
    rows = rows if len(rows) else np.ones((1, rows.shape[1]))
    scaler = Scaler.around(rows, cosine)
    points, reach = scaler.float32(rows)[0], min(radius * scaler.scale, LIMIT)
    cells = min(_MOST_CELLS, len(points) // _ROWS_FOR_A_CELL // CELL_STEP * CELL_STEP)
    is_exact = recall == 1 or not cells
    with threads(), one_blas_thread:
        basis = _basis(points, reach, _SECOND_LOOK * (1 if is_exact else _CROWDING))
        search = PairSearch(radius, scaler, basis)
        if is_exact:
            return search
        return _with_cells(search, points[:CELL_ROWS], reach, cells, recall)


def _basis(points: np.ndarray, radius: float, second_look: float) -> np.ndarray:
    """As many principal directions as make a pair cheapest, or none if whole rows do."""
    width, rng = points.shape[1], np.random.default_rng(0)
    whole = np.empty((0, width), np.float32)
    if len(points) < 2 * _TRIAL_ROWS:
        return whole
    ours, theirs = points[-_TRIAL_ROWS:], points[-2 * _TRIAL_ROWS : -_TRIAL_ROWS]
    least = np.mean(pairwise(ours, theirs, True) <= radius**2) * second_look
    best, cost, count = whole, width + least, _FIRST_WIDTH
    while count / 2 < min(cost - least, width - _WIDTH_STEP):
        basis = principal_directions(points[:BASIS_ROWS], min(count, width), rng)
        a, b, squares = ours @ basis.T, theirs @ basis.T, np.float32(0)
        for used in range(_WIDTH_STEP, len(basis) + 1, _WIDTH_STEP):
            step = slice(used - _WIDTH_STEP, used)
            squares = squares + pairwise(a[:, step], b[:, step], True)
            if (tried := used + np.mean(squares <= radius**2) * second_look) < cost:
                best, cost = basis[:used], tried
        count *= 2
        if len(best) and len(best) < len(basis):
            break
    return best


def _with_cells(
    search: PairSearch, points: np.ndarray, radius: float, count: int, recall: float
) -> PairSearch:
    """Probes reach far enough for made pairs: a row, and one a full radius toward its neighbour."""
    heads = points @ search.basis.T if len(search.basis) else points
    tried = len(points) // 4
    with in_process(), heard_by(), warnings.catch_warnings(action="ignore", category=UserWarning):
        rest = da.from_array(heads[tried:], -1, name=False)
        found = fit(rest, Settings(count, max_iter=_FIT_ROUNDS)).centers
    # With too few distinct rows, the spare cells lie out of every row's reach.
    centres = np.full((count, heads.shape[1]), 4 * LIMIT, np.float32)
    centres[: len(found)] = found
    ours, others = slice(tried), heads[tried : 2 * tried]
    # The nearest row that is no duplicate shows how the rows vary around here.
    theirs = np.empty(tried, np.intp)
    for part in slices(tried, _TRIAL_ROWS):
        squares = pairwise(others, heads[part], True)
        theirs[part] = tried + np.where(squares > radius**2, squares, np.inf).argmin(axis=1)
    apart = np.linalg.norm(points[theirs] - points[ours], axis=1, keepdims=True)
    moves = (heads[theirs] - heads[ours]) * (radius / np.maximum(apart, radius or 1))
    homes = pairwise(centres, heads[ours] + moves, True).argmin(axis=1)
    distances = np.sqrt(pairwise(centres, heads[ours], True))
    gaps = distances[np.arange(tried), homes] - distances.min(axis=1)
    return replace(search, centres=centres, reach=float(np.quantile(gaps, recall)))


def shortened(search: PairSearch, sample: Any, recall: float) -> PairSearch:
    """Where duplicates abound most have several matches, of which a shorter reach finds one."""
    ranks = np.arange(sample.shape[0])
    rows = search.prepare(sample, ranks)
    squares = search.thin(rows, np.flatnonzero(rows.valid)).squares
    # Closer pairs are found at any reach, and prove nothing.
    hard = np.flatnonzero(np.isfinite(squares) & (search.distances(squares) > search.radius / 2))
    if (allowed := _CAUTION * (1 - recall) * len(hard)) < _EVIDENCE:
        return search
    kept = Index.of(rows[rows.valid & np.isinf(squares)])
    for _ in range(_MOST_SHRINKS):
        shorter = replace(search, reach=search.reach * _SHRINK)
        rows = shorter.prepare(sample[hard], hard)
        shorter.match(rows, kept, matches := rows.unmatched(hard), np.arange(len(hard)))
        if np.isinf(matches.squares).sum() > allowed:
            break
        search = shorter
    return search
