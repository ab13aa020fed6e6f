"""An AnnData object that a program already holds."""

from dataclasses import replace
from typing import Any

import numpy as np

from rpdask.io.arrays.in_memory import held, with_gaps
from rpdask.io.arrays.names import choose, variable_names, with_columns
from rpdask.io.dataset import Dataset
from rpdask.io.opening import read_source
from rpdask.io.options import ReadOptions


def from_anndata(data: Any, options: ReadOptions) -> Dataset:
    arrays = {"X": data.X} if data.X is not None else {}
    for group in ("layers", "obsm"):
        arrays |= {f"{group}/{key}": array for key, array in getattr(data, group).items() if key}
    chosen = arrays[path := choose("the AnnData object", list(arrays), options.array)]
    dataset = read_source(chosen, ReadOptions())
    columns = {data.obs_names.name: data.obs_names, **data.obs, None: data.obs_names}
    if options.id_column not in columns:
        raise ValueError(f"the AnnData object has no column {options.id_column!r} in obs")
    sizes, weights = dataset.rows.chunks[0], None
    if isinstance(options.weights, str) and options.weights in data.obs:
        weights = held(_column(data.obs[options.weights], is_number=True), sizes)
    ids = held(_column(columns[options.id_column], is_number=False), sizes)
    names = dataset.columns if path.startswith("obsm/") else variable_names(data.var_names)
    id_column = options.id_column or "obs_names"
    dataset = replace(dataset, ids=ids, weights=weights, columns=names, id_column=id_column)
    return with_columns(dataset, options.columns, "the AnnData object")


def _column(series: Any, is_number: bool) -> np.ndarray:
    """In its own dtype, which pandas would widen to floats for a single missing value."""
    is_missing = np.asarray(series.isna())
    present = np.asarray(series[~is_missing])
    values = np.zeros(len(series), present.dtype)
    values[~is_missing] = present
    return with_gaps(values, is_missing, is_number)
