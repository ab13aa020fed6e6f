"""A sample's rows come out the same, however they were held on the way."""

import numpy as np
import pytest

from rpdask.clustering.passes.points import Pieces, distinct, gathered


@pytest.mark.parametrize("seed", range(20))
def test_gathering_twice_is_stacking_and_indexing(seed, monkeypatch):
    monkeypatch.setattr("rpdask.clustering.passes.points._LEAST_VALUES", 30)
    rng = np.random.default_rng(seed)

    def merged(depth):
        if not depth:
            rows = rng.integers(4, size=(rng.integers(40), 3)).astype(np.float32)
            return rows, rows
        held, plain = zip(*(merged(depth - 1) for _ in range(rng.integers(1, 5))), strict=True)
        kept = np.flatnonzero(rng.random(sum(map(len, plain))) < rng.choice([0.5, 0.9, 1, 1]))
        return gathered(list(held), kept), np.concatenate(plain)[kept]

    held, plain = merged(2)
    assert np.array_equal(held[:], plain)
    for ours, theirs in zip(distinct(held), distinct(plain), strict=True):
        assert np.array_equal(ours, theirs)


def test_large_parts_are_not_copied():
    parts = [np.zeros((2**10, 2**7), np.float32)] * 2
    held = gathered(parts, np.arange(2000))
    assert isinstance(held, Pieces) and held.pieces[0] is parts[0]
