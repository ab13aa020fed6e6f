"""An AnnData object that a program already holds."""

from dataclasses import replace
from typing import Any

import numpy as np

from rpdask.io.arrays.groups import choose
from rpdask.io.arrays.in_memory import from_numpy, held
from rpdask.io.dataset import Dataset
from rpdask.io.options import ReadOptions
from rpdask.io.readers import read_source


def from_anndata(data: Any, options: ReadOptions) -> Dataset:
    arrays = {"X": data.X} if data.X is not None else {}
    for group in ("layers", "obsm"):
        arrays |= {f"{group}/{key}": array for key, array in getattr(data, group).items() if key}
    chosen = arrays[choose("the AnnData object", list(arrays), options.array)]
    # A backed sparse matrix has no reader but its own.
    chosen = chosen.to_memory() if hasattr(chosen, "to_memory") else chosen
    dataset = read_source(chosen, ReadOptions())
    if options.id_column is not None and options.id_column not in data.obs:
        raise ValueError(f"the AnnData object has no column {options.id_column!r} in obs")
    ids = np.asarray(data.obs[options.id_column] if options.id_column else data.obs_names)
    weighted = isinstance(options.weights, str) and options.weights in data.obs
    weights = from_numpy(data.obs[options.weights]) if weighted else None
    return replace(dataset, ids=held(ids, dataset.rows.chunks[0]), weights=weights)
