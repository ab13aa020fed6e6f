"""Columns of Python objects as Arrow arrays, also where Arrow finds no one type for them."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from rpdask.io.options import ReadOptions
from rpdask.io.tables.columns import listed
from rpdask.io.tables.ids import is_id

_NO_TYPE = (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError)


def to_arrow(name: str, cells: Any, options: ReadOptions, is_index: bool = False) -> pa.Array:
    """What is neither numbers nor vectors becomes text, unless a feature would be lost by that."""
    for kind in (None, pa.uint64()):
        with suppress(*_NO_TYPE):
            return pa.array(cells, kind, from_pandas=True)
        if not all(type(cell) is int or cell is None for cell in cells):
            break
    cells = [None if _is_missing(cell) else cell for cell in cells]
    present = [cell for cell in cells if cell is not None]
    is_key = is_index or is_id(name) or name == options.id_column
    if name in listed(options.columns) or (options.columns is None and not is_key):
        if 2 * sum(map(_is_array, present)) >= len(present):
            with suppress(*_NO_TYPE, TypeError, ValueError, RuntimeError):
                return _vectors(cells)
            if any(_holds_numbers(cell) for cell in present):
                raise ValueError(f"column {name!r} mixes vectors and other values")
        elif 2 * sum(map(_is_number, present)) >= len(present):
            with suppress(*_NO_TYPE, TypeError, ValueError):
                if not any(isinstance(cell, str) for cell in present):
                    return pa.array([None if cell is None else float(cell) for cell in cells])
            raise ValueError(f"column {name!r} mixes numbers and text")
    return pa.array([None if cell is None else str(cell) for cell in cells], pa.large_string())


def _is_missing(cell: Any) -> bool:
    is_nan = isinstance(cell, float) and cell != cell
    return is_nan or type(cell).__name__ in ("NAType", "NaTType")


def _is_number(cell: Any) -> bool:
    try:
        float(cell)
    except TypeError, ValueError:
        return False
    return True


def _is_array(cell: Any) -> bool:
    is_vector = isinstance(cell, list | tuple) or hasattr(cell, "toArray")
    return is_vector or bool(getattr(cell, "shape", ()))


def _holds_numbers(cell: Any) -> bool:
    return _is_array(cell) and (not isinstance(cell, list | tuple) or any(map(_is_number, cell)))


def _vectors(cells: list[Any]) -> pa.Array:
    """Arrays of any library and dimension, flattened."""
    rows = [np.empty(0, np.float16) if cell is None else _flat(cell) for cell in cells]
    offsets = np.cumsum([0, *map(len, rows)])
    return pa.LargeListArray.from_arrays(offsets, np.concatenate(rows))


def _flat(cell: Any) -> np.ndarray:
    # SciPy's sparse rows, Spark's vectors, and tensors that record gradients.
    for method in ("toarray", "toArray", "detach"):
        cell = getattr(cell, method)() if hasattr(cell, method) else cell
    array = np.asarray(cell)
    if not array.ndim or array.dtype.kind in "SUc":
        raise ValueError("not a vector of real numbers")
    return (array if array.dtype.kind in "biuf" else array.astype(np.float64)).ravel()
