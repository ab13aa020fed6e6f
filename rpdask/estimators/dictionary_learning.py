"""Dictionary learning, as a scikit-learn transformer."""

from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from rpdask.coding.learning.learner import Dictionary
from rpdask.coding.settings import CodingSettings, LearningSettings
from rpdask.estimators.coder import Coder, unwrapped
from rpdask.estimators.features import seed_of
from rpdask.io import open_dataset
from rpdask.io.location import Location
from rpdask.operations import coding


class DictionaryLearning(Coder):
    """Learn atoms of length 1 under which the rows have a low objective.

    Parameters
    ----------
    n_components : int
        The number of atoms; by default, the number of features.
    alpha, l2, positive, tol, sum_to_one, algorithm, n_nonzero, max_error, on_invalid,
    nan_is_missing, dense
        As in SparseCoder. `tol` bears on `transform` and `encode` only. With `sum_to_one`, the
        atoms keep the scale of the rows.
    positive_atoms : bool
        Allow no negative value in an atom.
    init : array, path or fitted estimator
        The atoms to start from; by default, RPHash centres.
    max_iter : int
        Updates of the atoms. The batch behind an update doubles every ten.
    random_state : int, Generator, RandomState or None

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
        sum_to_one: bool = False,
        algorithm: str = CodingSettings.algorithm,
        n_nonzero: int | None = None,
        max_error: float | None = None,
        on_invalid: str = CodingSettings.on_invalid,
        nan_is_missing: bool = False,
        dense: bool = False,
        positive_atoms: bool = False,
        init: Any = None,
        max_iter: int = LearningSettings.max_iter,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.l2 = l2
        self.positive = positive
        self.tol = tol
        self.sum_to_one = sum_to_one
        self.algorithm = algorithm
        self.n_nonzero = n_nonzero
        self.max_error = max_error
        self.on_invalid = on_invalid
        self.nan_is_missing = nan_is_missing
        self.dense = dense
        self.positive_atoms = positive_atoms
        self.init = init
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, mask: Any = None) -> Self:
        """X is anything that `rpdask.open_array` takes, of any size."""
        return self._start(X, mask, is_stream=False)

    def partial_fit(self, X: Any, y: Any = None, mask: Any = None) -> Self:
        """Go through these rows once, from the atoms so far. Those may have been loaded."""
        if not hasattr(self, "_dictionary"):
            return self._start(X, mask, is_stream=True)
        so_far = replace(self._dictionary, atoms=self.components_)
        data, seed = self._open(X, mask, self.n_features_in_), so_far.settings.seed
        settings = self._learning(len(so_far.atoms), seed, mask)
        return self._hold(coding.learn(data, settings, so_far, is_stream=True))

    def _start(self, X: Any, mask: Any, is_stream: bool) -> Self:
        data = open_dataset(X)
        data = data if mask is None else coding.masked(data, mask, self.nan_is_missing)
        n_components = data.rows.shape[1] if self.n_components is None else self.n_components
        settings = self._learning(n_components, seed_of(self.random_state), mask)
        init = unwrapped(self.init, "init")
        coding.require_order(data, getattr(self.init, "feature_names_in_", None), "init")
        return self._hold(coding.learn(data, settings, init, is_stream))

    def _learning(self, n_components: int, seed: int, mask: Any) -> LearningSettings:
        return LearningSettings(
            **vars(self._settings(masked=mask is not None)),
            n_components=n_components,
            positive_atoms=self.positive_atoms,
            max_iter=self.max_iter,
            seed=seed,
        )

    def save(self, path: Any, overwrite: bool = False) -> None:
        """Store the dictionary as a Zarr group, for `rpdask.load` and `rpdask encode`."""
        from rpdask.results.codes import save_dictionary

        atoms = self._atoms()
        # A mask given to fit must not make the loaded model take NaN.
        settings = replace(self._dictionary.settings, nan_is_missing=self.nan_is_missing)
        stored = replace(self._dictionary, settings=settings, atoms=atoms)
        save_dictionary(path, stored, overwrite=overwrite)

    @classmethod
    def load(cls, path: Any, storage_options: dict[str, Any] | None = None) -> Self:
        from rpdask.results.codes import load_dictionary

        dictionary = load_dictionary(Location.of(path, storage_options))
        settings = asdict(dictionary.settings)
        return cls(random_state=settings.pop("seed"), **settings)._hold(dictionary)

    def _hold(self, dictionary: Dictionary) -> Self:
        self._dictionary, self.n_iter_ = dictionary, len(dictionary.objectives)
        self.components_, self.objectives_ = dictionary.atoms, dictionary.objectives
        self._set_features(dictionary.atoms.shape[1], dictionary.columns)
        # Made here, since scikit-learn wants transform to add no attribute.
        self._kept: dict[bool, Any] = {}
        return self

    def _atoms(self) -> np.ndarray:
        check_is_fitted(self, "components_")
        return self.components_
