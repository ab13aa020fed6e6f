"""Ways to rule out centres cheaply, and the choice among them. None can change a label.

Costs are counted in columns of the GEMM of bytes, for one row and one centre.
"""

from typing import Any

import numpy as np

from rpdask.kernels.distances import pairwise
from rpdask.kernels.jit import HAS_VNNI, MULTIPLIES_BYTES
from rpdask.kernels.memory import padded
from rpdask.kernels.nearest.exact import Contest, float_rounding
from rpdask.kernels.nearest.panels import Panels
from rpdask.kernels.nearest.rounding import WIDEST, rounded
from rpdask.kernels.nearest.screening import PAIR_BYTES, Wholes, screen
from rpdask.nearest.directions import principal_directions
from rpdask.nearest.ranking import two_nearest
from rpdask.nearest.scaling import squared_lengths

_FLOAT_COST = 4 if HAS_VNNI else 2
# Directions come in whole steps of the rounding.
_STEP = 16
# Below these, rounding a row to bytes costs more than its GEMM saves.
_LEAST_CENTRES, _LEAST_WIDTH, _LEAST_VALUES = 96, 48, 2**14
# Directions must cost less than this share of whole rows, since a trial is small.
_CLEAR_GAIN = 0.9
# What listing and fetching a pair costs, in columns of float32.
_PAIR_COST = 600
# A trial of the directions takes this many rows and centres.
TRIAL_ROWS, _TRIAL_CENTRES = 64, 1024
# More centres than this for each direction would change the directions little.
_CENTRES_A_DIRECTION = 32


def screening_pays(count: int, width: int) -> bool:
    """Whether a row's GEMM is long enough to repay its rounding."""
    is_large = count >= _LEAST_CENTRES and count * width >= _LEAST_VALUES
    return MULTIPLIES_BYTES and is_large and _LEAST_WIDTH <= width <= WIDEST


def most_directions(count: int, width: int) -> int:
    """More would leave too little to gain, or cost too much to project rows on."""
    return padded(min(width // 3, count // 4 // _FLOAT_COST), _STEP)


def second_look(width: int) -> float:
    """The cost of a pair that the GEMM leaves in play."""
    return _FLOAT_COST * (_PAIR_COST + 2 * width)


class Screen:
    """A GEMM of bytes in the directions of `basis`, or else of whole rows."""

    def __init__(self, centres: np.ndarray, norms: np.ndarray, basis: Any = None) -> None:
        width, self.basis = centres.shape[1], basis
        slack, heads = 4 * float_rounding(width), self._heads(centres)
        self._growth = 0 if basis is None else 1 + slack
        self._panels = Panels.of(heads, (1 - slack) * norms, self._growth * norms)
        self._whole = None if basis is None else rounded(centres, False, multiple=PAIR_BYTES)
        saved = (_FLOAT_COST - 1) * width if basis is None else width - len(basis)
        self._crowded = saved / second_look(width)

    @classmethod
    def narrow(cls, centres: np.ndarray, norms: np.ndarray, points: np.ndarray) -> Screen | None:
        """In as many principal directions as suit the points, if that beats whole rows."""
        (count, width), points = centres.shape, points[:: -(-len(points) // TRIAL_ROWS)]
        rng = np.random.default_rng(0)
        most = most_directions(count, width)
        step = max(1, count // _CENTRES_A_DIRECTION // most)
        basis = principal_directions(centres[::step], most, rng)
        nearest = two_nearest(points, centres, norms=norms).distances[:, :1]
        some = centres[:: -(-count // _TRIAL_CENTRES)]
        ours, theirs = points @ basis.T, some @ basis.T
        our_norms, their_norms = squared_lengths(points), squared_lengths(some)
        costs = {0: _CLEAR_GAIN * width}
        for used in range(_STEP, len(basis) + 1, _STEP):
            x, c = ours[:, :used], theirs[:, :used]
            doubts = rounded(x, False, our_norms).doubts, rounded(c, False, their_norms).doubts
            least = our_norms[:, None] + their_norms - 2 * (x @ c.T + np.outer(*doubts))
            left = np.mean(least < nearest)
            costs[used] = used * (1 + _FLOAT_COST * width / count) + left * second_look(width)
        used = min(costs, key=costs.__getitem__)
        return cls(centres, norms, basis[:used]) if used else None

    def rank(self, points: np.ndarray, contest: Contest) -> int:
        """Fill in the contest of float32 standard points while that pays. Returns how many."""
        rows = rounded(self._heads(points), True, self._growth * contest.norms)
        wholes = Wholes(rows, rows)
        if self._whole:
            wholes = Wholes(rounded(points, True, multiple=PAIR_BYTES), self._whole)
        return screen(rows, self._panels, wholes, self._crowded, contest)

    def _heads(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.basis is None else pairwise(self.basis, rows, False)
