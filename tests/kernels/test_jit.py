import os
import subprocess
import sys

# Hashes on two threads once its input closes, and prints what it compiles.
WORKER = """
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numba.core.event import install_recorder

from rpdask.kernels.lattices import batches, bucket_codes

print("ready", flush=True)
sys.stdin.read()
with install_recorder("numba:compile") as record, ThreadPoolExecutor(2) as pool:
    list(pool.map(bucket_codes, np.ones((2, 8, 5), np.float32), ["e8", "e8"]))
assert batches.hashing_kernel.cache_info().currsize == 1
print(*(event.data["dispatcher"].__name__ for _, event in record.buffer if event.is_start))
"""


def test_cold_workers_compile_only_the_lattice_in_use_and_only_once(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    cold = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", WORKER]
    with (
        subprocess.Popen(command, env=cold, **pipes) as first,
        subprocess.Popen(command, env=cold, **pipes) as second,
    ):
        assert first.stdout.readline() == second.stdout.readline() == "ready\n"
        first.stdin.close(), second.stdin.close()
        compiled = first.stdout.read().split() + second.stdout.read().split()
    assert first.returncode == second.returncode == 0
    assert compiled.count("hash_columns") == 1
    assert len(list(tmp_path.rglob("*.nbc"))) == 1


def python(code, **environment):
    command, environment = [sys.executable, "-c", code], {**os.environ, **environment}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_no_instruction_is_used_that_numba_has_turned_off():
    code = "from rpdask.kernels.jit import *; print(VECTOR, MULTIPLIES_BYTES, HAS_VNNI)"
    assert python(code, NUMBA_ENABLE_AVX="0").stdout == "4 False False\n"


def test_a_renamed_internal_of_numba_fails_at_import():
    code = "from numba.core.caching import Cache; del Cache._index_key; import rpdask.kernels.jit"
    assert "AttributeError" in python(code).stderr
