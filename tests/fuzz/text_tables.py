"""Damage CSV and JSON Lines files at random: python -m tests.fuzz.text_tables SECONDS [SEED].

A file must be read whole, with ids and kept columns in step, or be refused in one line of ours.
"""

import random
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path

import dask
import numpy as np

from rpdask.io import open_dataset, text

SEEDS = {
    "t.csv": [
        "a,b,c\n1.5,-2,1234.5\n0.25,4,6\n7,8.5,9\n",
        "Report;;\n;;\nid;x;y\n007;1,5;1.234,5\n8;2;NA\n9;3;4\nTotal;6,5;1.238,5\n",
        'id,note,e\n1,"two\nlines","[1.5, 2]"\n2,"a ""b""","[3. 4.]"\n3,,"array([5, 6])"\n',
        ",,x,y\nu,0,1,\nu,1,2,\nv,0,3,4\n",
        "# x y\n 1e3   2\n 3  -inf\n 5  6\n",
        "name\tv\nk\t0.1,0.2,0.3\nl\t0.4,0.5,0.6\n",
        "x\n1\n2\n3\n",
    ],
    "t.jsonl": [
        '{"id": 1, "t": "x", "e": [1.5, 2]}\n{"id": 2, "e": [3, 4], "m": {"k": [1]}}\n' * 2,
        '{"a": 1, "b": null, "d": "2024-01-02"}\n{"a": 2.5, "b": true}\n{"b": 3, "a": 0}\n',
        "[1, 2]\n[3, 4]\n",
    ],
}
PIECES = [
    *'\n\n\r,,;\t| "".-#[](){}:e0\x00\x1aé٣\ufeff\u2028',
    *("\r\n", "NA", "null", "Total", "id", "1,234", "1e999", "9" * 25, "...", "true", "\n\n"),
]
OPTIONS = [{}] * 6 + [
    {"header": True}, {"header": False}, {"decimal": ","}, {"decimal": "."}, {"keep": "all"},
    {"keep": "all"}, {"id_column": "x"}, {"columns": ["x"], "keep": ["x"]}, {"weights": "a"},
]  # fmt: skip


def damaged(content, rng):
    for _ in range(rng.randint(1, 5)):
        start = rng.randrange(len(content) + 1)
        stop = start + rng.choice([0, 0, 1, 1, 3, 20])
        copy = content[(at := rng.randrange(len(content) + 1)) : at + rng.randrange(30)]
        content = content[:start] + rng.choice(["", copy, *rng.sample(PIECES, 3)]) + content[stop:]
    return content


def read(path, options):
    dataset = open_dataset(path, **options)
    rows, ids = dask.compute(dataset.rows, dataset.ids)
    assert rows.shape == dataset.rows.shape and rows.dtype == dataset.rows.dtype
    assert ids is None or ids.shape == rows.shape[:1]
    if dataset.extra is not None and dataset.extra.schema.names:
        assert len(dataset.extra.compute()) == len(rows)
    return rows


def is_our_refusal(error):
    """Readers put the file's name on any error, so look at the first."""
    if type(error) is not ValueError or "\n" in str(error):
        return False
    while error.__cause__ is not None:
        error = error.__cause__
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return type(error) is ValueError and "rpdask" in frame.filename and "raise" in frame.line


def main(seconds, seed=0):
    rng, outcomes, folder = random.Random(seed), Counter(), tempfile.TemporaryDirectory()
    warnings.simplefilter("error")
    dask.config.set(scheduler="synchronous")
    while time.process_time() < seconds:
        (name,) = rng.choices(list(SEEDS), [4, 1])
        content, options = damaged(rng.choice(SEEDS[name]), rng), rng.choice(OPTIONS)
        (path := Path(folder.name, name)).write_bytes(content.encode())
        try:
            text.PIECE_BYTES = 2**24
            rows = read(path, options)
            if name == "t.csv" and rng.random() < 0.1 and '"' not in content:
                text.PIECE_BYTES = len(content) - 9 if len(content) > 60 else 2**24
                np.testing.assert_array_equal(read(path, options), rows)
            outcomes["read"] += 1
        except Exception as error:
            kind = "refused" if is_our_refusal(error) else str(error)[-60:]
            if kind != "refused" and not outcomes[kind]:
                print(f"{content!r} {options}: {error!r}")
            outcomes[kind] += 1
    folder.cleanup()
    print(dict(outcomes))
    return set(outcomes) != {"read", "refused"}


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
