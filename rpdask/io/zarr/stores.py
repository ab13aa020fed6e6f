"""Zarr v2 and v3: an array, or a group that holds one."""

import base64
import posixpath
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore, ZipStore

from rpdask.io.arrays.groups import needs_labels, read_group
from rpdask.io.arrays.missing import Decoder
from rpdask.io.dataset import Dataset, Grid
from rpdask.io.extras import require
from rpdask.io.location import Location, printable
from rpdask.io.options import ReadOptions
from rpdask.io.parts import Part, reading
from rpdask.io.zarr import bfloat16  # noqa: F401
from rpdask.io.zarr.arrays import zarr_part


def read(stores: list[Location], options: ReadOptions) -> list[Dataset]:
    return _read_nodes([(_open(store), store.name) for store in stores], options)


def _open(store: Location) -> zarr.Array | zarr.Group:
    zipped = store.local and store.suffix == ".zip"
    with reading(store.name):
        return zarr.open(ZipStore(store.path, mode="r") if zipped else store.store(), mode="r")


def from_node(node: Any, options: ReadOptions) -> Dataset:
    """A Zarr array or group that the caller has opened."""
    name = printable(node.store_path)
    local = isinstance(node.store, LocalStore)
    locations = (Location.of(node.store.root / node.path),) if local else ()
    return replace(_read_nodes([(node, name)], options)[0], name=name, locations=locations)


def _read_nodes(nodes: list[tuple[Any, str]], options: ReadOptions) -> list[Dataset]:
    first, name = nodes[0]
    with reading(name):
        is_plain = isinstance(first, zarr.Array) or not needs_labels(first, options, _is_labelled)
    if is_plain:
        datasets = [_read_plain(node, name, options) for node, name in nodes]
        is_whole = len(nodes) == 1 and options.array in (None, "rows")
        return [replace(datasets[0], grid=_kept_grid(first))] if is_whole else datasets
    selections = [_select(group, name, options) for group, name in nodes]
    from rpdask.io.arrays.labelled.variables import as_rows

    return [as_rows(selections, options)]


def _read_plain(node: Any, name: str, options: ReadOptions) -> Dataset:
    is_group = isinstance(node, zarr.Group)
    if not is_group and (isinstance(options.feature_dim, str) or options.array is not None):
        raise ValueError(f"{name} is one array: names of arrays and dimensions need a group")
    with reading(name):
        return read_group(node, name, partial(_part, node, name, options), options)


def _kept_grid(root: Any) -> Grid | None:
    """The grid of rows that `convert` has stored."""
    if not (facts := root.attrs.get("rpdask", {}).get("grid")):
        return None
    coords = None
    if facts["coords"]:
        coords = require("xarray").open_zarr(root.store, root.path, chunks=None).coords
    return Grid(tuple(facts["shape"]), tuple(facts["dimensions"]), coords, facts["attrs"])


def _select(root: Any, name: str, options: ReadOptions) -> Any:
    """xarray gives the names and coordinates. The values are read as from any other array."""
    xarray = require("xarray")
    from rpdask.io.arrays.labelled.groups import select_in_group

    def open_group(folder: str, **decoding: bool) -> Any:
        path = posixpath.join(root.path, folder).strip("/")
        consolidated = root.metadata.consolidated_metadata is not None
        return xarray.open_zarr(
            root.store, path, chunks=None, consolidated=consolidated, **decoding
        )

    with reading(name):
        return select_in_group(root, name, options, open_group, partial(_part, root, name, options))


def _part(
    root: Any, name: str, options: ReadOptions, path: str, feature_axis: int | None
) -> tuple[Part, Decoder]:
    array, name = (root[path], f"{name}/{path}") if path else (root, name)
    return zarr_part(array, name, feature_axis, options.fill_missing), _decoder(array)


def _has_dimension_names(array: zarr.Array) -> bool:
    names: Any = getattr(array.metadata, "dimension_names", None)
    return any(names or array.attrs.get("_ARRAY_DIMENSIONS", ()))  # type: ignore[arg-type]


def _is_labelled(array: zarr.Array) -> bool:
    return _has_dimension_names(array) and (array.ndim > 2 or _decoder(array).changes(array.dtype))


def _decoder(array: zarr.Array) -> Decoder:
    attrs: dict[str, Any] = dict(array.attrs)
    # xarray keeps its mark as the fill value in v2. In v3 it gives a float's bytes in Base64.
    if array.metadata.zarr_format == 2 and _has_dimension_names(array):
        attrs["_FillValue"] = [array.fill_value, attrs.get("_FillValue")]
    elif isinstance(mark := attrs.get("_FillValue"), str) and mark.endswith("="):
        attrs["_FillValue"] = np.frombuffer(base64.b64decode(mark), "<f8")
    return Decoder.of(attrs, array.dtype)
