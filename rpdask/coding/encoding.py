"""Passes that code rows, and that rebuild rows from codes."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
from scipy import sparse

from rpdask.coding.codes import Codes, code_dtype
from rpdask.coding.signals import masked
from rpdask.coding.solvers.base import TILE_VALUES, Rows, Solver
from rpdask.coding.tally import Tally
from rpdask.graphs.blas import one_blas_thread
from rpdask.graphs.blocks import map_rows, shared
from rpdask.graphs.executor import in_process
from rpdask.graphs.run import compute
from rpdask.kernels.memory import slices

# Fixed, so that no stored result depends on the number of workers.
_TASKS = 16


def spread(rows: da.Array, solver: Solver, dense: bool) -> da.Array:
    """Cut up a small input, since coding takes far longer than reading; and bound dense codes."""
    longest = max(solver.tile // 4, solver.least_tile, -(-rows.shape[0] // _TASKS))
    longest = min(longest, max(1, TILE_VALUES // solver.n_atoms)) if dense else longest
    sizes = tuple(
        min(longest, size - first) for size in rows.chunks[0] for first in range(0, size, longest)
    )
    return rows if sizes == rows.chunks[0] else rows.rechunk((sizes, -1), method="tasks")


def map_codes(function: Callable[..., Any], rows: da.Array, solver: Solver, *args: Any) -> da.Array:
    """`map_rows` of `function(start, codes, *args)`, on the Codes of each block."""
    constant = shared(solver, "rpdask-solver")
    return map_rows("rpdask-encode", partial(_solve_then, function), rows, constant, *args)


def _solve_then(
    function: Callable[..., Any], start: int, block: Any, solver: Solver, *args: Any
) -> Any:
    with one_blas_thread:  # Users compute the lazy codes themselves, without our runner.
        return function(start, solver.solve(block, start), *args)


def held_blocks(rows: da.Array) -> Iterator[list[Rows]]:
    """Rows that are read in this process, some blocks at a time. Those in memory are not copied."""
    blocks = rows.to_delayed(optimize_graph=False).ravel().tolist()
    starts = list(accumulate(rows.chunks[0], initial=0))
    for some in slices(len(blocks), _TASKS):
        with in_process():
            (held,) = compute("open", blocks[some])
        yield list(zip(held, starts[some], strict=True))


def with_mask(rows: da.Array, seen: da.Array, nan_is_missing: bool) -> da.Array:
    """Dense rows with NaN where `seen`, which has the same blocks, is false."""
    name, meta = f"rpdask-mask-{uuid4().hex}", np.empty((0, 0), code_dtype(rows.dtype))
    return da.map_blocks(masked, rows, seen, nan_is_missing, name=name, meta=meta)


def encode_in_memory(rows: da.Array, solver: Solver, dense: bool) -> Any:
    """The codes as one matrix. Plain threads share the tiles: a task costs half of one."""
    codes = Codes.stack(list(map(solver.solve_all, held_blocks(rows))))
    Tally.of(codes, solver.settings.tol).report()
    return codes.array(solver.n_atoms) if dense else codes.matrix(solver.n_atoms)


def encode(rows: da.Array, solver: Solver, dense: bool) -> da.Array:
    """The codes, in CSR or dense blocks. A block with rows that miss the tolerance warns."""
    rows, empty = spread(rows, solver, dense), np.empty((0, 0), code_dtype(rows.dtype))
    blocks = map_codes(_matrix, rows, solver, solver.settings.tol, solver.n_atoms, dense)
    meta = empty if dense else sparse.csr_matrix(empty)
    return da.Array(blocks.dask, blocks.name, (rows.chunks[0], (solver.n_atoms,)), meta=meta)


def _matrix(start: int, codes: Codes, tol: float, n_atoms: int, dense: bool) -> Any:
    tally = Tally.of(codes, tol, start)
    if tally.unconverged:
        from distributed import warn  # On a worker, this one reaches the client.

        tally.report(warn)
    return codes.array(n_atoms) if dense else codes.matrix(n_atoms)


def reconstruct(codes: da.Array, atoms: np.ndarray) -> da.Array:
    name, meta = f"rpdask-reconstruct-{uuid4().hex}", np.empty((0, 0), code_dtype(codes.dtype))
    constant, chunks = shared(atoms, "rpdask-atoms"), (codes.chunks[0], atoms.shape[1:])
    return codes.map_blocks(_reconstruct_block, constant, name=name, chunks=chunks, meta=meta)


def _reconstruct_block(codes: Any, atoms: np.ndarray) -> np.ndarray:
    return codes @ atoms.astype(code_dtype(codes.dtype), copy=False)
