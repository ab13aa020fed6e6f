"""Damage array files at random: python -m tests.fuzz.array_files SECONDS [SEED].

A file must be read in the shape that was promised, or be refused in one line that names it. Where
the format's own library reads the damaged file too, both must give the same values.
"""

import random
import sys
import tempfile
import time
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path

import dask
import numpy as np
import safetensors.numpy
import zarr

from rpdask.io import open_array

ROWS = np.random.default_rng(0).integers(1, 256, (12, 3)).astype(np.float32)
SLOW_SECONDS = 2
PIECES = [
    *(bytes([byte]) for byte in b"\0\1\x7f\x80\xff \n\r\t,.-+_e09()[]{}'\":#"),
    b"\xff\xff\xff\xff", b"\0\0\0\0", b"\xff\xff\xff\x7f", b"9" * 25, b"-1", b"1e999", b"nan",
    b"True", b"null", b"1.5", b"<U2", b"|O", b"(2,)f4", b"\xef\xbb\xbf", "٣".encode(),
]  # fmt: skip


def chunked(**layout):
    return lambda path, rows: zarr.create_array(path, data=rows, chunks=(5, 3), **layout)


def read_text(path):
    count, width, *values = path.read_text("utf-8-sig").split()
    return np.array(values, float).reshape(int(float(count)), int(float(width)))


def read_zarr(path):
    return zarr.open_array(path, mode="r")[...]


def with_lengths(rows, dtype):
    return b"".join(np.int32(len(row)).tobytes() + row.astype(dtype).tobytes() for row in rows)


def raw(content):
    return lambda path, rows: path.write_bytes(content(rows))


# A file's name, what writes it, and its library's way to read it.
FILES = {
    "x.mat": (raw(lambda rows: b"%d\n" * (2 + rows.size) % (*rows.shape, *rows.flat)), read_text),
    "x.fvecs": (raw(lambda rows: with_lengths(rows, "<f4")), None),
    "x.bvecs": (raw(lambda rows: with_lengths(rows, "u1")), None),
    "x.fbin": (raw(lambda rows: np.uint32(rows.shape).tobytes() + rows.tobytes()), None),
    "x.npy": (np.save, np.load),
    "fortran.npy": (lambda path, rows: np.save(path, np.asfortranarray(rows, ">f8")), np.load),
    "x.safetensors": (
        lambda path, rows: safetensors.numpy.save_file({"b": rows[0], "rows": rows}, path),
        lambda path: next(a for a in safetensors.numpy.load_file(path).values() if a.ndim == 2),
    ),
    "zstd.zarr": (chunked(), read_zarr),
    "plain.zarr": (chunked(compressors=None), read_zarr),
    "blosc.zarr": (chunked(compressors=zarr.codecs.BloscCodec()), read_zarr),
    "v2.zarr": (chunked(zarr_format=2), read_zarr),
}


def damaged(content, rng):
    for _ in range(rng.choice([1, 1, 2, 4])):
        # Headers are short, and hold most of what can go wrong.
        start = rng.randrange(min(len(content), rng.choice([16, 128, 10**6])) + 1)
        piece = rng.choice([b"", rng.randbytes(1), *rng.sample(PIECES, 4)])
        stop = start + rng.choice([len(piece)] * 6 + [0, 1, 4, len(content)])
        content = content[:start] + piece + content[stop:]
    return content


def attempt(path, library):
    """What became of the file. A fault raises."""
    try:
        lazy = open_array(path)
        rows = lazy.compute()
    except (ValueError, OSError) as error:
        assert "\n" not in str(error) and path.name in str(error)
        # Readers put the file's name on any error, so look at the first.
        first = error
        while first.__cause__ is not None:
            first = first.__cause__
        assert isinstance(first, ValueError | OSError | RuntimeError)
        return "refused"
    assert (rows.shape, rows.dtype) == (lazy.shape, lazy.dtype)
    if library:
        np.testing.assert_array_equal(rows, library(path))
    return "read"


def trial(path, rng, counts):
    file = rng.choice(sorted(filter(Path.is_file, [path, *path.rglob("[0-9]*")])))
    clean, start = file.read_bytes(), time.process_time()
    file.write_bytes(content := damaged(clean, rng))
    try:
        outcome = attempt(path, FILES[path.name][1])
        assert time.process_time() - start < SLOW_SECONDS
    except Exception as error:
        first = error.__context__ or error
        outcome = f"fault: {type(first).__name__} {type(first.__cause__).__name__}"
        if not counts[path.name, outcome]:
            print(path.name, content[:200], repr(error)[:300], repr(first)[:300], flush=True)
    counts[path.name, outcome] += 1
    file.write_bytes(clean)


def main(seconds, seed=0):
    rng, counts, end = random.Random(seed), Counter(), time.process_time() + seconds
    with tempfile.TemporaryDirectory() as folder, suppress(KeyboardInterrupt):
        for name, (write, library) in FILES.items():
            write(path := Path(folder, name), ROWS)
            assert attempt(path, library) == "read"
        while time.process_time() < end:
            trial(Path(folder, rng.choice(list(FILES))), rng, counts)
    print(f"{time.process_time() - end + seconds:.0f} s", *sorted(counts.items()), sep="\n")
    return any(outcome.startswith("fault") for _, outcome in counts)


if __name__ == "__main__":
    with dask.config.set(scheduler="synchronous"), warnings.catch_warnings(action="ignore"):
        sys.exit(main(*map(int, sys.argv[1:])))
