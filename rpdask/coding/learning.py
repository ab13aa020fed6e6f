"""Dictionary learning: code a batch, merge its statistics in a tree, move the atoms, repeat."""

from dataclasses import replace

import dask.array as da
import numpy as np

from rpdask.coding.batches import batches
from rpdask.coding.dictionary import Dictionary
from rpdask.coding.lasso import Lasso
from rpdask.coding.settings import LearningSettings
from rpdask.coding.statistics import block_statistics, improved, merge, unit_rows
from rpdask.graphs.blocks import map_rows, shared, tree_reduce
from rpdask.graphs.run import compute

# The noise of a batch is far above this, so proving its codes any closer would be wasted.
_TOL = 1e-3


def learn(
    rows: da.Array, sample: da.Array, start: np.ndarray, settings: LearningSettings
) -> Dictionary:
    """`sample` is a persisted `draw_sample`. Random atoms make up for any that `start` lacks."""
    usable = unit_rows(start)
    shape = settings.n_components - len(usable), rows.shape[1]
    missing = unit_rows(np.random.default_rng(settings.seed).standard_normal(shape))
    atoms = np.concatenate([usable, missing], dtype=sample.dtype)
    penalty, objectives = replace(settings.penalty, tol=_TOL), []
    for source, which, size in batches(rows, sample, settings):
        lasso = shared(Lasso(atoms, penalty), "rpdask-lasso")
        statistics = map_rows("rpdask-learn", block_statistics, source, lasso, which)
        update = tree_reduce("rpdask-learn", statistics, merge, improved, atoms)
        atoms, objective = compute("learn", update, rows=size)[0].item()
        objectives.append(objective)
    return Dictionary(settings, atoms, np.array(objectives))
