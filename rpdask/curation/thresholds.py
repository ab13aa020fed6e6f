"""What thresholds near the one chosen would drop, with pairs of rows to judge them by."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rpdask.curation import duplicates
from rpdask.curation.duplicates import NO_HITS, Found, Hits, first_hits, prepare
from rpdask.curation.planning import plan_search
from rpdask.curation.segments import Ranked
from rpdask.curation.settings import DuplicateSettings
from rpdask.graphs.blocks import call, shared
from rpdask.graphs.executor import host_threads
from rpdask.graphs.progress import one_phase
from rpdask.graphs.run import compute
from rpdask.nearest.pairs import ANY_RANK, Index

# Times a cosine's gap from 1, which is taken to be at least the second, or times a distance.
_COSINE_GAPS, _LEAST_GAP = (0.2, 0.5, 1.5, 2), 0.005
_DISTANCES = (0.5, 0.75, 1.25, 1.5)
# Each threshold is run in full if that compares no more pairs than this.
_FEW_PAIRS = 2**25
# Gives a share to within about a point.
_SAMPLE_ROWS = 2048
_EXAMPLES = 5


class Pair(NamedTuple):
    row: int
    duplicate_of: int
    # The cosine or the distance, as the threshold is.
    measure: float


class Trial(NamedTuple):
    threshold: float
    # Of all rows, those that would be dropped.
    share: float
    is_estimate: bool
    # Pairs that only just pass this threshold.
    examples: list[Pair]


def try_nearby(
    found: Found, ours: Ranked, settings: DuplicateSettings, theirs: Ranked | None
) -> list[Trial]:
    """From the strictest to the loosest, with the one that was `found` among them."""
    asked = [replace(settings, threshold=threshold) for threshold in _nearby(settings)]
    asked.sort(key=lambda each: -each.radius)
    chosen, place = _trial(found, settings), asked.index(settings)
    if duplicates.pairs(ours, theirs) <= _FEW_PAIRS:
        with one_phase("thresholds", len(ours)):
            trials = [_trial(duplicates.find(ours, each, theirs), each) for each in asked]
    else:
        trials = list(_sampled(ours, asked, theirs))
        trials = [_scaled(trial, trials[place].share, chosen.share) for trial in trials]
    trials[place] = chosen
    return trials[::-1]


def _nearby(settings: DuplicateSettings) -> set[float]:
    threshold = settings.threshold
    if settings.cosine:
        gap = 1 - threshold or _LEAST_GAP
        nearby = {1 - float(f"{gap * factor:.2g}") for factor in _COSINE_GAPS}
    else:
        nearby = {threshold * factor for factor in _DISTANCES}
    return {float(f"{value:.12g}") for value in nearby if value > 0} | {threshold}


def _trial(found: Found, settings: DuplicateSettings) -> Trial:
    rows = np.flatnonzero(found.duplicate_of >= 0)
    examples = _closest_calls(rows, found.duplicate_of[rows], found.distances[rows], settings)
    return Trial(settings.threshold, len(rows) / len(found.duplicate_of), False, examples)


def _closest_calls(
    rows: np.ndarray, partners: np.ndarray, distances: np.ndarray, settings: DuplicateSettings
) -> list[Pair]:
    farthest = np.unique(distances, return_index=True)[1][::-1][:_EXAMPLES]
    fields = rows[farthest], partners[farthest], settings.measures(distances[farthest])
    return list(map(Pair, *(field.tolist() for field in fields), strict=True))


def _sampled(
    ours: Ranked, asked: list[DuplicateSettings], theirs: Ranked | None
) -> Iterator[Trial]:
    """By the share of a sample that is near any earlier row, kept or not. It takes one read.

    The loosest of those `asked` comes first.
    """
    sample, ranks = ours.sample(_SAMPLE_ROWS)
    among, below = (theirs, ANY_RANK) if theirs else (ours, ranks)
    loosest = plan_search(sample, asked[0].radius, asked[0].cosine, recall=1)
    searches = [replace(loosest, radius=each.radius) for each in asked]
    ready = shared((searches, loosest.prepare(sample, ranks), below), "rpdask-sample")
    hits, cores = [NO_HITS] * len(asked), host_threads()
    with one_phase("thresholds", len(among)) as advance:
        for block, part in among.segments():
            more = call("rpdask-match", _more_hits, block, part, ready, hits, cores=cores)
            (hits,) = compute("thresholds", more)
            advance(part.stop)
    for settings, search, (rows, partners, squares) in zip(asked, searches, hits, strict=True):
        pairs = ours.numbers(ranks[rows]), among.numbers(partners), search.distances(squares)
        examples = _closest_calls(*pairs, settings)
        yield Trial(settings.threshold, len(rows) / len(ranks), True, examples)


def _more_hits(block: Any, part: slice, ready: Any, known: list[Hits]) -> list[Hits]:
    searches, sample, below = ready
    rows = prepare(searches[0], block, part)
    index = Index.of(rows if rows.valid.all() else rows[rows.valid])
    found, candidates = [], np.flatnonzero(sample.valid)
    for search, hits in zip(searches, known, strict=True):
        matches = sample.unmatched(below)
        search.match(sample, index, matches, np.setdiff1d(candidates, hits.rows))
        found.append(first_hits(hits, Hits.of(matches)))
        # Only these can have a match under a stricter threshold.
        candidates = found[-1].rows
    return found


def _scaled(trial: Trial, sampled: float, dropped: float) -> Trial:
    """A row that is near dropped rows alone stays, so the sample says too much.

    The share that stays is raised to the power that makes it right at the threshold chosen.
    """
    is_known = 0 < sampled < 1 and 0 < dropped < 1
    power = np.log1p(-dropped) / np.log1p(-sampled) if is_known else 1
    return trial._replace(share=float(1 - (1 - trial.share) ** power))
