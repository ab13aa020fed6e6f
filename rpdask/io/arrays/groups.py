"""Finding the rows in a Zarr or HDF5 hierarchy, AnnData's layout included."""

import posixpath
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from scipy.sparse import csr_array

from rpdask.io.arrays.dtypes import is_real
from rpdask.io.arrays.in_memory import held, with_gaps
from rpdask.io.arrays.missing import Decoder
from rpdask.io.arrays.names import choose, variable_names, with_columns
from rpdask.io.dataset import Dataset
from rpdask.io.options import ReadOptions
from rpdask.io.parts import Part, stack

# The array at a path in the hierarchy, given the axis of its features if it has one.
PartAt = Callable[[str, int | None], tuple[Part, Decoder]]


def feature_axis(options: ReadOptions) -> int:
    return options.feature_dim if isinstance(options.feature_dim, int) else -1


def read_group(root: Any, name: str, part_at: PartAt, options: ReadOptions) -> Dataset:
    """`root` may also be an array on its own."""
    options = _resolved(root, name, options)
    path, axis = str(options.array), feature_axis(options)
    node = root[path] if path else root
    if _is_sparse(node):
        rows = stack([_csr_part(node, f"{name}/{path}", path, part_at)])
    else:
        part, decoder = part_at(path, axis)
        rows = decoder.marking(options.nodata).apply(stack([part], feature_axis=axis))

    def vector(key: Any, is_number: bool) -> da.Array | None:
        """An array beside the rows, or one of AnnData's `obs` columns."""
        places = (key, f"obs/{key}") if isinstance(key, str) and hasattr(root, "keys") else ()
        for place in (place for place in places if place in root):
            is_text = _encoding(node := root[place]) == "nullable-string-array"
            if is_text and not node["mask"][...].any():  # Names are too large to hold at once.
                place = f"{place}/values"
            elif (column := _encoded_column(root, place, is_number)) is not None:
                return held(column, column.shape)
            if hasattr(root[place], "shape"):
                part, decoder = part_at(place, -1)
                return decoder.apply(stack([part])) if is_number else stack([part])
        return None

    id_column = options.id_column
    per_observation = path == "X" or path.startswith(("obsm/", "obsp/", "layers/", "raw/X"))
    if id_column is None and per_observation and "obs" in root and "_index" in root["obs"].attrs:
        id_column = f"obs/{root['obs'].attrs['_index']}"
    ids = vector(id_column, is_number=False)
    if options.id_column is not None and ids is None:
        raise ValueError(f"{name} has no array {options.id_column!r} to take ids from")
    columns = node.attrs.get("columns") if "rpdask" in root.attrs else None
    per_variable = path.partition("/")[0] in ("X", "layers")
    if per_variable and "var" in root and "_index" in root["var"].attrs:
        index = f"var/{root['var'].attrs['_index']}"
        names = _encoded_column(root, index, is_number=False)
        columns = variable_names(values_of(root[index]) if names is None else names)
    weights, shown = vector(options.weights, is_number=True), options.id_column or "obs_names"
    dataset = Dataset(rows, weights, ids, columns, id_column=shown if ids is not None else None)
    return with_columns(dataset, options.columns, name)


def read_members(
    name: str, members: dict[str, Any], options: ReadOptions, part_of: Callable[[Any], Part]
) -> Dataset:
    """As `read_group`, for arrays that have a name and a shape but no attributes."""
    tables = [key for key, member in members.items() if len(member.shape) > 1]
    rows = part_of(members[choose(name, tables, options.array)])
    weights, ids = (
        stack([part_of(members[key])]) if isinstance(key, str) and key in members else None
        for key in (options.weights, options.id_column)
    )
    return Dataset(stack([rows], feature_axis=feature_axis(options)), weights, ids)


def _encoded_column(root: Any, path: str, is_number: bool) -> np.ndarray | None:
    """A column that AnnData stores in two arrays. Their chunks of zeros may well be absent."""
    node, (folder, key) = root[path], posixpath.split(path)
    if str(_encoding(node)).startswith("nullable-"):
        return with_gaps(values_of(node["values"]), values_of(node["mask"]), is_number)
    if _encoding(node) == "categorical":
        codes, table = values_of(node["codes"]), f"{path}/categories"
    elif "categories" in node.attrs and f"{folder}/__categories" in root:  # Before anndata 0.8.
        codes, table = values_of(node), f"{folder}/__categories/{key}"
    else:
        return None
    categories = _encoded_column(root, table, is_number)
    categories = values_of(root[table]) if categories is None else categories
    return with_gaps(categories[codes] if len(categories) else codes, codes < 0, is_number)


