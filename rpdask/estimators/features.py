"""What every estimator shares: its columns, its seed, and how it is cloned and pickled."""

from numbers import Integral
from pathlib import PurePath
from typing import Any

import dask
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from rpdask.graphs.internals import is_client_busy_here
from rpdask.io import Dataset
from rpdask.io.location import Location, printable
from rpdask.operations.running import require_columns

# Parameters that take an array, a path, a lazy array or a fitted estimator.
_SOURCES = ("init", "dictionary")
_SEEDS = 2**31


def seed_of(random_state: Any) -> Any:
    """An integer as it is; else one drawn from None, a RandomState or a Generator."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(_SEEDS))
    is_seed = isinstance(random_state, Integral)
    return random_state if is_seed else check_random_state(random_state).randint(_SEEDS)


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

    def _sources(self) -> dict[str, Any]:
        """Those of the parameters that are more than plain values."""
        given = {name: getattr(self, name, None) for name in _SOURCES}
        return {k: v for k, v in given.items() if not isinstance(v, np.ndarray | list | None)}

    def __sklearn_clone__(self) -> Any:
        # The usual clone would unfit a model that serves as a source, and copy a lazy array's rows.
        sources, bare = self._sources(), object.__new__(type(self))
        bare.__dict__.update(vars(self), **dict.fromkeys(sources))
        twin = BaseEstimator.__sklearn_clone__(bare)
        vars(twin).update(sources)
        return twin

    def __getstate__(self) -> dict[str, Any]:
        """A lazy source gives way to its values, since it holds credentials or all of its rows."""
        state = dict(super().__getstate__())
        for name, source in self._sources().items():
            if _leads_to_more(source):
                from rpdask.operations.coding import atoms_of

                with dask.config.set({"scheduler": "sync"} if is_client_busy_here() else {}):
                    state[name] = atoms_of(source, name)
        return state


def _leads_to_more(source: Any) -> bool:
    if isinstance(source, str | PurePath):
        return printable(source) != str(source) or bool(getattr(source, "storage_options", None))
    return bool(getattr(source, "shape", ())) or isinstance(source, Dataset | Location)
