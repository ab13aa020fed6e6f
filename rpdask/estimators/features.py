"""What every estimator remembers of its columns."""

import numpy as np
from sklearn.base import BaseEstimator

from rpdask.io import Dataset
from rpdask.operations.running import require_columns


class FeatureAware(BaseEstimator):
    def _set_features(self, count: int, columns: list[str] | None) -> None:
        self.n_features_in_ = count
        self.__dict__.pop("feature_names_in_", None)
        if columns is not None:
            self.feature_names_in_ = np.array(columns, object)

    def _columns(self) -> list[str] | None:
        return list(getattr(self, "feature_names_in_", [])) or None

    def _require_features(self, dataset: Dataset, expected: int) -> None:
        require_columns(dataset, expected, self._columns(), type(self).__name__)
