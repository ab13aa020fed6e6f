"""Which reader takes which source."""

from dataclasses import replace
from os import PathLike
from typing import Any

import dask.array as da

from rpdask.io import arrays, tables
from rpdask.io.arrays import in_memory
from rpdask.io.dataset import Dataset
from rpdask.io.listing import files_to_read
from rpdask.io.location import Location, printable
from rpdask.io.options import FORMATS, ReadOptions
from rpdask.io.parts import reading


def is_path(source: Any) -> bool:
    return isinstance(source, str | PathLike | Location)


def read_source(source: Any, options: ReadOptions) -> Dataset:
    """A source as it is stored, of any number of dimensions and not yet checked."""
    is_list = isinstance(source, list | tuple) and len(source) > 0
    is_stored = all(map(is_path, source if is_list else [source]))
    dataset = (_read_paths if is_stored else _read_object)(source, options)
    for option, found in (("keep", dataset.extra), ("text_column", dataset.texts)):
        if getattr(options, option) and found is None:
            raise ValueError(f"{dataset.name} has no other columns, so {option} cannot be set")
    return replace(dataset, id_column=dataset.id_column or options.id_column)


def _read_object(source: Any, options: ReadOptions) -> Dataset:
    # By package name, so that no library is imported only to find that it is not the one.
    packages = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
    table = tables.from_object(source, packages, options)
    return table or arrays.from_object(source, packages, options)


def _read_paths(source: Any, options: ReadOptions) -> Dataset:
    found = []
    for path in [source] if is_path(source) else source:
        with reading(printable(path)):
            location = Location.of(path, options.storage_options)
            found.append((location, location.matches()))
    name = found[0][0].name
    with reading(name):
        kind, files = files_to_read(name, found, options.format)
    if not FORMATS[kind].named_arrays:
        options.refuse_array(name)
    datasets = FORMATS[kind].load().read(files, replace(options, format=kind))
    places = [place for _, matches in found for place in matches]
    places += [place for dataset in datasets for place in dataset.locations]
    return replace(_end_to_end(name, datasets), name=name, locations=tuple(places))


def _end_to_end(name: str, datasets: list[Dataset]) -> Dataset:
    if len(datasets) == 1:
        return datasets[0]
    shapes = {dataset.rows.shape[1:] for dataset in datasets}
    has_more = any(dataset.grid or dataset.extra or dataset.texts for dataset in datasets)
    if len(shapes) > 1 or has_more:
        raise ValueError(f"{name}: the files' arrays do not fit end to end")
    if any(dataset.columns != datasets[0].columns for dataset in datasets):
        raise ValueError(f"{name}: the files differ in their columns; set columns to those of all")

    def join(field: str) -> da.Array | None:
        pieces = [getattr(dataset, field) for dataset in datasets]
        return None if any(piece is None for piece in pieces) else da.concatenate(pieces)

    rows = in_memory.from_dask(da.concatenate([dataset.rows for dataset in datasets]))
    return replace(datasets[0], rows=rows, weights=join("weights"), ids=join("ids"))
