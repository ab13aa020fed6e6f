"""Loops over sparse rows.

`rows` are CSR's three arrays: int64 pointers (n + 1,), int32 columns and float values. A `table`
has a row for each column of theirs and an entry for each centre, so a non-zero costs one run of
vector instructions.
"""

from typing import Any

import numpy as np

from rpdask.kernels.jit import helper, kernel

# A smaller fall, as a share of the row's cost, could be the rounding of the float32 table.
_LEAST_FALL = 1e-5


@helper
def _products(rows: Any, i: int, table: np.ndarray, out: np.ndarray) -> None:
    """Four non-zeros at a time, which saves three quarters of the stores."""
    pointers, columns, values = rows
    for j in range(len(out)):
        out[j] = 0
    at, stop = pointers[i], pointers[i + 1]
    while at + 4 <= stop:
        a, b = np.uintp(columns[at]), np.uintp(columns[at + 1])
        c, d = np.uintp(columns[at + 2]), np.uintp(columns[at + 3])
        w, x, y, z = values[at], values[at + 1], values[at + 2], values[at + 3]
        for j in range(len(out)):
            out[j] += w * table[a, j] + x * table[b, j] + y * table[c, j] + z * table[d, j]
        at += 4
    for rest in range(at, stop):
        a, w = np.uintp(columns[rest]), values[rest]
        for j in range(len(out)):
            out[j] += w * table[a, j]


@kernel
def multiply(rows: Any, table: np.ndarray, out: np.ndarray) -> None:
    """Fill `out`, (n, k) and of the values' type, with the rows times the table."""
    for i in range(len(out)):
        _products(rows, i, table, out[i])


@kernel
def move_sparse_rows(
    rows: Any,
    norms: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    table: np.ndarray,
    masses: np.ndarray,
    lengths: np.ndarray,
    residuals: np.ndarray,
) -> float:
    """One round of Hartigan's rule among all clusters. Returns the fall of the error.

    The float32 `table` holds each cluster's weighted sum, and `lengths`, float64 (k,), their
    squared lengths; both follow the moves, as do `labels`, int32 (n,), and `masses`. `norms` are
    the rows' squared lengths. `residuals` gets each row's squared distance to its mean.
    """
    pointers, columns, values = rows
    products, costs = np.empty(len(masses), np.float32), np.empty(len(masses))
    saved = 0.0
    for i in range(len(labels)):
        own, weight, norm = np.uintp(labels[i]), weights[i], norms[i]
        _products(rows, i, table, products)
        for j in range(len(masses)):
            mass = masses[j]
            costs[j] = (mass * (mass * norm - 2 * products[j]) + lengths[j]) / (
                mass * (mass + weight)
            )
        residuals[i] = max(costs[own] * (masses[own] + weight) / masses[own], 0)
        rest = masses[own] - weight
        if rest <= 1e-9 * weight:
            continue
        leave, rival = residuals[i] * masses[own] / rest, own
        join = leave - _LEAST_FALL * (leave + norm)
        for j in range(len(masses)):
            if costs[j] < join and j != own:
                join, rival = costs[j], np.uintp(j)
        if rival == own:
            continue
        saved += weight * (leave - join)
        lengths[own] += weight * (weight * norm - 2 * products[own])
        lengths[rival] += weight * (weight * norm + 2 * products[rival])
        for at in range(pointers[i], pointers[i + 1]):
            table[np.uintp(columns[at]), own] -= weight * values[at]
            table[np.uintp(columns[at]), rival] += weight * values[at]
        residuals[i] = max(join * masses[rival] / (masses[rival] + weight), 0)
        labels[i], masses[own], masses[rival] = rival, rest, masses[rival] + weight
    return saved
