"""Ward's merges, and what a merge or a split is worth."""

from typing import Any

import numpy as np

from rpdask.kernels.jit import helper, kernel
from rpdask.kernels.kmeans.rows import squared_distance

# Even the halves of one blob count for this much, so that heavy blobs are still split in the end.
_LEAST_WORTH = 0.1


def worth(gap: Any, radii: Any, overlap: float) -> Any:
    """The share of its error that counts when two groups are split or merged.

    Halving a heavy, featureless blob can save more error than keeping a small cluster does.
    Two groups are such halves if their squared gap is under `overlap` times their squared radii.
    """
    return np.maximum(_LEAST_WORTH, gap / (np.maximum(gap, overlap * radii) + 1e-300))


compiled_worth = helper(worth)


@kernel
def merge_cheapest(
    means: np.ndarray,
    masses: np.ndarray,
    errors: np.ndarray,
    neighbours: np.ndarray,
    overlap: float,
    roots: np.ndarray,
    pairs: np.ndarray,
    costs: np.ndarray,
) -> int:
    """Ward's merges along a neighbour graph, cheapest first, in place. Returns how many.

    Each fills a row of `pairs` (kept, absorbed) and of `costs` (error added, its worth).
    The intp `roots` start as 0, 1, ... and end naming the group that holds each one. The groups
    are float (count, width) `means` with float64 (count,) `masses` and `errors`, and have int32
    (count, any) `neighbours`.
    """
    count = len(means)
    following, last = np.empty(count, np.intp), np.empty(count, np.intp)
    partner, seen = np.empty(count, np.intp), np.empty(count, np.intp)
    price, added = np.empty(count), np.empty(count)
    winners = np.empty(2 * count, np.intp)
    for a in range(count):
        following[a], last[a], seen[a], price[a] = -1, a, -1, np.inf
        winners[a], winners[count + a] = 0, a
    done = visit = 0
    priced = -1
    while done < len(pairs):
        # A price goes stale when its partner merges, so the cheapest is looked at again.
        a = visit if visit < count else winners[1]
        if visit >= count and price[a] == np.inf:
            break
        if a == priced and visit >= count:
            b = partner[a]
            pairs[done, 0], pairs[done, 1] = a, b
            costs[done, 0], costs[done, 1] = added[a], price[a]
            done += 1
            share = masses[b] / (masses[a] + masses[b])
            for column in range(means.shape[1]):
                means[a, column] += (means[b, column] - means[a, column]) * share
            masses[a] += masses[b]
            errors[a] += errors[b] + added[a]
            price[b], following[last[a]], last[a] = np.inf, b, last[b]
            _replay(winners, price, b)
            while b >= 0:
                roots[b], b = a, following[b]
        price[a], seen[a], member = np.inf, visit, a
        while member >= 0:
            for neighbour in neighbours[member]:
                b = roots[neighbour]
                if seen[b] != visit:
                    seen[b] = visit
                    gap = squared_distance(means, a, means, b)
                    cost = gap * masses[a] * (masses[b] / (masses[a] + masses[b]))
                    radii = errors[a] / masses[a] + errors[b] / masses[b]
                    felt = cost * compiled_worth(gap, radii, overlap)
                    if felt < price[a]:
                        price[a], added[a], partner[a] = felt, cost, b
            member = following[member]
        _replay(winners, price, a)
        priced = a
        visit += 1
    return done


@helper
def _replay(winners: np.ndarray, price: np.ndarray, changed: int) -> None:
    """Mend a tournament, in which place i holds the cheaper of places 2i and 2i + 1."""
    node = (len(price) + changed) // 2
    while node:
        a, b = winners[2 * node], winners[2 * node + 1]
        winners[node] = b if price[b] < price[a] or (price[b] == price[a] and b < a) else a
        node //= 2
