"""What a column of text adds to a run, and what the report of many clusters takes.

A run goes from a Parquet file of vectors and texts to a Zarr result: in this process, with its
imports done, and as a whole command. Its words follow Zipf's law.
The reports are of uniform random centres, whose neighbours are hardest to find.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.harness import arguments, hardware, print_table
from benchmarks.workloads import blobs
from rpdask.cli import run
from rpdask.clustering.model import Model
from rpdask.clustering.settings import Settings
from rpdask.jobs.mixture import Mixture
from rpdask.monitor.report import write_report
from rpdask.results.clusters import save_model
from rpdask.results.staging import claim

WIDTH, VOCABULARY, REPEATS = 384, 50_000, 4
# Rows, words a text, and k.
RUNS = ((30_000, 8, 200), (200_000, 8, 1000), (100_000, 300, 100))


def write_input(rows: int, words: int, k: int) -> None:
    random = np.random.default_rng(0)
    vectors = random.permutation(blobs(Mixture(rows, WIDTH, k, sd=1.0, seed=0)))
    vocabulary = pa.array([f"w{number:x}" for number in range(VOCABULARY)])
    drawn = vocabulary.take(random.zipf(1.2, rows * words) % VOCABULARY)
    texts = pc.binary_join(pa.ListArray.from_arrays(np.arange(rows + 1) * words, drawn), " ")
    table = pa.table(
        {"e": pa.FixedSizeListArray.from_arrays(vectors.ravel(), WIDTH), "text": texts}
    )
    pq.write_table(table, "in.parquet", row_group_size=10_000, use_dictionary=False)


def with_text(shrink: int, clock: Callable[[], float]) -> Iterator[list[Any]]:
    for rows, words, k in RUNS:
        write_input(rows // shrink, words, k)
        command = f"cluster in.parquet --columns e -k {k} -o out.zarr --overwrite --quiet".split()
        whole = seconds_of(command, as_command, time.perf_counter)
        yield [rows // shrink, words, k, *seconds_of(command, run, clock), *whole]


def as_command(arguments: list[str]) -> int:
    return subprocess.call([sys.executable, "-m", "rpdask", *arguments])


def seconds_of(command: list[str], runner: Callable, clock: Callable[[], float]) -> list[float]:
    """Without the text and with it, in turns; and their ratio."""
    seconds = np.empty((1 + REPEATS, 2))
    for repeat, has_text in np.ndindex(seconds.shape):
        start = clock()
        assert runner(command + ["--text-column", "text"] * has_text) == 0
        seconds[repeat, has_text] = clock() - start
    plain, described = seconds[1:].min(axis=0)
    return [plain, described, described / plain]


def reports(ks: list[int], clock: Callable[[], float]) -> Iterator[list[Any]]:
    for number, k in enumerate([ks[0], *ks]):
        random = np.random.default_rng(0)
        centres = random.uniform(-1, 1, (k, 64)).astype(np.float32)
        masses, radii = random.integers(5, 40, k).astype(float), random.uniform(1, 2, k)
        save_model("model.zarr", Model(Settings(k), centres, masses, radii), overwrite=True)
        start = clock()
        with claim("model.html", overwrite=True) as output:
            write_report("model.zarr", output)
        if number:  # The first compiles.
            yield [k, clock() - start, os.path.getsize("model.html") / 1e6]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--k", nargs="*", type=int, default=[10**4, 10**5, 10**6])
    parser.add_argument("--cpu", action="store_true", help="CPU time in place of wall time")
    options = parser.parse_args()
    clock = time.process_time if options.cpu else time.perf_counter
    print(hardware(), end="\n\n")
    with TemporaryDirectory() as folder, chdir(folder):
        header = ["rows", "words a text", "k", "without text, s", "with, s", "ratio"]
        header += ["as a command, s", "with, s", "ratio"]
        print_table(header, with_text(50 if options.quick else 1, clock))
        if ks := [100] if options.quick else options.k:
            print_table(["k", "report, s", "MB"], reports(ks, clock))


if __name__ == "__main__":
    main()
