"""How rows are grouped into blocks: by size alone, never by the number of workers."""

from collections.abc import Iterable

import dask.array as da

# Counted in values, so that every dtype gets the same blocks: 16 MiB of float32.
BLOCK_VALUES = 2**22
# A stored run of rows up to this many blocks long stays whole: cutting it would move its rows.
LONGEST_RUN = 4
# Work on a sparse row holds about this many dense values, however few the row stores.
_SPARSE_FLOOR = 128


def block_rows(width: int) -> int:
    return max(1, BLOCK_VALUES // max(1, width))


def sparse_width(shape: tuple[int, ...], nonzeros: int) -> int:
    """The dense width that costs as much as these sparse rows."""
    return min(shape[1], max(_SPARSE_FLOOR, 2 * nonzeros // max(1, shape[0])))


def even_runs(count: int, length: int) -> list[int]:
    whole, rest = divmod(count, length)
    return [length] * whole + [rest] * (rest > 0)


def joined(runs: Iterable[int], target: int) -> list[int]:
    """Neighbouring runs, joined while that brings them nearer to `target` rows."""
    blocks: list[int] = []
    for run in filter(None, runs):
        if blocks and blocks[-1] + run / 2 <= target:
            blocks[-1] += run
        else:
            blocks.append(run)
    return blocks or [0]


def regroup(array: da.Array, target: int) -> da.Array:
    """Whole rows in each block, with short runs joined and very long ones cut."""
    sizes: list[int] = []
    for run in joined(array.chunks[0], target):
        sizes += even_runs(run, target) if run > LONGEST_RUN * target else [run]
    return with_row_chunks(array, tuple(sizes))


def with_row_chunks(array: da.Array, sizes: tuple[int, ...]) -> da.Array:
    chunks = (sizes, *((length,) for length in array.shape[1:]))
    return array if chunks == array.chunks else array.rechunk(chunks, method="tasks")
