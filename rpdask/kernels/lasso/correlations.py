"""Signals times atoms, for a few signals at a time so that the products stay in the cache."""

from rpdask.kernels.jit import helper
from rpdask.kernels.lanes import advance, filled, load, store
from rpdask.kernels.lasso.layout import PANEL, Problem, Workspace


@helper
def correlate(problem: Problem, work: Workspace, count: int) -> None:
    """Fill in the batch's correlations. Three signals by a panel keep twelve registers busy."""
    d, span = problem.n_features, problem.span
    for j in range(0, span, PANEL):
        panel = advance(problem.panels, j * d)
        for row in range(0, count, 3):
            a = advance(work.rough_signals, row * d)
            b, c = advance(a, d), advance(a, 2 * d)
            sum_a = sum_b = sum_c = filled(panel, 0.0, PANEL)
            for k in range(d):
                atoms = load(panel, k * PANEL, PANEL)
                sum_a, sum_b, sum_c = (
                    sum_a + atoms * a[k],
                    sum_b + atoms * b[k],
                    sum_c + atoms * c[k],
                )
            out = advance(work.correlations, row * span + j)
            store(out, 0, sum_a)
            store(out, span, sum_b)
            store(out, 2 * span, sum_c)
