"""The rows behind each update of a dictionary: batches that grow, drawn evenly from all blocks.

Early updates need only a rough direction, and late ones need little noise. Batches come from a
shuffled sample that stays on the workers, and that is drawn again before the atoms overfit it.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from rpdask.coding.codes import code_dtype
from rpdask.coding.settings import LearningSettings
from rpdask.coding.signals import invalid_rows
from rpdask.graphs.blocks import map_rows
from rpdask.graphs.run import persist
from rpdask.nearest.sparse import dense

# 128 MiB of float32, which any worker can hold, in as many blocks as one merge takes.
_SAMPLE_VALUES = 2**25
_SAMPLE_BLOCKS = 8
# The first updates move the atoms far, so the centres of a few rows start them as well as any.
START_ROWS_PER_ATOM = 16
# A sample has at least this many rows for each atom, and is gone through once for each such share.
_ROWS_FOR_A_PASS = 8
# A smaller batch costs more to schedule than to code.
LEAST_BATCH = 1024
# A batch stops growing here, since one task holds its residuals twice.
_BATCH_VALUES = 2**23
# Up to this many multiply-adds for the first batch, one host's threads beat several tasks.
_LEAST_PRODUCTS = 2**30
_UPDATES_TO_DOUBLE = 10

# An array; a function from a block's first row and length to the places in it of the batch's rows;
# and the number of those rows in all.
Batch = tuple[da.Array, Callable[[int, int], np.ndarray], int]


def batch_sizes(shape: tuple[int, int], settings: LearningSettings, done: int | None) -> list[int]:
    """`done` counts a stream's updates so far, and is None for a fit.

    A stream's batches are equal, and add up to its rows unless samples cannot hold those.
    """
    n, turns = shape[0], np.arange(settings.max_iter) if done is None else np.array([done])
    growth = 2 ** np.minimum(turns / _UPDATES_TO_DOUBLE, np.log2(n))
    most = max(_first_batch(settings), _BATCH_VALUES // shape[1])
    most = min(n, most, _largest_sample(shape[1], settings))
    sizes = np.minimum(_first_batch(settings) * growth, most).astype(int).tolist()
    if done is None:
        return sizes
    count = max(1, min(n // sizes[0], settings.max_iter))
    return [min(_quota(i, 1, n, count), most) for i in range(count)]


def stop_short(sizes: list[int], n: int) -> bool:
    """Whether a fit's batches stop growing before they hold all `n` rows."""
    return len(sizes) > 1 and sizes[-2] == sizes[-1] < n


def _first_batch(settings: LearningSettings) -> int:
    return max(LEAST_BATCH, 2 * settings.n_components)


def _largest_sample(n_features: int, settings: LearningSettings) -> int:
    return max(_ROWS_FOR_A_PASS * settings.n_components, _SAMPLE_VALUES // n_features)


def sample_size(shape: tuple[int, int], settings: LearningSettings, sizes: list[int]) -> int:
    wanted = max(sum(sizes), START_ROWS_PER_ATOM * settings.n_components)
    return min(shape[0], wanted, _largest_sample(shape[1], settings))


def draw_sample(rows: da.Array, settings: LearningSettings, size: int, turn: int = 0) -> da.Array:
    """Dense rows from one read, which also refuses invalid ones. Each block is in random order."""
    n, seed = rows.shape[0], [settings.seed, turn]
    edges = [0, *np.cumsum(rows.chunks[0]).tolist()]
    quotas = np.diff([edge * size // n for edge in edges]).tolist()
    drawn = _as_rows(map_rows("rpdask-sample", _draw, rows, size, n, seed, settings), quotas, rows)
    products = _first_batch(settings) * settings.n_components * rows.shape[1]
    blocks = min(-(-products // _LEAST_PRODUCTS), _SAMPLE_BLOCKS)
    packed = drawn.rechunk((-(-size // blocks), -1), method="tasks")
    shuffled = _as_rows(map_rows("rpdask-sample", _shuffle, packed, seed), packed.chunks[0], rows)
    return persist("sample", shuffled, rows=n)[0]


def _as_rows(blocks: da.Array, sizes: Any, like: da.Array) -> da.Array:
    meta = np.empty((0, 0), code_dtype(like.dtype))
    return da.Array(blocks.dask, blocks.name, (tuple(sizes), like.shape[1:]), meta=meta)


def _quota(start: int, length: int, size: int, n: int) -> int:
    """A block's share of `size` rows out of `n`. The shares add up exactly."""
    return (int(start) + length) * size // n - int(start) * size // n


def _in_turn(done: int, size: int, n: int, start: int, length: int) -> np.ndarray:
    return (done * length // n + np.arange(_quota(start, length, size, n))) % length


def _draw(
    start: int, block: Any, size: int, n: int, seed: list[int], settings: LearningSettings
) -> np.ndarray:
    invalid_rows(block, start, settings)
    length, generator = block.shape[0], np.random.default_rng([*seed, start])
    if (quota := _quota(start, length, size, n)) < length:
        block = block[np.sort(generator.choice(length, quota, replace=False))]
    return np.ascontiguousarray(dense(block), code_dtype(block.dtype))


def _shuffle(start: int, block: np.ndarray, seed: list[int]) -> np.ndarray:
    return block.take(np.random.default_rng([*seed, start, 1]).permutation(len(block)), axis=0)


def batches(
    rows: da.Array, sample: da.Array, settings: LearningSettings, sizes: list[int]
) -> Iterator[Batch]:
    """`sample` is the first `draw_sample` of the rows."""
    length, done = len(sample), 0
    passes = max(1, length // (_ROWS_FOR_A_PASS * settings.n_components))
    for turn, size in enumerate(sizes):
        if length < len(rows) and done + size > passes * length:
            sample, done = draw_sample(rows, settings, length, turn), 0
        yield sample, partial(_in_turn, done, size, length), size
        done += size


def head(sample: da.Array, size: int) -> da.Array:
    """About `size` rows, from all over the input."""
    length = -(-size // sample.numblocks[0])
    return da.concatenate([block[:length] for block in sample.partitions]).rechunk(-1)
