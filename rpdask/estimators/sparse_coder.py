"""Sparse codes against a given dictionary, as a scikit-learn transformer."""

from itertools import chain
from typing import Any, Self

import numpy as np

from rpdask.coding.encoding import held_blocks
from rpdask.coding.settings import CodingSettings
from rpdask.coding.signals import invalid_rows
from rpdask.estimators.coder import Coder, unwrapped
from rpdask.io import Dataset
from rpdask.operations.coding import named_atoms, require_order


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
    sum_to_one : bool
        With `positive`, make each code sum to 1. `alpha` then has no effect.
    algorithm : "lasso" or "omp"
        Orthogonal matching pursuit takes the next two limits in place of the penalties.
    n_nonzero : int
        The most atoms in a code. With neither limit, a tenth of the features.
    max_error : float
        Stop when the squared length of the residual is at most this.
    on_invalid : "raise" or "skip"
        For rows with NaN or inf. A skipped row's code is empty, or NaN if dense.
    nan_is_missing : bool
        Code each row by its values that are not NaN.
    dense : bool
        Give dense codes, in the shape and with the coordinates of the input.
    """

    def __init__(
        self,
        dictionary: Any,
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
    ) -> None:
        self.dictionary = dictionary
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

    def fit(self, X: Any = None, y: Any = None, mask: Any = None) -> Self:
        """Read the dictionary and check the arguments. Nothing is learnt, so this is optional."""
        if not isinstance(self.dictionary, np.ndarray):
            self._read: tuple[Any, np.ndarray, Any] | None = None
        self._set_features(self._solver().n_features, None)
        if X is not None:
            data = self._open(X, mask, self.n_features_in_)
            settings = self._settings(mask is not None)
            self._set_features(self.n_features_in_, data.columns)
            for block in chain.from_iterable(held_blocks(data.rows)) if data.in_memory else ():
                invalid_rows(*block, settings)
        return self

    @property
    def components_(self) -> np.ndarray:
        return self._solver().atoms

    def _atoms(self) -> Any:
        source = unwrapped(self.dictionary, "dictionary")
        if isinstance(source, np.ndarray | list):
            return source
        # Anything else is costly to read, so only fit reads it again.
        read = getattr(self, "_read", None)
        if read is None or read[0] is not source:
            read = self._read = source, *named_atoms(source, "dictionary")
        return read[1]

    def _open(self, X: Any, mask: Any, n_features: int) -> Dataset:
        data = super()._open(X, mask, n_features)
        require_order(data, self._names(), "the dictionary")
        return data

    def _names(self) -> Any:
        read = getattr(self, "_read", None)
        names = read[2] if read and read[0] is self.dictionary else None
        return getattr(self.dictionary, "feature_names_in_", names)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        # The columns' names stay, but not a source that the pickle must leave out.
        if (atoms := state["dictionary"]) is not self.dictionary:
            if hasattr(self.dictionary, "columns"):
                self._atoms()
            state["_read"] = atoms, atoms, self._names()
        elif (read := state.get("_read")) and read[0] is not atoms:
            state["_read"] = None
        return state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags
