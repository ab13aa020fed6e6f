"""Stored sparse codes, as a CSR matrix in anndata's layout, and stored dictionaries."""

from dataclasses import asdict
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from rpdask.coding.codes import Codes, code_dtype
from rpdask.coding.encoding import map_codes, spread
from rpdask.coding.learning.learner import Dictionary
from rpdask.coding.settings import CodingSettings
from rpdask.coding.solvers.lasso import Lasso
from rpdask.coding.tally import Tally
from rpdask.graphs.blocks import tree_reduce
from rpdask.graphs.run import compute
from rpdask.io.dataset import Dataset
from rpdask.io.location import Location
from rpdask.results.ragged import joined_writes, write_part
from rpdask.results.records import load_record, save_record
from rpdask.results.staging import claim
from rpdask.results.stores import array_writes, seal, staged_group, write_array

CODES, DICTIONARY = "codes", "dictionary"


def save_dictionary(
    path: Any, dictionary: Dictionary, *, overwrite: bool = False, run: dict[str, Any] | None = None
) -> None:
    save_record(path, DICTIONARY, dictionary, overwrite=overwrite, run=run)


def load_dictionary(path: Any, storage_options: dict[str, Any] | None = None) -> Dictionary:
    return load_record(path, DICTIONARY, Dictionary, storage_options)


def write_codes(
    path: Any,
    dataset: Dataset,
    atoms: np.ndarray,
    penalty: CodingSettings,
    *,
    overwrite: bool = False,
    run: dict[str, Any] | None = None,
) -> Tally:
    """Code the rows in one read and store the codes. Warns of rows that miss the tolerance."""
    n, lasso = len(dataset.rows), Lasso(atoms, penalty)
    with (
        claim(path, overwrite=overwrite, inputs=dataset.locations) as output,
        staged_group(output, overwrite=overwrite) as group,
    ):
        blocks = map_codes(_leave_part, spread(dataset.rows, lasso), lasso, output.scratch, penalty)
        lazy = [tree_reduce("rpdask-encode", blocks, partial(sum, start=[]))]
        if dataset.ids is not None:
            lazy.append(array_writes(group / "ids", dataset.ids, ["row"]))
        parts = compute("encode", *lazy, rows=n)[0].item()
        writes = _writes(output.scratch, group, parts, code_dtype(dataset.rows.dtype))
        compute("write", *writes)
        write_array(group / "atoms", atoms, ["atom", "feature"])
        tally = Tally.merge(parts)
        facts = {
            "encoding-type": "csr_matrix",
            "encoding-version": "0.1.0",
            "shape": [int(n), len(atoms)],
            "input": dataset.name,
            "settings": asdict(penalty),
            "unconverged": tally.unconverged,
            "run": run or {},
        }
        seal(group, CODES, facts)
    tally.report()
    return tally


def _leave_part(start: int, codes: Codes, folder: Location, penalty: CodingSettings) -> list[Tally]:
    write_part(
        folder,
        start,
        data=codes.values,
        indices=codes.indices.astype(np.int32, copy=False),
        # The first block alone keeps its leading zero.
        indptr=codes.starts[1 if start else 0 :].astype(np.int64, copy=False),
        gaps=codes.gaps.astype(np.float32),
    )
    return [Tally.of(codes, penalty.tol, start)]


def _writes(folder: Location, group: Location, parts: list[Tally], dtype: Any) -> list[da.Array]:
    rows, nonzeros = np.array([(part.rows, part.nonzeros) for part in parts], np.int64).T
    starts, offsets = np.cumsum(rows) - rows, np.cumsum(nonzeros) - nonzeros
    return [
        joined_writes(folder, group / "data", dtype, starts, nonzeros),
        joined_writes(folder, group / "indices", np.int32, starts, nonzeros),
        joined_writes(folder, group / "indptr", np.int64, starts, rows + (starts == 0), offsets),
        joined_writes(folder, group / "gaps", np.float32, starts, rows),
    ]
