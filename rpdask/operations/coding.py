"""Sparse coding, from an input to codes or to a dictionary."""

import warnings
from typing import Any

import dask.array as da
import numpy as np

from rpdask.clustering.model import Model
from rpdask.clustering.settings import Settings
from rpdask.coding import encoding
from rpdask.coding.codes import code_dtype
from rpdask.coding.learning import learner
from rpdask.coding.learning.batches import draw_sample, head
from rpdask.coding.learning.learner import Dictionary
from rpdask.coding.settings import LearningSettings
from rpdask.coding.signals import dense, require_finite
from rpdask.coding.solvers.base import Solver
from rpdask.graphs.executor import in_process
from rpdask.graphs.run import compute, persist
from rpdask.io import Dataset, open_dataset
from rpdask.io.readers import is_path

# The first updates move the atoms far, so the centres of a few rows start them as well as any.
_START_ROWS_PER_ATOM = 16


def atoms_of(source: Any, name: str = "dictionary") -> np.ndarray:
    """A copy of the atoms, one a row, from a result of ours or anything that `open_array` reads."""
    if is_path(source):
        source = _stored_result(source) or source
    if isinstance(source, Dictionary | Model):
        source = source.atoms if isinstance(source, Dictionary) else source.centers
    try:
        dataset = open_dataset(source)
        with in_process(dataset.in_memory):
            (atoms,) = compute("dictionary", dataset.rows)
        require_finite(atoms, 0)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    return np.array(dense(atoms), code_dtype(atoms.dtype), order="C")


def _stored_result(path: Any) -> Dictionary | Model | None:
    from rpdask.results import clusters, codes, kind_of

    kind = kind_of(path)
    if kind == clusters.KIND:
        return clusters.load_model(path)
    return codes.load_dictionary(path) if kind == codes.DICTIONARY else None


def encode(dataset: Dataset, solver: Solver) -> Any:
    """The codes as a CSR matrix, or in lazy CSR blocks unless the rows are in memory."""
    run = encoding.encode_in_memory if dataset.in_memory else encoding.encode
    return run(dataset.rows, solver)


def learn(dataset: Dataset, settings: LearningSettings, init: Any = None) -> Dictionary:
    """Learn from RPHash centres, or from the atoms `init`: anything that `atoms_of` takes."""
    rows, start = dataset.rows, None if init is None else atoms_of(init, "init")
    shape = settings.n_components, rows.shape[1]
    if start is not None and start.shape != shape:
        raise ValueError(f"init has shape {start.shape}, but the dictionary needs {shape}")
    with in_process(dataset.in_memory):
        (sample,) = persist("sample", draw_sample(rows, settings), rows=rows.shape[0])
        start = _centres(sample, settings) if start is None else start
        return learner.learn(rows, sample, start, settings)


def _centres(sample: da.Array, settings: LearningSettings) -> np.ndarray:
    from rpdask.clustering.fit import fit

    rows = head(sample, _START_ROWS_PER_ATOM * settings.n_components)
    k = min(settings.n_components, rows.shape[0])
    # Fewer distinct rows than atoms is no fault here: random atoms make up the number.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return fit(rows, Settings(k, seed=settings.seed)).centers
