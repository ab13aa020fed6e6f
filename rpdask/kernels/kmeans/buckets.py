"""Counting rows in buckets, and reading the counts back as densities."""

import numpy as np

from rpdask.kernels.jit import kernel

_HALF_WORD = np.uint64(32)


@kernel
def fold_cells(cells: np.ndarray, slots: int, codes: np.ndarray) -> None:
    """From `cells`, uint64 (projections, n), fill `codes`, int32 (n, projections).

    Each projection has `slots` buckets of its own.
    """
    for p in range(len(cells)):
        for i in range(len(codes)):
            slot = (cells[p, i] >> _HALF_WORD) * np.uint64(slots) >> _HALF_WORD
            codes[i, p] = np.int32(slot) + p * slots


@kernel
def add_counts(codes: np.ndarray, weights: np.ndarray, table: np.ndarray) -> None:
    """Add `weights`, float64 (n,), to the float64 `table` at `codes`, int32 (n, projections)."""
    for i in range(len(codes)):
        for p in range(codes.shape[1]):
            table[np.uintp(codes[i, p])] += weights[i]


@kernel
def mean_counts(codes: np.ndarray, table: np.ndarray) -> np.ndarray:
    """For each row of `codes`, int32 (n, projections), its mean entry in the float32 `table`."""
    means = np.empty(len(codes), np.float32)
    for i in range(len(codes)):
        total = 0.0
        for p in range(codes.shape[1]):
            total += table[np.uintp(codes[i, p])]
        means[i] = total / codes.shape[1]
    return means
