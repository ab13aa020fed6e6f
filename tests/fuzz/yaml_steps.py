"""Fuzz YAML files of steps: python tests/fuzz/yaml_steps.py [SECONDS] [SEED]

Each file goes through a dry run. It may pass, or be refused in one line of our own, quickly.
"""

import io
import os
import random
import sys
import tempfile
import time
from contextlib import redirect_stderr
from dataclasses import fields
from pathlib import Path

import numpy as np

from rpdask import cli
from rpdask.jobs.placement import Placement
from rpdask.jobs.steps import STEPS

SLOW_SECONDS = 5
VALID = {
    "input": "x.npy", "k": "3", "output": "o.zarr", "model": "x.npy", "summaries": "[x.npy]",
    "result": "x.npy", "alpha": "0.1", "atoms": "2", "dictionary": "x.npy",
}  # fmt: skip
# No URL and no path outside the folder, so that nothing else is ever reached.
VALUES = [
    "0", "-1", "1", "2", "1e3", "1e400", ".nan", "-.inf", "0x10", "1:30", "10000000000", "9" * 30,
    "9" * 400, "yes", "null", "~", "''", "auto", "log", "[]", "{}", "[1, 2]", "[[1]]", "[a, a]",
    "[null]", "[yes, 2]", "{a: {b: 1}}", "{1: 2}", "{[a]: 1}", "2020-01-01", "2020-13-45", "x.npy",
    "t.csv", "o.zarr", "o.csv", "o.html", "'k{k}.zarr'", "'*'", "'['", ".", '"\\0"', '"\\ud800"',
    '"\\e[31m"', '"\\UFFFFFFFF"', "é", "a" * 300, "!!binary eA==", "!!set {a}", "!!omap [a: 1]",
    "!!int ''", "!!bool x", "!!float x", "!!timestamp x", "&a [*a]", "&b 1", "*b", "<<", "=",
    "{<<: 1}", "{<<: {a: 1}}", "cosine", "leech", "csv", "zarr", "x.npy/o.zarr", "2GB", "robust",
    "[o.zarr, o.csv]", "[o.zarr, o.zarr]", "${N}", "${UNSET}", "$${N}", "${", "a${N}.zarr", "${}",
]  # fmt: skip
PIECES = [*"[]{}:,&*!|>'\"#?-%@ \t\n\r\0\xff", "<<: ", "---\n", "\n  ", "- "]
CONFIGS = [path.read_text() for path in (Path(__file__).parents[2] / "configs").glob("*.yaml")]


def section(definition, rng):
    names = [field.name for field in fields(definition)]
    keys = {name: VALID[name] for name in names if name in VALID and rng.random() < 0.97}
    keys |= {rng.choice(names): rng.choice(VALUES) for _ in range(rng.choice([0, 1, 1, 1, 2, 3]))}
    return "{" + ", ".join(f"{name}: {value}" for name, value in keys.items()) + "}"


def document(rng):
    names = rng.choices(list(STEPS), k=rng.choice([1, 1, 2]))
    text = "steps:\n" + "".join(f"- {name}: {section(STEPS[name], rng)}\n" for name in names)
    text += f"dask: {section(Placement, rng)}\n" * (rng.random() < 0.2)
    text = rng.choice(CONFIGS) if rng.random() < 0.1 else text
    for _ in range(rng.choice([0, 0, 0, 1, 4])):
        at = rng.randrange(len(text))
        text = text[:at] + rng.choice(PIECES) + text[at + rng.randrange(3) :]
    return text.encode(rng.choice(["utf-8"] * 9 + ["utf-16", "latin-1"]), "replace")


def main(seconds=60, seed=0):
    rng, faults, count, passed = random.Random(seed), {}, 0, 0
    os.environ |= {"N": "2", "DAY": "monday"}
    np.save("x.npy", np.arange(600.0).reshape(200, 3))
    Path("t.csv").write_text("id,a,b\nx,1,2\ny,3,4\n")
    parser = cli.make_parser()
    cli.make_parser = lambda: parser
    while time.process_time() < seconds:
        Path("job.yaml").write_bytes(text := document(rng))
        override = ["--set", f"steps.1.k={rng.choice(VALUES)}"] * (rng.random() < 0.05)
        start = time.process_time()
        with redirect_stderr(io.StringIO()) as said:
            status = cli.run(["run", "job.yaml", "--dry-run", "--quiet", *override])
        count, passed, line = count + 1, passed + (status == 0), said.getvalue()
        is_slow = time.process_time() - start > SLOW_SECONDS
        if is_slow or "--debug" in line or "Error" in line or (status and line.count("\n") != 1):
            faults.setdefault(line[:100], text)
    for line, text in faults.items():
        print(line.strip(), text, sep="\n    ")
    print(f"{count} files, {passed} accepted, {len(faults)} faults")
    return bool(faults)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        failed = main(*map(int, sys.argv[1:]))
        os.chdir(Path(__file__).parent)
    sys.exit(failed)
