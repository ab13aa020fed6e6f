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
from rpdask.coding.solvers.base import Solver
from rpdask.coding.tally import Tally
from rpdask.graphs.blas import one_blas_thread
from rpdask.graphs.blocks import map_rows, shared
from rpdask.graphs.executor import in_process
from rpdask.graphs.run import compute

# Fixed, so that no stored result depends on the number of workers.
_TASKS = 16


def spread(rows: da.Array, solver: Solver) -> da.Array:
    """Cut up a small input: coding a block takes a hundred times as long as reading it."""
    longest = max(solver.tile // 4, solver.least_tile, -(-rows.shape[0] // _TASKS))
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


def held_blocks(rows: da.Array) -> Iterator[tuple[Any, int]]:
    """The blocks of rows that are in memory, not copied, each with its first row."""
    with in_process():
        (blocks,) = compute("open", rows.to_delayed(optimize_graph=False).ravel().tolist())
    return zip(blocks, accumulate(rows.chunks[0], initial=0), strict=False)


def encode_in_memory(rows: da.Array, solver: Solver) -> Any:
    """The codes as one CSR matrix. Plain threads share the tiles: a task costs half of one."""
    codes = solver.solve_all(list(held_blocks(rows)))
    Tally.of(codes, solver.settings.tol).report()
    return codes.matrix(solver.n_atoms)


def encode(rows: da.Array, solver: Solver) -> da.Array:
    """The codes, in CSR blocks. A block with rows that miss the tolerance warns."""
    rows = spread(rows, solver)
    blocks = map_codes(_matrix, rows, solver, solver.settings.tol, solver.n_atoms)
    meta = sparse.csr_matrix((0, 0), dtype=code_dtype(rows.dtype))
    return da.Array(blocks.dask, blocks.name, (rows.chunks[0], (solver.n_atoms,)), meta=meta)


def _matrix(start: int, codes: Codes, tol: float, n_atoms: int) -> Any:
    tally = Tally.of(codes, tol, start)
    if tally.unconverged:
        from distributed import warn  # On a worker, this one reaches the client.

        tally.report(warn)
    return codes.matrix(n_atoms)


def reconstruct(codes: da.Array, atoms: np.ndarray) -> da.Array:
    name, meta = f"rpdask-reconstruct-{uuid4().hex}", np.empty((0, 0), code_dtype(codes.dtype))
    constant, chunks = shared(atoms, "rpdask-atoms"), (codes.chunks[0], atoms.shape[1:])
    return codes.map_blocks(_reconstruct_block, constant, name=name, chunks=chunks, meta=meta)


def _reconstruct_block(codes: Any, atoms: np.ndarray) -> np.ndarray:
    return codes @ atoms.astype(code_dtype(codes.dtype), copy=False)
