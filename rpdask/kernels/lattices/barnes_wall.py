"""The Barnes-Wall lattices in 8 (E8), 16 and 32 dimensions, built on Reed-Muller codes.

Words of RM(1,k) are numbered so that bit 0 complements the whole word, and bit j + 1 complements
the positions that have bit j set. A word is thus (w, w) or (w, not w), as its top bit says.
"""

from collections.abc import Callable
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
    minimum,
    where,
)


def nearest_e8(y: Point) -> Point:
    """E8 is the integer vectors with an even sum, and those plus 1/2 in every coordinate."""
    _, offset = cheapest(
        (parity_costs([t - offset for t in y])[0], constant(offset, FLOAT64)) for offset in (0, 0.5)
    )
    return nearest_in_coset(y, [offset] * 8)


def nearest_bw16(y: Point) -> Point:
    """BW16 is c/2 + z, with c in RM(1,4) and sum(z) even."""
    costs = _word_costs(y, leaf=lambda t: parity_costs([t]), join=convolve)
    _, word = cheapest((even, constant(word, INT32)) for word, (even, _) in enumerate(costs))
    return nearest_in_coset(y, _half_word(word))


def nearest_bw32(y: Point) -> Point:
    """BW32 is c/2 + b + 2z, with c in RM(1,5) and b in RM(3,5).

    Its halves share a word of RM(1,4), up to complement, and a syndrome: the xor of the positions
    of the ones of b. Once those are fixed, each half is a shifted and rotated BW16.
    """
    return screened_search(y, _bw32_coset_costs, _nearest_in_bw32_coset)


def _word_costs(y: Point, leaf: Callable[[Lanes], Any], join: Callable[..., Any]) -> list[Any]:
    """For each word c as long as y, the costs of y - c/2, joined from those of its halves."""
    if len(y) == 1:
        return [leaf(y[0]), leaf(y[0] - 0.5)]
    half = len(y) // 2
    left, right = _word_costs(y[:half], leaf, join), _word_costs(y[half:], leaf, join)
    return [join(left[w], right[w ^ top]) for top in (0, 1) for w in range(len(left))]


def _half_word(word: Lanes) -> Point:
    """c/2 for the word c of RM(1,4) that has this number."""
    offsets = [halved(word & 1)]
    for bit in range(1, 5):
        complement = halved(word >> bit & 1)
        offsets += [abs(offset - complement) for offset in offsets]
    return offsets


def _join_at_parity(left: Any, right: Any, parity: int) -> list[Lanes]:
    """Costs by syndrome, from each half's costs by parity and syndrome.

    The right half's parity becomes the syndrome's top bit.
    """
    return convolve(left[parity], right[0]) + convolve(left[parity ^ 1], right[1])


def _join_syndromes(left: Any, right: Any) -> list[list[Lanes]]:
    return [_join_at_parity(left, right, parity) for parity in (0, 1)]


def _syndrome_leaf(t: Lanes) -> list[list[Lanes]]:
    return [[cost] for cost in parity_costs([t])]


def _bw32_coset_costs(y: Table) -> Table:
    costs = Table.empty(FLOAT32, SCREENED_COSETS)
    for coset in loop(SCREENED_COSETS):
        costs[coset] = constant(0, FLOAT32)
    # Indexed by block, word, parity and syndrome.
    fours, eights = Table.empty(FLOAT32, 2, 8, 2, 4), Table.empty(FLOAT32, 2, 16, 2, 8)
    for half in loop(2):
        for eight in loop(2):
            for four in loop(2):
                block = [y[half * 16 + eight * 8 + four * 4 + i] for i in range(4)]
                fours[four] = _word_costs(block, _syndrome_leaf, _join_syndromes)
            for word in loop(16):
                left = word & 7
                eights[eight][word] = _join_syndromes(fours[0][left], fours[1][left ^ word >> 3])
        # A half has even parity, so its two blocks have the same.
        for state in loop(32):
            word, parity = state & 30, state & 1
            left, right = word & 15, word & 15 ^ word >> 4
            plain, complemented = (
                convolve(eights[0][left ^ c][parity], eights[1][right ^ c][parity]) for c in (0, 1)
            )
            for syndrome, cost in enumerate(map(minimum, plain, complemented, strict=True)):
                costs[state * 8 + syndrome] += cost
    return costs


def _nearest_in_bw32_coset(y: Point, coset: Lanes) -> Point:
    # Ones at positions 0 and s have even parity and the syndrome s.
    offsets = _half_word(coset >> 4 << 1)
    offsets[0] += 1
    offsets = [where((coset & 15).equals(i), o + 1, o) for i, o in enumerate(offsets)]
    halves = Table.empty(FLOAT64, 2, 16).fill([y[:16], y[16:]])
    for half in loop(2):
        shifted = [(t - offset) * 0.5 for t, offset in zip(halves[half], offsets, strict=True)]
        x = _rotate(nearest_bw16(_rotate(shifted)))
        halves[half] = (t + offset for t, offset in zip(x, offsets, strict=True))
    return [*halves[0], *halves[1]]


def _rotate(y: Point) -> Point:
    """Maps BW16 onto a half of BW32. Applied twice, it doubles a point."""
    pairs = list(zip(y[:8], y[8:], strict=True))
    return [a + b for a, b in pairs] + [a - b for a, b in pairs]
