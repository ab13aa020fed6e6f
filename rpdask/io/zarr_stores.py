"""Zarr v2 and v3: an array, or a group that holds one."""

from dataclasses import replace
from typing import Any

import zarr
from zarr.storage import LocalStore, ZipStore

from rpdask.io.dataset import Dataset
from rpdask.io.groups import read_group
from rpdask.io.location import Location, printable
from rpdask.io.options import ReadOptions
from rpdask.io.parts import Part, lazy, reading
from rpdask.io.zarr_arrays import zarr_part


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
        return Dataset(lazy([zarr_part(node, name, options)]))

    def part_at(path: str) -> Part:
        return zarr_part(node[path], f"{name}/{path}", options)

    return read_group(node, name, part_at, options)
