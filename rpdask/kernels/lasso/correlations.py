"""Signals times atoms, for a few signals at a time so that the products stay in the cache."""

from rpdask.kernels.distances import LANES, six_sums
from rpdask.kernels.jit import helper
from rpdask.kernels.lanes import advance, store
from rpdask.kernels.lasso.layout import Problem, Workspace


@helper
def correlate(problem: Problem, work: Workspace, count: int) -> None:
    """Fill in the batch's correlations, six signals by a panel of atoms at a time."""
    d, span = problem.n_features, problem.span
    for j in range(0, span, LANES):
        panel = advance(problem.panels, j * d)
        for row in range(0, count, 6):
            rows = row, row + 1, row + 2, row + 3, row + 4, row + 5
            sums = six_sums(panel, work.rough_signals, d, rows, False)
            for i in range(6):
                store(work.correlations, (row + i) * span + j, sums[i])
