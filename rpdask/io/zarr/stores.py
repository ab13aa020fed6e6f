"""Zarr v2 and v3: an array, or a group that holds one."""

from dataclasses import replace
from typing import Any

import zarr
from zarr.storage import LocalStore, ZipStore

from rpdask.io.arrays.groups import read_group, resolved
from rpdask.io.dataset import Dataset
from rpdask.io.location import Location, printable
from rpdask.io.options import ReadOptions
from rpdask.io.parts import Part, reading, stack
from rpdask.io.zarr.arrays import zarr_part

_ENCODINGS = ("scale_factor", "add_offset", "missing_value", "nodata", "nodatavals")
_NAN_IN_BASE64 = "AAAAAAAA+H8="


def read(stores: list[Location], options: ReadOptions) -> list[Dataset]:
    return [_read_node(_open(store), store.name, options) for store in stores]


def _open(store: Location) -> zarr.Array | zarr.Group:
    zipped = store.local and store.suffix == ".zip"
    with reading(store.name):
        return zarr.open(ZipStore(store.path, mode="r") if zipped else store.store(), mode="r")


def from_node(node: Any, options: ReadOptions) -> Dataset:
    """A Zarr array or group that the caller has opened."""
    name = printable(node.store_path)
    local = isinstance(node.store, LocalStore)
    locations = (Location.of(node.store.root / node.path),) if local else ()
    return replace(_read_node(node, name, options), name=name, locations=locations)


def _read_node(node: Any, name: str, options: ReadOptions) -> Dataset:
    if isinstance(node, zarr.Array):
        if _is_encoded(node):
            raise ValueError(f"{name} has packed or nodata values: open its group and set array")
        if isinstance(options.feature_dim, str) or options.array is not None:
            raise ValueError(f"{name} is one array: names of arrays and dimensions need a group")
        return Dataset(stack([zarr_part(node, name, options)]))
    if _needs_xarray(node, name, options):
        from rpdask.io.arrays import labelled

        return labelled.from_zarr(node, name, options)

    def part_at(path: str) -> Part:
        return zarr_part(node[path], f"{name}/{path}", options)

    return read_group(node, name, part_at, options)


def _needs_xarray(group: zarr.Group, name: str, options: ReadOptions) -> bool:
    if isinstance(options.feature_dim, str) or options.columns:
        return True
    path = resolved(group, name, options).array
    array = group[path] if path else group
    if not isinstance(array, zarr.Array) or not _dimension_names(array):
        return False
    return array.ndim > 2 or _is_encoded(array)


def _dimension_names(array: zarr.Array) -> list[Any]:
    names: Any = getattr(array.metadata, "dimension_names", None)
    return [name for name in names or array.attrs.get("_ARRAY_DIMENSIONS", ()) if name]  # type: ignore[union-attr]


def _is_encoded(array: zarr.Array) -> bool:
    """Whether CF conventions give the stored values another meaning."""
    if not _dimension_names(array):
        return False
    # xarray keeps its mark for missing values as the fill value in v2, and as an attribute in v3.
    mark = array.fill_value if array.metadata.zarr_format == 2 else array.attrs.get("_FillValue")
    marked = mark is not None and mark == mark and mark != _NAN_IN_BASE64
    return marked or any(key in array.attrs for key in _ENCODINGS)
