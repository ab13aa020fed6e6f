"""Speed and accuracy of the lattice decoders, on one thread.

Speed is the time for a point as a share of the time that SGEMM takes to project one row of 768
columns to 128. G is the mean squared error of a coordinate.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.harness import arguments, best_time, hardware, print_table
from rpdask.graphs.blas import one_blas_thread
from rpdask.kernels.lattices import DIMENSIONS, bucket_codes, decode

TARGETS = {"e8": 0.02, "bw16": 0.08, "leech": 0.35, "bw32": 0.7}


def projection_seconds(rng: np.random.Generator) -> float:
    rows, directions = rng.random((2048, 768), np.float32), rng.random((768, 128), np.float32)
    out = np.empty((len(rows), 128), np.float32)
    with one_blas_thread:
        return best_time(lambda: np.matmul(rows, directions, out=out), 20) / len(rows)


def measure(n: int, projection: float, rng: np.random.Generator) -> Iterator[list]:
    for lattice, dimension in DIMENSIONS.items():
        points = rng.uniform(-100, 100, (n, dimension))
        columns = np.ascontiguousarray(points.T, np.float32)
        decoding = best_time(partial(decode, points, lattice)) / n
        hashing = best_time(partial(bucket_codes, columns, lattice)) / n
        error = np.mean(np.square(points - decode(points, lattice)))
        shares = decoding / projection, hashing / projection, TARGETS[lattice]
        yield [f"`{lattice}`", decoding * 1e9, *shares, f"{error:.5f}"]


if __name__ == "__main__":
    n = 1000 if arguments(__doc__).parse_args().quick else 200_000
    rng = np.random.default_rng(0)
    projection = projection_seconds(rng)
    print(f"{hardware()}. SGEMM takes {projection * 1e6:.2f} us a row.\n")
    header = ["Lattice", "`decode`, ns a point", "`decode`, share", "Hashing, share", "Target", "G"]
    print_table(header, measure(n, projection, rng))
