"""Finding the rows in a Zarr or HDF5 hierarchy, AnnData's layout included."""

import posixpath
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from rpdask.io.dataset import Dataset
from rpdask.io.options import ReadOptions
from rpdask.io.parts import Part, stack

# The array at a path in the hierarchy.
PartAt = Callable[[str], Part]


def read_group(root: Any, name: str, part_at: PartAt, options: ReadOptions) -> Dataset:
    options = resolved(root, name, options)
    path = str(options.array)
    node = root[path] if path else root
    part = _csr_part(node, f"{name}/{path}", path, part_at) if _is_sparse(node) else part_at(path)

    def vector(key: Any) -> da.Array | None:
        """An array beside the rows, or one of AnnData's `obs` columns."""
        for place in (key, f"obs/{key}") if isinstance(key, str) else ():
            if place in root and _encoding(root[place]) == "nullable-string-array":
                place += "/values"
            if place in root and hasattr(root[place], "shape"):
                return stack([part_at(place)])
        return None

    id_column = options.id_column
    per_observation = path == "X" or path.startswith(("obsm/", "layers/", "raw/X"))
    if id_column is None and _encoding(root) == "anndata" and per_observation:
        id_column = root["obs"].attrs["_index"]
    ids = vector(id_column)
    if options.id_column is not None and ids is None:
        raise ValueError(f"{name} has no array {options.id_column!r} to take ids from")
    columns = node.attrs.get("columns") if "rpdask" in root.attrs else None
    return Dataset(stack([part]), vector(options.weights), ids, columns)


def resolved(root: Any, name: str, options: ReadOptions) -> ReadOptions:
    """The options, with `array` set to the path of a dense or sparse array."""
    if options.array is None:
        # A group that rpdask wrote says where its rows and ids are.
        defaults = root.attrs.get("rpdask", {}).get("read", {})
        unset = {key: value for key, value in defaults.items() if getattr(options, key) is None}
        options = replace(options, **unset)
    path = (options.array or "").strip("/")
    if path and path not in root:
        choose(name, list(_candidates(root)), path)
    node = root[path] if path else root
    if not hasattr(node, "shape") and not _is_sparse(node):
        path = choose(name, list(_candidates(node, path and f"{path}/")), None)
    return replace(options, array=path)


def choose(name: str, candidates: list[str], wanted: str | None) -> str:
    """The array that was asked for, or the only one there is."""
    if wanted in candidates or (wanted is None and len(candidates) == 1):
        return wanted or candidates[0]
    listing = ", ".join(sorted(candidates)[:20]) + (", ..." if len(candidates) > 20 else "")
    if wanted is not None:
        raise ValueError(f"{name} has no array {wanted!r}; it holds: {listing or 'none'}")
    if not candidates:
        raise ValueError(f"{name} holds no numeric array with rows and columns")
    raise ValueError(f"{name} holds several arrays; set array to one of: {listing}")


def _encoding(node: Any) -> str | None:
    return node.attrs.get("encoding-type")


def _is_sparse(node: Any) -> bool:
    return _encoding(node) in ("csr_matrix", "csc_matrix")


def _candidates(group: Any, prefix: str = "") -> Iterator[str]:
    # AnnData's other members describe variables or pairs, or are free-form.
    keys = ("X", "layers", "obsm") if _encoding(group) == "anndata" else group.keys()
    for key in filter(group.__contains__, keys):
        node = group[key]
        if _is_sparse(node):
            yield prefix + key
        elif not hasattr(node, "shape"):
            yield from _candidates(node, f"{prefix}{key}/")
        elif node.ndim >= 2 and node.dtype.kind in "biuf":
            yield prefix + key


def _csr_part(group: Any, name: str, path: str, part_at: PartAt) -> Part:
    if _encoding(group) == "csc_matrix":
        raise ValueError(f"{name} is stored by columns (CSC); store it as CSR to read it by rows")
    shape = tuple(int(length) for length in group.attrs["shape"])
    data, indices, indptr = (
        part_at(posixpath.join(path, key)) for key in ("data", "indices", "indptr")
    )
    read = partial(_read_csr, data.read, indices.read, indptr.read, shape[1])
    return Part(name, shape, data.dtype, read, nonzeros=data.shape[0])


def _read_csr(data: Any, indices: Any, indptr: Any, width: int, rows: slice) -> Any:
    from scipy.sparse import csr_array

    starts: np.ndarray = indptr(slice(rows.start, rows.stop + 1))
    span = slice(int(starts[0]), int(starts[-1]))
    block = csr_array((data(span), indices(span), starts - starts[0]), (len(starts) - 1, width))
    # Kernels index by these without checking.
    block.check_format()
    block.sum_duplicates()
    return block
