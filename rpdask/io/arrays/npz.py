"""NumPy's .npz archives, and SciPy's sparse ones. A member is read whole."""

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile

from rpdask.io.arrays.groups import choose
from rpdask.io.arrays.in_memory import as_csr
from rpdask.io.arrays.npy import read_header
from rpdask.io.dataset import Dataset
from rpdask.io.location import Location
from rpdask.io.options import ReadOptions
from rpdask.io.parts import Part, lazy, reading


def read(files: list[Location], options: ReadOptions) -> list[Dataset]:
    return [_read_archive(file, options) for file in files]


def _read_archive(file: Location, options: ReadOptions) -> Dataset:
    with reading(file.name), file.open() as stream, NpzFile(stream) as archive:
        parts = {}
        for name in archive.files:
            shape, _, dtype = read_header(archive.zip.open(f"{name}.npy"))  # type: ignore[union-attr]
            whole = partial(_member, file, name)
            parts[name] = Part(file.name, shape, dtype, whole, shape[:1], shape)
        if {"format", "shape", "data"} <= parts.keys():
            shape, values = tuple(archive["shape"].tolist()), parts["data"]
            whole = partial(_sparse, file)
            sparse = Part(
                file.name, shape, values.dtype, whole, shape[:1], nonzeros=values.shape[0]
            )
            return Dataset(lazy([sparse]))
    name = choose(file.name, [key for key in parts if len(parts[key].shape) > 1], options.array)
    weights, ids = (
        lazy([parts[key]]) if isinstance(key, str) and key in parts else None
        for key in (options.weights, options.id_column)
    )
    return Dataset(lazy([parts[name]]), weights, ids)


def _member(file: Location, name: str, where: Any) -> np.ndarray:
    with file.open() as stream, NpzFile(stream) as archive:
        return archive[name][where]


def _sparse(file: Location, rows: slice) -> Any:
    from scipy.sparse import load_npz

    with file.open() as stream:
        matrix = as_csr(load_npz(stream))
    matrix.check_format()
    return matrix[rows]
