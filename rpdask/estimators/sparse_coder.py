"""The lasso against a given dictionary, as a scikit-learn transformer."""

from typing import Any

import numpy as np

from rpdask.coding.settings import Penalty
from rpdask.dictionaries import atoms_of
from rpdask.estimators.coder import Coder
from rpdask.io import open_dataset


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
        l2: float = Penalty.l2,
        positive: bool = Penalty.positive,
        tol: float = Penalty.tol,
    ) -> None:
        self.dictionary = dictionary
        self.alpha = alpha
        self.l2 = l2
        self.positive = positive
        self.tol = tol

    def fit(self, X: Any = None, y: Any = None) -> "SparseCoder":
        """Read the dictionary and check the arguments. Nothing is learnt, so this is optional."""
        self._read: tuple[Any, np.ndarray] | None = None
        vars(self).pop("feature_names_in_", None)
        self.n_features_in_ = self._lasso().n_features
        if X is not None:
            dataset = open_dataset(X)
            self._require_features(dataset, self.n_features_in_)
            self._remember_features(dataset)
        return self

    @property
    def components_(self) -> np.ndarray:
        return self._atoms()

    def _atoms(self) -> np.ndarray:
        source = self.dictionary
        if hasattr(source, "fit"):
            fitted = getattr(source, "cluster_centers_", getattr(source, "components_", None))
            if fitted is None:
                raise ValueError(f"dictionary is a {type(source).__name__} that is not fitted")
            source = fitted
        if isinstance(source, np.ndarray):
            return source
        read = getattr(self, "_read", None)
        if read is None or read[0] is not source:
            read = self._read = source, atoms_of(source)
        return read[1]

    def __sklearn_clone__(self) -> "SparseCoder":
        # The usual clone would unfit an estimator that serves as the dictionary.
        return type(self)(**self.get_params(deep=False))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags
