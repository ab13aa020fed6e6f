"""The rows behind each update of a dictionary: batches that grow, drawn evenly from all blocks.

Early updates need only a rough direction, and late ones need little noise. Batches come from a
shuffled sample that stays on the workers, and from the input once they outgrow it.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from rpdask.coding.codes import code_dtype
from rpdask.coding.settings import LearningSettings
from rpdask.coding.signals import dense, require_finite
from rpdask.graphs.blocks import map_rows

# 128 MiB of float32, which any worker can hold, in as many blocks as one merge takes.
_SAMPLE_VALUES = 2**25
_SAMPLE_BLOCKS = 8
_UPDATES_TO_DOUBLE = 10

# Takes a block's first row and its length, and gives the places in it of the batch's rows.
Selection = Callable[[int, int], np.ndarray]


def batch_sizes(settings: LearningSettings, n_rows: int) -> list[int]:
    first = max(1024, 2 * settings.n_components)
    doublings = np.minimum(np.arange(settings.max_iter) / _UPDATES_TO_DOUBLE, 64)
    return np.minimum(first * 2**doublings, n_rows).astype(int).tolist()


def draw_sample(rows: da.Array, settings: LearningSettings) -> da.Array:
    """Dense rows from one read, which also refuses NaN and inf. Each block is in random order."""
    (n, d), least = rows.shape, 16 * settings.n_components
    size = min(n, max(least, min(sum(batch_sizes(settings, n)), _SAMPLE_VALUES // d)))
    edges = [0, *np.cumsum(rows.chunks[0]).tolist()]
    quotas = np.diff([edge * size // n for edge in edges]).tolist()
    drawn = _as_rows(map_rows("rpdask-sample", _draw, rows, size, n, settings.seed), quotas, rows)
    packed = drawn.rechunk((max(256, -(-size // _SAMPLE_BLOCKS)), -1), method="tasks")
    shuffled = map_rows("rpdask-sample", _shuffle, packed, settings.seed)
    return _as_rows(shuffled, packed.chunks[0], rows)


def _as_rows(blocks: da.Array, sizes: Any, like: da.Array) -> da.Array:
    meta = np.empty((0, 0), code_dtype(like.dtype))
    return da.Array(blocks.dask, blocks.name, (tuple(sizes), like.shape[1:]), meta=meta)


def _quota(start: int, length: int, size: int, n: int) -> int:
    """A block's share of `size` rows out of `n`. The shares add up exactly."""
    return (int(start) + length) * size // n - int(start) * size // n


def _at_random(size: int, n: int, seed: list[int], start: int, length: int) -> np.ndarray:
    generator = np.random.default_rng([*seed, start])
    return np.sort(generator.choice(length, _quota(start, length, size, n), replace=False))


def _in_turn(done: int, size: int, n: int, start: int, length: int) -> np.ndarray:
    return (done * length // n + np.arange(_quota(start, length, size, n))) % length


def _draw(start: int, block: Any, size: int, n: int, seed: int) -> np.ndarray:
    require_finite(block, start)
    drawn = block[_at_random(size, n, [seed], start, block.shape[0])]
    return np.ascontiguousarray(dense(drawn), code_dtype(block.dtype))


def _shuffle(start: int, block: np.ndarray, seed: int) -> np.ndarray:
    return np.random.default_rng([seed, start, 1]).permutation(block)


def batches(
    rows: da.Array, sample: da.Array, settings: LearningSettings
) -> Iterator[tuple[da.Array, Selection, int]]:
    """For each update: the array to go through, the rows to take from it, and their number."""
    done = 0
    for size in batch_sizes(settings, rows.shape[0]):
        if size <= sample.shape[0]:
            yield sample, partial(_in_turn, done, size, sample.shape[0]), size
        else:
            yield rows, partial(_at_random, size, rows.shape[0], [settings.seed, done]), size
        done += size


def head(sample: da.Array, size: int) -> da.Array:
    """About `size` rows, from all over the input."""
    length = -(-size // sample.numblocks[0])
    return da.concatenate([block[:length] for block in sample.partitions]).rechunk(-1)
