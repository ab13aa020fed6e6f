"""The arrays that the solvers read and the ones they work in, padded to whole vectors."""

from typing import Any, NamedTuple

import numpy as np

from rpdask.kernels.memory import CACHE_LINE, aligned_zeros, padded

# Vector lengths. LLVM splits each to fit the registers of the processor.
# A round chooses among this many atoms: the worst violator in each lane.
CANDIDATES = 16
# For loops over all atoms, over the features and over the support.
SCANNED, LONG, SHORT = 64, 32, 8


class Problem(NamedTuple):
    """Minimise |signal - y @ atoms|^2 / 2 + ridges @ y^2 / 2 + thresholds @ |y|.

    Atoms are scaled so that the Gram matrix, which includes the ridges, has a diagonal of ones.
    """

    # float64 (span, width) and (span,), and two of (n_atoms,). A code is y * scales.
    atoms: Any
    thresholds: Any
    ridges: Any
    scales: Any
    # max(g, mirror * g) is the pull on an unused atom: 1 for non-negative codes, else -1.
    mirror: float
    n_atoms: int
    n_features: int
    # The padded numbers of atoms and of features.
    span: int
    width: int
    # float64 (width,): what was taken off the atoms, for codes that sum to one.
    origin: Any
    # The rest is in the precision in which the support is searched for: "rough".
    # (n_atoms, stride). Without it, products come from the atoms, and NaN marks a missing value.
    gram: Any = None
    has_gram: bool = False
    # The atoms as (span / LANES, n_features, LANES).
    panels: Any = None
    rough_thresholds: Any = None
    stride: int = 0
    epsilon: float = 0.0
    largest: float = 0.0


class Workspace(NamedTuple):
    """One thread's memory. The first `n` places of the support's arrays are in use."""

    # Rough (batch, n_features) and (batch, span); float64 (width,), the signal being solved.
    rough_signals: Any
    correlations: Any
    signal: Any
    # float64 (width,): 1 for each feature that the signal has, else 0.
    seen: Any
    # The support: int64 atoms, and their float64 weights and signs.
    members: Any
    weights: Any
    signs: Any
    # Rough: the basis of the support, and the change in the weights that it gives.
    table: Any
    direction: Any
    # int32 (CANDIDATES,), and rough (span,).
    candidates: Any
    gradient: Any
    # Without a Gram matrix: the seen part of the candidates, rough (width, CANDIDATES).
    panel: Any
    # In float64: the residual, and the gradient of the members.
    residual: Any
    exact_gradient: Any
    # 0, 1, 2, ...
    places: Any
    # Scratch.
    scores: Any
    lanes: Any
    spare_row: Any
    batch: int
    capacity: int
    table_stride: int


def odd_stride(count: int, dtype: Any) -> int:
    """A row length of an odd number of cache lines: a column then spreads over the cache."""
    line = CACHE_LINE // np.dtype(dtype).itemsize
    return padded(count, 2 * line) + line


def make_workspace(problem: Problem, capacity: int) -> Workspace:
    """Memory for supports of up to `capacity` atoms."""
    rough = problem.gram.dtype
    room = capacity + CANDIDATES
    stride = odd_stride(CANDIDATES + room, rough)
    # The proof lists every atom near its threshold after the support.
    listed = room + problem.span
    # Atoms too many for the cache are read once for more signals: whole sixes, and OMP's groups.
    batch = 12 * min(max(problem.panels.size // 16384, 1), 8)
    return Workspace(
        rough_signals=aligned_zeros((batch, problem.n_features), rough),
        correlations=aligned_zeros((batch, problem.span), rough),
        signal=aligned_zeros(problem.width, np.float64),
        seen=np.ones(problem.width),
        panel=aligned_zeros((problem.width, CANDIDATES), rough),
        batch=batch,
        members=aligned_zeros(listed, np.int64),
        weights=aligned_zeros(listed, np.float64),
        signs=aligned_zeros(room, np.float64),
        table=aligned_zeros((room, stride), rough),
        direction=aligned_zeros(room, rough),
        candidates=aligned_zeros(CANDIDATES, np.int32),
        gradient=aligned_zeros(problem.span, rough),
        residual=aligned_zeros(problem.width, np.float64),
        exact_gradient=aligned_zeros(listed, np.float64),
        places=np.arange(stride, dtype=rough),
        scores=aligned_zeros(CANDIDATES, rough),
        lanes=aligned_zeros(CANDIDATES, rough),
        spare_row=aligned_zeros(stride, rough),
        capacity=capacity,
        table_stride=stride,
    )
