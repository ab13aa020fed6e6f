import os
import platform
import subprocess
import sys

import numpy as np
import pytest

from rpdask.kernels.lattices import bucket_codes, decode


def codes_of(points, name):
    return bucket_codes(np.ascontiguousarray(points.T, np.float32), name)


def test_points_share_a_code_when_they_share_a_lattice_point(lattice):
    points = np.random.default_rng(0).normal(0, 0.27, (20_001, lattice.dimension))
    points = points.astype(np.float32)
    _, cells = np.unique(decode(points, lattice.name), axis=0, return_inverse=True)
    codes = codes_of(points, lattice.name)
    assert 100 < cells.max() < len(points) - 100
    assert len(set(zip(cells, codes, strict=True))) == len(set(codes)) == cells.max() + 1


def test_codes_are_well_mixed():
    """Neighbouring cells along a line fill the low and the high bits evenly."""
    points = np.zeros((2**16, 8))
    points[:, 7] = 2 * np.arange(len(points))
    for byte in codes_of(points, "e8").view(np.uint8).reshape(-1, 8).T:
        assert np.bincount(byte, minlength=256).std() == pytest.approx(16, rel=0.2)


def test_extreme_values_leave_other_points_alone(lattice):
    points = np.random.default_rng(0).normal(0, 1, (64, lattice.dimension))
    expected = codes_of(points, lattice.name)
    points[0:10:2] = np.array([[3e38], [-3e38], [np.inf], [np.nan], [1e-45]])
    np.testing.assert_array_equal(codes_of(points, lattice.name)[1::2], expected[1::2])


def test_refuses_points_laid_out_as_rows():
    with pytest.raises(ValueError, match=r"shape \(8, n\)"):
        bucket_codes(np.zeros((100, 8), np.float32), "e8")


ASSEMBLY = """
import numba, sys
from rpdask.kernels.lattices.batches import decoding_kernel
signature = "(f8[:, ::1], f8[:, ::1], f8[:, ::1])"
compiled = numba.njit(decoding_kernel("leech").py_func)
compiled.compile(signature)
print(compiled.inspect_asm(compiled.signatures[0]))
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86 assembly")
def test_uses_whole_avx512_registers_on_intel():
    """The kernel is compiled but not run, so this works on any x86 processor."""
    target = {"NUMBA_CPU_NAME": "skylake-avx512", "NUMBA_CPU_FEATURES": "+avx512f"}
    assembly = subprocess.check_output([sys.executable, "-c", ASSEMBLY], env=os.environ | target)
    minima = [line for line in assembly.decode().splitlines() if "\tvmin" in line]
    assert len(minima) > 100
    assert all("zmm" in line for line in minima)
