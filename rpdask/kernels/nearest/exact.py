"""The last word on which centre is nearer: float64 distances between the values as given."""

from typing import Any, NamedTuple

import numpy as np

from rpdask.kernels.jit import frozen, helper, kernel
from rpdask.kernels.lanes import advance, pointers

# A squared distance below this may have underflowed in float32.
UNDERFLOW = 1e-30
# Far beyond any distance in standard coordinates, and still finite when squared in float32.
_FARTHEST = 1e18


class Contest(NamedTuple):
    """The nearest centres that each row has met so far. Helpers take the arrays as pointers."""

    # float32 or float64 (rows, width) and (centres, width).
    rows: np.ndarray
    centres: np.ndarray
    # int32 and float64 (rows, places), nearest first. Of equals, the lower number comes first.
    ids: np.ndarray
    squares: np.ndarray
    # float32 (rows,), in standard coordinates: the rows' squared lengths, NaN if invalid, and the
    # squared distance past which no centre can win a place.
    norms: np.ndarray
    limits: np.ndarray
    width: int
    places: int
    # Of standard coordinates, and the relative error that they are allowed.
    scale: float
    slack: float

    def of(self, part: slice) -> Contest:
        """Of these rows, which it fills in place."""
        names = "rows", "ids", "squares", "norms", "limits"
        return self._replace(**{name: getattr(self, name)[part] for name in names})


def open_contest(
    rows: np.ndarray, centres: np.ndarray, norms: np.ndarray, scale: float = 1.0, places: int = 1
) -> Contest:
    rows, centres, (count, width) = frozen(rows), frozen(centres), rows.shape
    ids, squares = np.zeros((count, places), np.int32), np.full((count, places), np.inf)
    limits = np.full(count, _FARTHEST**2, np.float32)
    slack = float_rounding(width)
    return Contest(rows, centres, ids, squares, norms, limits, width, places, scale, slack)


def float_rounding(width: int) -> float:
    """The relative error of a float32 sum over so many columns."""
    return (16 + 4 * width**0.5) * 2.0**-24


@helper
def enter(contest: Contest, row: int, centre: int) -> None:
    """Measure a centre that the row has not met, and give it its place."""
    square = _square(contest.rows, row, contest.centres, centre, contest.width)
    ids = advance(contest.ids, row * contest.places)
    squares = advance(contest.squares, row * contest.places)
    place = last = contest.places - 1
    if not _beats(square, centre, squares[last], ids[last]):
        return
    while place and _beats(square, centre, squares[place - 1], ids[place - 1]):
        ids[place], squares[place] = ids[place - 1], squares[place - 1]
        place -= 1
    ids[place], squares[place] = centre, square
    reach = np.sqrt(squares[last]) * contest.scale
    reach += contest.slack * (reach + np.sqrt(contest.norms[row]))
    contest.limits[row] = min(reach, _FARTHEST) ** 2 + UNDERFLOW


@helper
def _square(rows: Any, row: int, centres: Any, centre: int, width: int) -> float:
    square = 0.0
    for column in range(width):
        gap = np.float64(rows[row * width + column]) - centres[centre * width + column]
        square += gap * gap
    return square


@helper
def _beats(square: float, centre: int, other_square: float, other: int) -> Any:
    return square < other_square or (square == other_square and centre < other)


@kernel
def settle(arrays: Contest, rows: np.ndarray, guesses: np.ndarray) -> None:
    """Enter a guess for each of these rows, or every centre where the guess is -1.

    `rows` is intp and `guesses` is int32, of one length. The contest has one place.
    """
    contest = pointers(arrays)
    for i, guess in enumerate(guesses):
        low, high = (0, len(arrays.centres)) if guess < 0 else (guess, guess + 1)
        for centre in range(low, high):
            enter(contest, rows[i], centre)


@kernel
def remeasure(
    rows: np.ndarray, centres: np.ndarray, floors: np.ndarray, squares: np.ndarray
) -> None:
    """Measure afresh those float64 (rows, centres) `squares` that are under their row's floor."""
    ours, theirs = pointers((rows, centres))
    for row, floor in enumerate(floors):
        for centre in range(len(centres)):
            if not floor < squares[row, centre] < np.inf:
                squares[row, centre] = _square(ours, row, theirs, centre, rows.shape[1])
