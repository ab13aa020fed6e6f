"""The Leech lattice: m/4 + c/2 + z, with m 0 or 1, c in the Golay code, and sum(z) = m mod 2.

The coordinates form 6 columns whose rows are labelled 0 to 3, the elements of GF(4). A column's
score is the xor of the labels of its ones. c is a Golay word when every column and the top row
have the same parity h, and the scores form a hexacode word. Two choices each of m and h and 64
hexacode words make 256 cosets. Within one, a column has a state of two bits: its top bit of c,
and above that the parity of its z. The six states must xor to h + 2m.
"""

from math import inf
from typing import Any

from rpdask.kernels.lattices.cosets import (
    SCREENED_COSETS,
    Point,
    cheapest,
    convolve,
    halved,
    nearest_in_coset,
    parity_costs,
    screened_search,
)
from rpdask.kernels.lattices.lanes import (
    FLOAT32,
    FLOAT64,
    INT32,
    Lanes,
    Table,
    constant,
    loop,
    where,
)


def nearest_leech(y: Point) -> Point:
    return screened_search(y, _coset_costs, _nearest_in_coset)


def _column(h: Any, score: Any, top: Any) -> list[Any]:
    """The four bits of the column with this parity, score and top bit."""
    low, high = score & 1, score >> 1
    return [top, h ^ top ^ high, h ^ top ^ low, h ^ top ^ low ^ high]


def _left_scores(step: Lanes, word: Lanes) -> list[Lanes]:
    """Scores of columns 0, 2 and 4 in a hexacode word. Their neighbours' differ by `step`."""
    omega_step = step << 1 ^ (step >> 1) * 7
    first, second = word >> 2, word & 3
    return [first, second, first ^ second ^ omega_step]


def _column_costs(y: Point) -> list[list[list[Lanes]]]:
    """Costs by parity h, score and state."""
    leaves = [[parity_costs([t]), parity_costs([t - 0.5])] for t in y]
    upper, lower = (
        {(a, b): convolve(leaves[row][a], leaves[row + 1][b]) for a in (0, 1) for b in (0, 1)}
        for row in (0, 2)
    )

    def by_state(h: int, score: int) -> list[Lanes]:
        columns = (_column(h, score, top) for top in (0, 1))
        by_top = [convolve(upper[a, b], lower[c, d]) for a, b, c, d in columns]
        return [by_top[state & 1][state >> 1] for state in range(4)]

    return [[by_state(h, score) for score in range(4)] for h in (0, 1)]


def _coset_costs(y: Table) -> Table:
    """A coset's number holds, from the top, m, h, the step, and the scores of columns 0 and 2."""
    costs = Table.empty(FLOAT32, SCREENED_COSETS)
    columns, pairs = Table.empty(FLOAT32, 6, 2, 4, 4), Table.empty(FLOAT32, 3, 4, 4)
    for m in loop(2):
        quarter = m.broadcast().convert("sitofp", FLOAT32) * 0.25
        for j in loop(6):
            columns[j] = _column_costs([y[j * 4 + row] - quarter for row in range(4)])
        for family in loop(8):
            h, step = family >> 2, family & 3
            for j in loop(3):
                left, right = columns[j * 2][h], columns[j * 2 + 1][h]
                pairs[j] = (convolve(left[score], right[score ^ step]) for score in range(4))
            for word in loop(16):
                a, b, c = (pairs[j][score] for j, score in enumerate(_left_scores(step, word)))
                last = [c[state ^ (h + m * 2)] for state in range(4)]
                costs[m << 7 | family << 4 | word] = convolve(convolve(a, b), last)[0]
    return costs


def _nearest_in_coset(y: Point, coset: Lanes) -> Point:
    m, h, step = coset >> 7, coset >> 6 & 1, coset >> 4 & 3
    scores = [score ^ s for score in _left_scores(step, coset & 15) for s in (0, step)]
    quarter = halved(m) * 0.5

    def offsets(j: int, top: Lanes) -> Point:
        return [halved(bit) + quarter for bit in _column(h, scores[j], top)]

    # For each xor of states so far: the least cost, and the top bits that give it.
    zero, no_tops = constant(0, FLOAT64), constant(0, INT32)
    paths = [(where((h + m * 2).equals(state), zero, inf), no_tops) for state in range(4)]
    for j in range(6):
        by_top = [
            parity_costs([y[j * 4 + row] - o for row, o in enumerate(offsets(j, no_tops + top))])
            for top in (0, 1)
        ]
        paths = [
            cheapest(
                (paths[xor ^ s][0] + by_top[s & 1][s >> 1], paths[xor ^ s][1] | (s & 1) << j)
                for s in range(4)
            )
            for xor in range(4)
        ]
    _, tops = paths[0]
    chosen = [offset for j in range(6) for offset in offsets(j, tops >> j & 1)]
    chosen[0] += halved(m) * 2
    return nearest_in_coset(y, chosen)
