"""Whole-process times of the command line, beside Python scripts that do the same.

Takes about a minute and a half. The first run compiles into an empty cache.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import arguments, hardware, print_table, timed

SCRIPT = """
import numpy, sklearn.cluster
model = sklearn.cluster.KMeans(8, random_state=0).fit(numpy.load("small.npy"))
numpy.save("labels.npy", model.labels_)
"""
RPDASK = str(Path(sys.executable).with_name("rpdask"))
CLUSTER = [RPDASK, "cluster", "small.npy", "-k", "8", "-o", "out.zarr", "--overwrite"]


def main() -> None:
    repeats = 1 if arguments(__doc__).parse_args().quick else 5
    with tempfile.TemporaryDirectory() as folder:
        random = np.random.default_rng(0)
        rows = random.normal(size=(1000, 16)) + np.repeat(random.normal(0, 4, (8, 16)), 125, 0)
        np.save(Path(folder, "small.npy"), rows.astype(np.float32))
        environment = os.environ | {"NUMBA_CACHE_DIR": str(Path(folder, "cache"))}

        def run(command: list[str]) -> str:
            where = {"cwd": folder, "env": environment, "stderr": subprocess.STDOUT}
            return subprocess.check_output(command, text=True, **where)

        def best(command: list[str]) -> float:
            return min(timed(lambda: run(command))[0] for _ in range(repeats))

        numpy_import = best([sys.executable, "-c", "import numpy"]), "`import numpy`"
        script = best([sys.executable, "-c", SCRIPT]), "scikit-learn script"
        first, said = timed(lambda: run(CLUSTER))
        cases = [
            ("`rpdask --help`", best([RPDASK, "--help"]), *numpy_import, 2),
            ("`rpdask cluster`, first run", first, *script, 10),
            ("`rpdask cluster`", best(CLUSTER), *script, 2),
            ("`rpdask cluster --workers 2`", best([*CLUSTER, "--workers", "2"]), *script, None),
        ]
        later = run(CLUSTER)
    print(f"1,000 x 16 rows, k = 8; best of {repeats}; {hardware()}\n")
    print_table(
        ["Command", "Seconds", "Beside", "Its seconds", "Ratio", "Target"],
        ([name, ours, peer, its, ours / its, target] for name, ours, its, peer, target in cases),
    )
    print(f"Says that it compiles: first run {'compiling' in said}, later {'compiling' in later}")


if __name__ == "__main__":
    main()
