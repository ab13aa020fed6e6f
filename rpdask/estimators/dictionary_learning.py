"""Dictionary learning, as a scikit-learn transformer."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from rpdask.coding.learning.learner import Dictionary
from rpdask.coding.settings import CodingSettings, LearningSettings
from rpdask.estimators.coder import Coder, unwrapped
from rpdask.estimators.features import seed_of
from rpdask.io import open_dataset
from rpdask.operations.coding import learn


class DictionaryLearning(Coder):
    """Learn atoms of length 1 under which the rows have a low lasso objective.

    Parameters
    ----------
    n_components : int
        The number of atoms; by default, the number of features.
    alpha, l2, positive, tol
        As in SparseCoder. `tol` bears on `transform` and `encode` only.
    init : array, path or fitted estimator
        The atoms to start from; by default, RPHash centres.
    max_iter : int
        Updates of the atoms. The batch behind an update doubles every ten, up to all the rows.
    random_state : int, RandomState or None

    Attributes
    ----------
    components_ : the atoms, one a row
    objectives_ : the mean objective of each batch
    """

    def __init__(
        self,
        n_components: int | None = None,
        alpha: float = 1.0,
        *,
        l2: float = CodingSettings.l2,
        positive: bool = CodingSettings.positive,
        tol: float = CodingSettings.tol,
        init: Any = None,
        max_iter: int = LearningSettings.max_iter,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.l2 = l2
        self.positive = positive
        self.tol = tol
        self.init = init
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> "DictionaryLearning":
        """X is anything that `rpdask.open_array` takes, of any size."""
        CodingSettings(self.alpha, self.l2, self.positive, self.tol)
        dataset, seed = open_dataset(X), seed_of(self.random_state)
        n_components = dataset.rows.shape[1] if self.n_components is None else self.n_components
        settings = LearningSettings(
            n_components, self.alpha, self.l2, self.positive, self.max_iter, seed
        )
        return self._hold(learn(dataset, settings, unwrapped(self.init, "init")), dataset.columns)

    def save(self, path: Any, overwrite: bool = False) -> None:
        """Store the dictionary as a Zarr group, for `rpdask.load` and `rpdask encode`."""
        from rpdask.results.codes import save_dictionary

        atoms = self._atoms()
        save_dictionary(path, replace(self._dictionary, atoms=atoms), overwrite=overwrite)

    @classmethod
    def load(cls, path: Any, storage_options: dict[str, Any] | None = None) -> "DictionaryLearning":
        from rpdask.results.codes import load_dictionary

        dictionary = load_dictionary(path, storage_options)
        settings = asdict(dictionary.settings)
        return cls(random_state=settings.pop("seed"), **settings)._hold(dictionary, None)

    def _hold(self, dictionary: Dictionary, columns: list[str] | None) -> "DictionaryLearning":
        self._dictionary, self.n_iter_ = dictionary, len(dictionary.objectives)
        self.components_, self.objectives_ = dictionary.atoms, dictionary.objectives
        self._set_features(self._lasso().n_features, columns)
        return self

    def _atoms(self) -> np.ndarray:
        check_is_fitted(self)
        return self.components_
