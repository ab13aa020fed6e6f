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
# Whether such a register can multiply bytes, and whether one instruction also sums the products.
MULTIPLIES_BYTES = ("+avx512bw" if VECTOR == 16 else "+avx2") in _FEATURES
HAS_VNNI = ("+avx512vnni" if VECTOR == 16 else "+avxvnni") in _FEATURES
