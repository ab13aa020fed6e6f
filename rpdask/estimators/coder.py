"""What SparseCoder and DictionaryLearning share: coding against a dictionary, and decoding."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import fields, replace
from operator import attrgetter
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from rpdask.coding.settings import CodingSettings
from rpdask.coding.signals import dense_signal
from rpdask.coding.solvers import Solver, make_solver
from rpdask.estimators.features import FeatureAware
from rpdask.fields import require_choice
from rpdask.io import Dataset, open_dataset
from rpdask.operations import coding

_settings_of = attrgetter(*(field.name for field in fields(CodingSettings)))


def unwrapped(source: Any, name: str) -> Any:
    """The centres or atoms of an estimator. Anything else stays as it is."""
    if not hasattr(source, "fit"):
        return source
    atoms = getattr(source, "cluster_centers_", getattr(source, "components_", None))
    if atoms is None:
        raise ValueError(f"{name} is a {type(source).__name__} that is not fitted")
    return atoms


class Coder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, FeatureAware):
    dense: bool
    on_invalid: Any
    nan_is_missing: bool

    @abstractmethod
    def _atoms(self) -> np.ndarray: ...

    def fit_transform(self, X: Any, y: Any = None, mask: Any = None) -> Any:
        given = {} if mask is None else {"mask": mask}
        return self.fit(X, **given).transform(X, **given)

    def transform(self, X: Any, mask: Any = None) -> Any:
        """The code of every row: CSR unless `dense` is set, and lazy unless X is in memory.

        X is anything that `rpdask.open_array` takes. Only the values where `mask` is True count.
        Rows that miss `tol` give a ConvergenceWarning.
        """
        solver = self._solver(masked=mask is not None)
        require_choice(self, "dense", (False, True))
        # A data frame cannot be sparse.
        chosen = getattr(self, "_sklearn_output_config", {})
        is_frame = chosen.get("transform", get_config()["transform_output"]) != "default"
        return coding.encode(self._open(X, mask, solver.n_features), solver, self.dense or is_frame)

    def inverse_transform(self, X: Any) -> Any:
        """The signals that the codes X stand for: dense, and lazy unless X is in memory."""
        atoms = self._solver().atoms
        shape = getattr(X, "shape", ())
        return coding.decode(open_dataset(X, feature_dim=-1 if shape[2:] else None), atoms)

    def encode(self, signal: Any, callback: Callable[[float, float], Any] | None = None) -> Any:
        """The dense code of one signal, given dense, sparse, or as (index, value) pairs.

        `callback(objective, gap)` is called for the empty code and after each round of the solver.
        """
        solver = self._solver()
        return solver.solve_one(dense_signal(signal, solver.n_features), callback)

    def _open(self, X: Any, mask: Any, n_features: int) -> Dataset:
        data = coding.open_signals(X, n_features)
        self._require_features(data, n_features)
        return data if mask is None else coding.masked(data, mask, self.nan_is_missing)

    def _settings(self, masked: bool = False) -> CodingSettings:
        settings = CodingSettings(*_settings_of(self))
        return replace(settings, nan_is_missing=True) if masked else settings

    def _solver(self, masked: bool = False) -> Solver:
        """The solver, with its Gram matrix, is kept for as long as its problem stays the same."""
        given, solvers = self._atoms(), self.__dict__.setdefault("_kept", {})
        atoms = np.ascontiguousarray(given)
        asked = _settings_of(self), atoms.shape, atoms.dtype
        kept, values, solver = solvers.get(masked, (None, b"", None))
        # Atoms may be changed in place. This compares their bytes with no copy, unlike NumPy.
        if kept != asked or not values.startswith(atoms.data):
            solver = make_solver(coding.atoms_of(given), self._settings(masked))
            solvers[masked] = asked, atoms.tobytes(), solver
        return solver

    @property
    def _n_features_out(self) -> int:
        return self._solver().n_atoms

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_kept"}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.on_invalid == "skip" or self.nan_is_missing
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
