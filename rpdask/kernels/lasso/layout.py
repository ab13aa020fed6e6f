"""The arrays that the solvers read and the ones they work in, padded to whole vectors."""

import math
from typing import Any, NamedTuple

import numpy as np

from rpdask.kernels.simd import VECTOR
import os

# Atoms that one round chooses among: the worst violator in each lane of a vector this long.
CANDIDATES = int(os.environ.get("CAND", 32))
# float64 values in a vector: for loops over the support, and for loops over a signal.
SHORT = max(4, VECTOR // 2)
LONG = 2 * SHORT
# Rows that one pass handles together. Arrays over the support hold zeros past its end.
GROUP = 4

_CACHE_LINE = 64


class Problem(NamedTuple):
    """Minimise |signal - y @ atoms|^2 / 2 + ridges @ y^2 / 2 + thresholds @ |y|.

    Atoms are scaled so that the Gram matrix, which includes the ridges, has a diagonal of ones.
    """

    atoms: Any
    thresholds: Any
    ridges: Any
    # A code is y * scales.
    scales: Any
    # max(g, mirror * g) is the pull on an unused atom: 1 for non-negative codes, else -1.
    mirror: float
    n_atoms: int
    n_features: int
    # The padded numbers of atoms and of features.
    span: int
    width: int
    # The rest is in the precision in which the support is searched for.
    gram: Any = None
    # One a column.
    rough_atoms: Any = None
    rough_thresholds: Any = None
    stride: int = 0
    epsilon: float = 0.0
    largest: float = 0.0
    stale: float = 0.1


class Workspace(NamedTuple):
    """One thread's memory. The first `n` places of the support's arrays are in use."""

    members: Any
    weights: Any
    signs: Any
    factor: Any
    overlaps: Any
    direction: Any
    exact_gradient: Any
    candidates: Any
    candidate_scores: Any
    candidate_correlations: Any
    candidate_thresholds: Any
    candidate_gradient: Any
    # Gram entries of each member with the candidates.
    candidate_gram: Any
    gradient: Any
    residual: Any
    capacity: int
    factor_stride: int


def padded(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def aligned_zeros(shape: Any, dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape if isinstance(shape, tuple) else [shape]) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def _odd_stride(count: int, dtype: Any) -> int:
    """A row length of an odd number of cache lines: a column then spreads over the cache."""
    line = _CACHE_LINE // np.dtype(dtype).itemsize
    return padded(count, 2 * line) + line


def make_problem(atoms: np.ndarray, alpha: float, l2: float, positive: bool) -> Problem:
    """The problem without a Gram matrix, which is enough to judge a code."""
    n_atoms, n_features = atoms.shape
    span, width = padded(n_atoms, CANDIDATES), padded(n_features, LONG)
    lengths = np.sqrt(np.einsum("ij,ij->i", atoms, atoms, dtype=np.float64) + l2)
    scales = np.divide(1, lengths, out=np.zeros(n_atoms), where=lengths > 0)
    unit = aligned_zeros((span, width), np.float64)
    np.multiply(atoms, scales[:, None], out=unit[:n_atoms, :n_features])
    # Padding and all-zero atoms can never reach their thresholds.
    thresholds = aligned_zeros(span, np.float64)
    thresholds[:] = np.inf
    thresholds[:n_atoms] = np.where(lengths > 0, alpha * scales, np.inf)
    return Problem(
        atoms=unit,
        thresholds=thresholds,
        ridges=l2 * scales * scales,
        scales=scales,
        mirror=1.0 if positive else -1.0,
        n_atoms=n_atoms,
        n_features=n_features,
        span=span,
        width=width,
    )


def with_gram(problem: Problem, precision: Any) -> Problem:
    n_atoms, stride = problem.n_atoms, _odd_stride(problem.span, precision)
    columns = problem.atoms[:, : problem.n_features].T.astype(precision, order="C")
    gram = aligned_zeros((n_atoms, stride), precision)
    np.matmul(columns[:, :n_atoms].T, columns[:, :n_atoms], out=gram[:, :n_atoms])
    gram[np.diag_indices(n_atoms)] += problem.ridges
    limits = np.finfo(precision)
    thresholds = aligned_zeros(problem.span, precision)
    np.minimum(problem.thresholds, limits.max, out=thresholds, casting="same_kind")
    return problem._replace(
        gram=gram,
        rough_atoms=columns,
        rough_thresholds=thresholds,
        stride=stride,
        epsilon=float(limits.eps),
        largest=float(limits.max),
    )


def make_workspace(problem: Problem, capacity: int) -> Workspace:
    """Memory for supports of up to `capacity` atoms."""
    rough = problem.gram.dtype
    room = _odd_stride(capacity + LONG, np.float64)
    # The check of a solution lists every atom near its threshold after the support.
    listed = room + problem.span
    return Workspace(
        members=aligned_zeros(listed, np.int64),
        weights=aligned_zeros(listed, np.float64),
        signs=aligned_zeros(room, np.float64),
        factor=aligned_zeros(room * room, np.float64),
        overlaps=aligned_zeros(room, np.float64),
        direction=aligned_zeros(room, np.float64),
        exact_gradient=aligned_zeros(listed, np.float64),
        candidates=aligned_zeros(CANDIDATES, np.int64),
        candidate_scores=aligned_zeros(CANDIDATES, rough),
        candidate_correlations=aligned_zeros(CANDIDATES, rough),
        candidate_thresholds=aligned_zeros(CANDIDATES, rough),
        candidate_gradient=aligned_zeros(CANDIDATES, rough),
        candidate_gram=aligned_zeros(room * CANDIDATES, rough),
        gradient=aligned_zeros(problem.span, rough),
        residual=aligned_zeros(problem.width, np.float64),
        capacity=capacity,
        factor_stride=room,
    )
