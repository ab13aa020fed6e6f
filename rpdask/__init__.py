"""Clustering and sparse coding for arrays of any size, on Dask."""

from importlib import import_module

__version__ = "0.3.0"

# Names load on first use, so that the command line starts without Dask, numba or scikit-learn.
_HOMES = {
    "DictionaryLearning": "estimators.dictionary_learning",
    "RPHash": "estimators.rphash",
    "SparseCoder": "estimators.sparse_coder",
    "decode": "kernels.lattices",
    "find_duplicates": "estimators.curation",
    "load": "estimators.loading",
    "open_array": "io",
    "open_dataset": "io",
    "progress": "monitor.watch",
    "select": "estimators.curation",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'rpdask' has no attribute {name!r}")
    return getattr(import_module(f"rpdask.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
