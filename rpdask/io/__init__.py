"""One reader a format, each giving a Dask array of whole rows."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rpdask.io.options import ReadOptions

if TYPE_CHECKING:
    from rpdask.io.dataset import Dataset
    from rpdask.io.opening import open_array, open_dataset

__all__ = ["Dataset", "ReadOptions", "open_array", "open_dataset"]


# Loaded on first use, so that the command line can list ReadOptions without importing Dask.
def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'rpdask.io' has no attribute {name!r}")
    return getattr(import_module("rpdask.io.opening"), name)
