"""How every kernel is compiled and for what processor, with all that uses numba's internals."""

import hashlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import locket
import numba
import numpy as np
from numba.core import cgutils as cgutils
from numba.core import codegen, config
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.cpython.unsafe.numbers import trailing_zeros as trailing_zeros

# These two flags let sums vectorise. The other fastmath flags would drop NaN checks.
_FASTMATH = {"reassoc", "contract"}

# What numba compiles for, which its settings or a virtual machine can make less than all.
_ASKED = config.CPU_FEATURES
_FEATURES = (codegen.get_host_cpu_features() if _ASKED is None else _ASKED).split(",")
# float32 values in the widest vector register.
VECTOR = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4
# Whether such a register can multiply bytes, and whether one instruction also sums the products.
MULTIPLIES_BYTES = {16: "+avx512bw", 8: "+avx2"}.get(VECTOR) in _FEATURES
HAS_VNNI = {16: "+avx512vnni", 8: "+avxvnni"}.get(VECTOR) in _FEATURES


@cache
def _sources_digest(folder: Path) -> str:
    """A kernel may use the helpers of its own folder, and those beside this file."""
    paths = sorted({*Path(__file__).parent.glob("*.py"), *folder.glob("*.py")})
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


class _KernelsCache(FunctionCache):
    """numba watches only a kernel's own file, but a kernel also inlines helpers from others."""

    # Looked up at import: were it renamed, numba would pass over ours and load stale kernels.
    _plain_key = FunctionCache._index_key

    def _index_key(self, *args: Any) -> tuple[Any, ...]:
        folder = Path(self._py_func.__code__.co_filename).parent
        return (*self._plain_key(*args), _sources_digest(folder))


def _compile_in_turn(compile: Callable[[Any], Any], lock: Path, signature: Any) -> Any:
    """One process compiles, and the others load its work.

    numba's cache has no lock, so two writers could also file one's code under the other's types.
    """
    with global_compiler_lock, ExitStack() as held:
        with suppress(OSError):  # Some network file systems have no locks.
            held.enter_context(locket.lock_file(lock))
        return compile(signature)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first call, free of the GIL, and cached on disk where a folder is writable."""
    compiled = numba.njit(nogil=True, fastmath=_FASTMATH, error_model="numpy")(function)
    if not hasattr(compiled, "_cache"):
        raise ImportError(f"numba {numba.__version__} has moved its cache; upgrade rpdask")
    with suppress(RuntimeError):  # No folder is writable.
        compiled._cache = _KernelsCache(function)
        lock = Path(compiled._cache.cache_path, f"{function.__module__}.{function.__name__}.lock")
        compiled.compile = partial(_compile_in_turn, compiled.compile, lock)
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
