"""What SparseCoder and DictionaryLearning share: coding against a dictionary, and decoding."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from rpdask.coding import encoding
from rpdask.coding.settings import CodingSettings
from rpdask.coding.signals import dense_signal
from rpdask.coding.solvers.lasso import Lasso
from rpdask.estimators.features import FeatureAware
from rpdask.graphs.executor import in_process
from rpdask.graphs.run import compute
from rpdask.io import open_dataset
from rpdask.operations import coding


def unwrapped(source: Any, name: str) -> Any:
    """The centres or atoms of an estimator. Anything else stays as it is."""
    if not hasattr(source, "fit"):
        return source
    atoms = getattr(source, "cluster_centers_", getattr(source, "components_", None))
    if atoms is None:
        raise ValueError(f"{name} is a {type(source).__name__} that is not fitted")
    return atoms


class Coder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, FeatureAware):
    alpha: float
    l2: float
    positive: bool
    tol: float

    @abstractmethod
    def _atoms(self) -> np.ndarray: ...

    def transform(self, X: Any) -> Any:
        """The code of every row: a CSR matrix, or a lazy Dask array of CSR blocks.

        X is anything that `rpdask.open_array` takes. The result is lazy unless X is in memory.
        Rows that miss `tol` give a ConvergenceWarning.
        """
        lasso, dataset = self._lasso(), open_dataset(X)
        self._require_features(dataset, lasso.n_features)
        return coding.encode(dataset, lasso)

    def inverse_transform(self, X: Any) -> Any:
        """The signals that the codes X stand for: dense, and lazy unless X is in memory."""
        atoms, codes = self._lasso().atoms, open_dataset(X)
        if codes.rows.shape[1] != len(atoms):
            raise ValueError(
                f"{codes.name} has {codes.rows.shape[1]} columns, but there are {len(atoms)} atoms"
            )
        signals = encoding.reconstruct(codes.rows, atoms)
        with in_process():
            return compute("reconstruct", signals)[0] if codes.in_memory else signals

    def encode(self, signal: Any, callback: Callable[[float, float], Any] | None = None) -> Any:
        """The dense code of one signal, given dense, sparse, or as (index, value) pairs.

        `callback(objective, gap)` is called for the empty code and after each round of the solver.
        """
        lasso = self._lasso()
        return lasso.solve_one(dense_signal(signal, lasso.n_features), callback)

    def _lasso(self) -> Lasso:
        """The solver, with its Gram matrix, is kept for as long as its problem stays the same."""
        atoms, asked = self._atoms(), (self.alpha, self.l2, self.positive, self.tol)
        kept, lasso = getattr(self, "_kept", (None, None))
        if lasso is None or kept != asked or not np.array_equal(lasso.atoms, atoms):
            penalty = CodingSettings(*asked)
            lasso = Lasso(coding.atoms_of(atoms), penalty)
            self._kept = asked, lasso
        return lasso

    @property
    def _n_features_out(self) -> int:
        return self._lasso().n_atoms

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
