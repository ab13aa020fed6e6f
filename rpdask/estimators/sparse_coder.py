"""The lasso against a given dictionary, as a scikit-learn transformer."""

from typing import Any

import numpy as np

from rpdask.coding.encoding import held_blocks
from rpdask.coding.settings import CodingSettings
from rpdask.coding.signals import require_finite
from rpdask.estimators.coder import Coder, unwrapped
from rpdask.io import open_dataset
from rpdask.operations.coding import atoms_of


class SparseCoder(Coder):
    """For each row b, the x that minimises |x @ D - b|^2 / 2 + alpha |x|_1 + l2 |x|^2 / 2.

    Parameters
    ----------
    dictionary : array, path, RPHash or DictionaryLearning
        D, with one atom a row, used as it is. A path names a stored dictionary, a stored
        clustering or any array that `rpdask.open_array` reads.
    alpha, l2 : float
        The weights of the two penalties.
    positive : bool
        Allow no negative coefficient.
    tol : float
        The largest duality gap accepted, as a share of the row's objective.
    """

    def __init__(
        self,
        dictionary: Any,
        alpha: float = 1.0,
        *,
        l2: float = CodingSettings.l2,
        positive: bool = CodingSettings.positive,
        tol: float = CodingSettings.tol,
    ) -> None:
        self.dictionary = dictionary
        self.alpha = alpha
        self.l2 = l2
        self.positive = positive
        self.tol = tol

    def fit(self, X: Any = None, y: Any = None) -> "SparseCoder":
        """Read the dictionary and check the arguments. Nothing is learnt, so this is optional."""
        self._read: tuple[Any, np.ndarray] | None = None
        self._set_features(self._lasso().n_features, None)
        if X is not None:
            dataset = open_dataset(X)
            self._require_features(dataset, self.n_features_in_)
            self._set_features(self.n_features_in_, dataset.columns)
            for block in held_blocks(dataset.rows) if dataset.in_memory else ():
                require_finite(*block)
        return self

    @property
    def components_(self) -> np.ndarray:
        return self._lasso().atoms

    def _atoms(self) -> Any:
        source = unwrapped(self.dictionary, "dictionary")
        if isinstance(source, np.ndarray | list):
            return source
        # Anything else is costly to read, so only fit reads it again.
        read = getattr(self, "_read", None)
        if read is None or read[0] is not source:
            read = self._read = source, atoms_of(source)
        return read[1]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags
