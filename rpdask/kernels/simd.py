"""Facts about the processor that numba compiles for."""

from rpdask.kernels.jit import cpu_features

_FEATURES = cpu_features()

# float32 values in the widest vector register.
VECTOR = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4
# Whether such a register can multiply bytes, and whether one instruction also sums the products.
MULTIPLIES_BYTES = {16: "+avx512bw", 8: "+avx2"}.get(VECTOR) in _FEATURES
HAS_VNNI = {16: "+avx512vnni", 8: "+avxvnni"}.get(VECTOR) in _FEATURES
