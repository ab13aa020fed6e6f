"""The solver that needs no Gram matrix: exact codes against a few atoms at a time."""

from collections.abc import Callable, Iterator

import numpy as np

from rpdask.coding.codes import Codes
from rpdask.coding.judging import judge
from rpdask.kernels.lasso.layout import Problem

_ROUNDS = 200


def rounds(
    problem: Problem,
    signals: np.ndarray,
    tol: float,
    solve_among: Callable[[np.ndarray, np.ndarray], Codes],
    newcomers: int,
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Dense codes, their objectives and their gaps, at the start and after each round.

    `solve_among(atoms, signal)` codes a signal against the atoms with the given numbers: those
    in use, and the worst violators, `newcomers` or twice as many as are in use.
    """
    signals, thresholds = signals.astype(np.float64), problem.thresholds[: problem.n_atoms]
    codes = np.zeros((len(signals), problem.n_atoms))
    objectives, gaps = np.full((2, len(signals)), np.inf)
    pending, weights = np.arange(len(signals)), np.zeros_like(codes)
    for rounds_left in reversed(range(_ROUNDS)):
        verdict = judge(problem, signals[pending], weights[pending])
        unfinished = (verdict.gaps > tol) & (verdict.objectives < objectives[pending])
        objectives[pending], gaps[pending] = verdict.objectives, verdict.gaps
        yield codes, objectives, gaps
        if not (rounds_left and unfinished.any()):
            return
        for place in np.flatnonzero(unfinished):
            row, gradient = pending[place], verdict.gradients[place]
            violations = np.maximum(gradient, problem.mirror * gradient) - thresholds
            used = np.flatnonzero(codes[row])
            violations[used] = np.inf
            count = min(len(used) + max(newcomers, 2 * len(used)), problem.n_atoms)
            atoms = np.sort(np.argpartition(violations, -count)[-count:])
            found = solve_among(atoms, signals[row])
            codes[row, used] = weights[row, used] = 0
            used = atoms[found.indices]
            codes[row, used], weights[row, used] = found.values, found.values / problem.scales[used]
        pending = pending[unfinished]
