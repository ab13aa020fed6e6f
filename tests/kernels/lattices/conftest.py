"""The lattices as their codes define them, with slow decoders that share nothing with the real."""

from dataclasses import dataclass
from functools import cache, reduce
from itertools import product

import numpy as np
import pytest

from rpdask.kernels.lattices import DIMENSIONS


def span(generators):
    generators = np.array(generators)
    return np.array(list(product((0, 1), repeat=len(generators)))) @ generators % 2


def reed_muller_generators(k):
    positions = np.arange(2**k)
    return np.array([np.ones_like(positions), *(positions >> bit & 1 for bit in range(k))])


def golay_words():
    times_omega = np.array([0, 2, 3, 1])
    bits = np.array(list(product((0, 1), repeat=4)))
    scores = np.bitwise_xor.reduce(bits * np.arange(4), axis=1)
    words = []
    for parity in (0, 1):
        columns = np.array(list(product(np.flatnonzero(bits.sum(axis=1) % 2 == parity), repeat=6)))
        a, b, c, d, e, f = scores[columns].T
        hexacode = (a ^ b == c ^ d) & (c ^ d == e ^ f) & (a ^ c ^ e == times_omega[a ^ b])
        top_row = bits[columns, 0].sum(axis=1) % 2 == parity
        words.append(bits[columns[hexacode & top_row]].reshape(-1, 24))
    return np.concatenate(words)


@dataclass(frozen=True)
class Reference:
    """The points unit * (offset + z), for each offset and integer z with checks @ z even."""

    name: str
    offsets: np.ndarray
    checks: np.ndarray

    @property
    def dimension(self):
        return self.offsets.shape[1]

    @property
    def unit(self):
        return (len(self.offsets) / 2 ** len(self.checks)) ** (1 / self.dimension)

    def contains(self, point, tolerance=1e-9):
        z = point / self.unit - self.offsets
        z = np.rint(z[np.abs(z - np.rint(z)).max(axis=1) < tolerance])
        return bool((z @ self.checks.T % 2 == 0).all(axis=1).any())

    def vectors(self, rng, n, reach):
        """Random lattice points: an offset, plus a z that passes every check."""
        offsets = self.offsets[rng.integers(len(self.offsets), size=n)]
        z = rng.integers(-reach, reach + 1, (200 * n, self.dimension))
        return self.unit * (offsets + z[(z @ self.checks.T % 2 == 0).all(axis=1)][:n])

    def squared_distance(self, point):
        """A trellis over the syndromes of z, for every offset."""
        y = point / self.unit - self.offsets
        even, odd = ((y - b - 2 * np.rint((y - b) / 2)) ** 2 for b in (0, 1))
        states = np.arange(2 ** len(self.checks))
        syndromes = 2 ** np.arange(len(self.checks)) @ self.checks

        def step(costs, i):
            return np.minimum(costs + even[:, i], costs[states ^ syndromes[i]] + odd[:, i])

        start = np.where(states == 0, 0, np.inf)[:, None]
        return reduce(step, range(self.dimension), start)[0].min() * self.unit**2


@cache
def reference(name):
    even_sum = np.ones((1, DIMENSIONS[name]), int)
    if name == "e8":
        return Reference(name, span(even_sum) / 2, even_sum)
    if name == "bw16":
        return Reference(name, span(reed_muller_generators(4)) / 2, even_sum)
    if name == "bw32":
        return Reference(name, span(reed_muller_generators(5)) / 2, reed_muller_generators(5))
    halves = golay_words() / 2
    return Reference(name, np.concatenate([halves, halves + 1 / 4 + np.eye(24)[0]]), even_sum)


@pytest.fixture(params=DIMENSIONS)
def lattice(request):
    return reference(request.param)
