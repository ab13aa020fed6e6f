"""Sparse coding, from an input to codes or to a dictionary."""

import warnings
from typing import Any

import dask.array as da
import numpy as np

from rpdask.clustering.settings import Settings
from rpdask.coding import encoding
from rpdask.coding.learning import learner
from rpdask.coding.learning.batches import draw_sample, head
from rpdask.coding.learning.learner import Dictionary
from rpdask.coding.settings import LearningSettings
from rpdask.coding.solvers.base import Solver
from rpdask.dictionaries import atoms_of
from rpdask.graphs.executor import in_process
from rpdask.graphs.run import persist
from rpdask.io import Dataset

# The first updates move the atoms far, so the centres of a few rows start them as well as any.
_START_ROWS_PER_ATOM = 16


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