def values_of(array: Any, where: Any = ...) -> np.ndarray:
    return (array.asstr() if array.dtype.kind in "OS" and hasattr(array, "asstr") else array)[where]


def needs_labels(root: Any, options: ReadOptions, is_labelled: Callable[[Any], bool]) -> bool:
    """Whether the names of dimensions or variables matter, so that xarray must read them."""
    if "rpdask" in root.attrs or _encoding(root) == "anndata":
        return isinstance(options.feature_dim, str)
    if isinstance(options.feature_dim, str) or options.columns:
        return True
    path = (options.array or "").strip("/")
    node = root[path] if path and path in root else root
    arrays = [node] if hasattr(node, "shape") else (node[key] for key in candidates(node))
    return any(hasattr(a, "shape") and is_labelled(a) for a in arrays)


def _resolved(root: Any, name: str, options: ReadOptions) -> ReadOptions:
    """The options, with `array` set to the path of a dense or sparse array."""
    if options.array is None:
        # A group that rpdask wrote says where its rows and ids are.
        defaults = root.attrs.get("rpdask", {}).get("read", {})
        unset = {key: value for key, value in defaults.items() if getattr(options, key) is None}
        options = replace(options, **unset)
    path = (options.array or "").strip("/")
    if path and path not in root:
        choose(name, list(candidates(root)), path)
    node = root[path] if path else root
    if _encoding(node) == "dataframe":
        raise ValueError(f"{name}/{path} is a data frame; read it with anndata, and pass that")
    if not hasattr(node, "shape") and not _is_sparse(node):
        path = choose(name, list(candidates(node, path and f"{path}/")), None)
    return replace(options, array=path)


def _encoding(node: Any) -> str | None:
    return node.attrs.get("encoding-type")


def _is_sparse(node: Any) -> bool:
    return _encoding(node) in ("csr_matrix", "csc_matrix")


def candidates(group: Any, prefix: str = "", above: tuple[Any, ...] = ()) -> Iterator[str]:
    """The paths of the arrays that could hold rows."""
    if hasattr(group, "file") and group in above:  # An HDF5 link has led back up.
        return
    # AnnData's other members describe variables or pairs, or are free-form.
    keys = ("X", "layers", "obsm") if _encoding(group) == "anndata" else group.keys()
    for key in keys:
        if (node := group.get(key)) is None:
            continue
        if _is_sparse(node):
            yield prefix + key
        elif hasattr(node, "keys"):
            yield from candidates(node, f"{prefix}{key}/", (*above, group))
        elif getattr(node, "ndim", 0) >= 2 and is_real(node.dtype):
            yield prefix + key


def _csr_part(group: Any, name: str, path: str, part_at: PartAt) -> Part:
    if _encoding(group) == "csc_matrix":
        raise ValueError(f"{name} is stored by columns (CSC); store it as CSR to read it by rows")
    shape = tuple(int(length) for length in group.attrs["shape"])
    paths = (posixpath.join(path, key) for key in ("data", "indices", "indptr"))
    data, indices, indptr = (part_at(each, -1)[0] for each in paths)
    if indptr.shape != (shape[0] + 1,):
        raise ValueError(f"{name} states {shape[0]} rows, but its indptr has shape {indptr.shape}")
    read = partial(_read_csr, data, indices, indptr, shape[1])
    return Part(name, shape, data.dtype, read, nonzeros=data.shape[0])


def _read_csr(data: Part, indices: Part, indptr: Part, width: int, rows: slice) -> Any:
    with data.holding():
        starts: np.ndarray = indptr.read(slice(rows.start, rows.stop + 1))
        span = slice(int(starts[0]), int(starts[-1]))
        arrays = data.read(span), indices.read(span), starts - starts[0]
    block = csr_array(arrays, (len(starts) - 1, width))
    # Kernels index by these without checking.
    block.check_format()
    block.sum_duplicates()
    return block
