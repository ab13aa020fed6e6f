"""What every estimator remembers of its columns."""

import numpy as np
from sklearn.base import BaseEstimator

from rpdask.io import Dataset


class FeatureAware(BaseEstimator):
    def _set_features(self, count: int, columns: list[str] | None) -> None:
        self.n_features_in_ = count
        self.__dict__.pop("feature_names_in_", None)
        if columns is not None:
            self.feature_names_in_ = np.array(columns, object)

    def _columns(self) -> list[str] | None:
        return list(getattr(self, "feature_names_in_", [])) or None

    def _require_features(self, dataset: Dataset, expected: int) -> None:
        if dataset.rows.shape[1] != expected:
            raise ValueError(
                f"{dataset.name} has {dataset.rows.shape[1]} features, but "
                f"{type(self).__name__} is expecting {expected} features as input"
            )
        if self._columns() and dataset.columns and dataset.columns != self._columns():
            raise ValueError(f"{dataset.name} has other columns than fit saw, or another order")
