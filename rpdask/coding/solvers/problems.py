"""A dictionary and its penalties, turned into the arrays that the kernels read."""

from typing import Any

import numpy as np

from rpdask.coding.settings import CodingSettings
from rpdask.graphs.executor import each
from rpdask.kernels.coding.correlations import fill_gram, fill_panels
from rpdask.kernels.coding.layout import LONG, SCANNED, Problem, odd_stride
from rpdask.kernels.distances import LANES
from rpdask.kernels.memory import aligned_zeros, padded, slices

# Atoms in one piece of work: whole panels, whole sixes, and few enough to stay in the cache.
_BAND = 96
# Values that are worth a thread, and still stay in the cache.
CACHED_VALUES = 2**16


def blank_problem(n_atoms: int, n_features: int, mirror: float) -> Problem:
    """All its atoms are zero, and like its padding they can never reach their thresholds."""
    span, width = padded(n_atoms, SCANNED), padded(n_features, LONG)
    atoms, thresholds = aligned_zeros((span, width), np.float64), aligned_zeros(span, np.float64)
    thresholds[:] = np.inf
    ridges, scales = np.zeros(n_atoms), np.zeros(n_atoms)
    sizes = n_atoms, n_features, span, width
    return Problem(atoms, thresholds, ridges, scales, mirror, *sizes, np.zeros(width))


def make_problem(atoms: np.ndarray, settings: CodingSettings) -> Problem:
    """Without panels or a Gram matrix, which is enough to judge a code."""
    problem = blank_problem(len(atoms), atoms.shape[1], 1.0 if settings.positive else -1.0)

    def fill(band: slice) -> None:
        unit, scales = problem.atoms[band, : problem.n_features], problem.scales[band]
        unit[...] = atoms[band]
        lengths = np.sqrt(np.vecdot(unit, unit) + settings.l2)
        np.divide(1, lengths, out=scales, where=lengths > 0)
        unit *= scales[:, None]

    each(fill, slices(problem.n_atoms, max(_BAND, CACHED_VALUES // problem.width)))
    scales = problem.scales
    problem.thresholds[: len(atoms)] = np.where(scales > 0, settings.alpha * scales, np.inf)
    problem.ridges[:] = settings.l2 * scales * scales
    return problem


def with_room(problem: Problem, precision: Any, gram: bool) -> Problem:
    """With room for the arrays of the search, which `fill_room` fills."""
    stride, limits = odd_stride(problem.span, precision), np.finfo(precision)
    thresholds = aligned_zeros(problem.span, precision)
    np.minimum(problem.thresholds, limits.max, out=thresholds, casting="same_kind")
    return problem._replace(
        gram=aligned_zeros((problem.n_atoms * gram, stride), precision),
        panels=aligned_zeros((problem.span // LANES, problem.n_features, LANES), precision),
        rough_thresholds=thresholds,
        has_gram=gram,
        stride=stride,
        epsilon=limits.eps,
        largest=float(limits.max),
    )


def fill_room(problem: Problem) -> Problem:
    atoms, panels, gram = problem.atoms, problem.panels, problem.gram

    def spare(rows: int) -> np.ndarray:
        return np.empty((rows, problem.n_features), panels.dtype)

    def fill_some_panels(band: slice) -> None:
        fill_panels(atoms[band], spare(LANES), panels[band.start // LANES : band.stop // LANES])

    def fill_some_gram(band: slice) -> None:
        fill_gram(atoms, problem.ridges, spare(_BAND), panels, gram, band.start, band.stop)

    each(fill_some_panels, slices(problem.span, 4 * _BAND))
    # The longest first, so that threads end together.
    each(fill_some_gram, slices(len(gram), _BAND)[::-1])
    return problem
