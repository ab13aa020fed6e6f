"""Stored dictionaries and codes: a CSR matrix in anndata's layout, or an array for xarray."""

from dataclasses import asdict
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from rpdask.coding.codes import Codes, code_dtype
from rpdask.coding.encoding import map_codes, spread
from rpdask.coding.learning.learner import Dictionary
from rpdask.coding.solvers import Solver
from rpdask.coding.tally import Tally
from rpdask.graphs.blocks import pick, tree_reduce
from rpdask.graphs.run import compute
from rpdask.io.dataset import Dataset
from rpdask.io.fingerprints import require_unchanged
from rpdask.io.location import Location
from rpdask.results.ragged import CSR, csr_writes, joined_writes, write_csr_part, write_part
from rpdask.results.records import apart_from, load_record, save_record
from rpdask.results.staging import claim
from rpdask.results.stores import (
    array_writes,
    row_writes,
    seal,
    staged_group,
    write_array,
    write_coordinates,
)

CODES, DICTIONARY = "codes", "dictionary"
save_dictionary = partial(save_record, DICTIONARY)
load_dictionary = partial(load_record, DICTIONARY, Dictionary)


def write_codes(
    path: Any, dataset: Dataset, solver: Solver, dense: bool = False, run: dict | None = None
) -> Tally:
    """Code the rows in one read and store the codes. Warns of rows that miss the tolerance."""
    rows = spread(dataset.rows, solver, dense)
    taken = dataset.grid.dimensions if dataset.grid else ()
    with claim(path, inputs=dataset.locations) as output, staged_group(output) as group:
        ids = [] if dataset.ids is None else [array_writes(group / "ids", dataset.ids, ["row"])]
        if dense:
            tally = _write_dense(group, rows, solver, ids, dataset, *apart_from(taken, "atom"))
        else:
            tally = _write_sparse(group, rows, solver, ids, output.scratch)
        write_array(group / "atoms", solver.atoms, apart_from(taken, "atom", "feature"))
        if dense:
            write_coordinates(group, dataset)
        facts = {
            **({} if dense else CSR),
            "shape": [len(rows), solver.n_atoms],
            "input": dataset.name,
            "settings": asdict(solver.settings),
            "unconverged": tally.unconverged,
            "skipped": tally.skipped,
            "run": run or {},
        }
        require_unchanged(dataset.rows)
        seal(group, CODES, facts)
    tally.report()
    return tally


def _write_dense(
    group: Location, rows: da.Array, solver: Solver, more: list[Any], dataset: Dataset, atom: str
) -> Tally:
    blocks = map_codes(_dense_part, rows, solver, solver.settings.tol, solver.n_atoms)
    tallies = pick("rpdask-tally", blocks, 0, object)
    codes = pick("rpdask-codes", blocks, 1, code_dtype(rows.dtype), solver.n_atoms)
    gaps = pick("rpdask-gaps", blocks, 2, np.float32)
    writes = [row_writes(group / "codes", codes, dataset, atom)]
    writes.append(row_writes(group / "gaps", gaps, dataset))
    tally = tree_reduce("rpdask-encode", tallies, Tally.merge)
    return compute("encode", tally, *writes, *more, rows=len(rows))[0].item()


def _dense_part(start: int, codes: Codes, tol: float, n_atoms: int) -> tuple[Any, ...]:
    return Tally.of(codes, tol, start), codes.array(n_atoms), _stored_gaps(codes)


def _stored_gaps(codes: Codes) -> np.ndarray:
    return np.where(np.isnan(codes.objectives), np.nan, codes.gaps).astype(np.float32)


def _write_sparse(
    group: Location, rows: da.Array, solver: Solver, more: list[Any], scratch: Location
) -> Tally:
    blocks = map_codes(_leave_part, rows, solver, scratch, solver.settings.tol)
    tallies = tree_reduce("rpdask-encode", blocks, partial(sum, start=[]))
    parts = compute("encode", tallies, *more, rows=len(rows))[0].item()
    sizes, nonzeros = np.array([(part.rows, part.nonzeros) for part in parts], np.int64).T
    gaps = joined_writes(scratch, group / "gaps", np.float32, np.cumsum(sizes) - sizes, sizes)
    matrix = csr_writes(scratch, group, code_dtype(rows.dtype), np.int32, sizes, nonzeros)
    compute("write", *matrix, gaps)
    return Tally.merge(parts)


def _leave_part(start: int, codes: Codes, folder: Location, tol: float) -> list[Tally]:
    write_csr_part(folder, start, codes.values, codes.indices.astype(np.int32), codes.starts)
    write_part(folder, start, gaps=_stored_gaps(codes))
    return [Tally.of(codes, tol, start)]
