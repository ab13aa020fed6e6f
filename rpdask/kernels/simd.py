"""Facts about the processor that numba compiles for."""

from llvmlite import binding
from numba.core import config


def _features() -> str:
    if config.CPU_FEATURES is not None:
        return config.CPU_FEATURES
    return binding.get_host_cpu_features().flatten()


_FEATURES = _features().split(",")

# float32 values in the widest vector register.
VECTOR = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4
REGISTERS = 32 if "+avx512f" in _FEATURES or "+neon" in _FEATURES else 16
