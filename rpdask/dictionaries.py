"""Where dictionaries come from: arrays, files, clusterings, and learning that starts from one."""

from typing import Any

import numpy as np

from rpdask.clustering.model import Model
from rpdask.coding.codes import code_dtype
from rpdask.coding.learning.learner import Dictionary
from rpdask.coding.signals import dense, require_finite
from rpdask.graphs.executor import in_process
from rpdask.graphs.run import compute
from rpdask.io import open_dataset
from rpdask.io.readers import is_path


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
