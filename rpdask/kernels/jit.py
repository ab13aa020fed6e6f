"""The one policy under which every kernel is compiled."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache

# These two flags let sums vectorise. The other fastmath flags would drop NaN checks.
_FASTMATH = {"reassoc", "contract"}


@cache
def _sources_digest(folder: Path) -> str:
    sources = b"".join(path.read_bytes() for path in sorted(folder.glob("*.py")))
    return hashlib.sha256(sources).hexdigest()


class _FolderCache(FunctionCache):
    """numba watches only a kernel's own file, but a kernel also inlines its neighbours."""

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        folder = Path(self._py_func.__code__.co_filename).parent
        return (*super()._index_key(signature, codegen), _sources_digest(folder))


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first call, free of the GIL, and cached on disk where a folder is writable."""
    compiled = numba.njit(nogil=True, fastmath=_FASTMATH, error_model="numpy")(function)
    with suppress(RuntimeError):
        compiled._cache = _FolderCache(function)
    return compiled


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call, without the wrappers that Python would need."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    return numba.njit(fastmath=_FASTMATH, error_model="numpy", **options)(function)


def frozen(array: np.ndarray) -> np.ndarray:
    """A read-only C-ordered view, so that users' writable and read-only arrays share one build."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
