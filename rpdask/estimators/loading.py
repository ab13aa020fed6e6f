"""From a stored result back to the estimator that it came from."""

from typing import Any

from rpdask.io.location import Location
from rpdask.results.marks import kind_of


def load(path: Any, storage_options: dict[str, Any] | None = None) -> Any:
    """The fitted RPHash or DictionaryLearning stored at `path`."""
    if kind_of(Location.of(path, storage_options)) == "dictionary":
        from rpdask.estimators.dictionary_learning import DictionaryLearning

        return DictionaryLearning.load(path, storage_options)
    from rpdask.estimators.rphash import RPHash

    return RPHash.load(path, storage_options)
