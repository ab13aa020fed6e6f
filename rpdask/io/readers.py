"""Which reader takes which source."""

from dataclasses import replace
from os import PathLike
from typing import Any

import dask.array as da

from rpdask.io import arrays
from rpdask.io.arrays import in_memory
from rpdask.io.dataset import Dataset
from rpdask.io.extras import Reader
from rpdask.io.listing import files_to_read
from rpdask.io.location import Location, printable
from rpdask.io.options import FORMATS, ReadOptions
from rpdask.io.parts import reading


def is_path(source: Any) -> bool:
    return isinstance(source, str | PathLike | Location)


def is_paths(source: Any) -> bool:
    """A path, or a list of them."""
    many = isinstance(source, list | tuple) and len(source) > 0
    return all(map(is_path, source)) if many else is_path(source)


def locate(source: Any, options: ReadOptions) -> list[Location]:
    """What exists at a path, a glob or a list of them."""
    return [place for _, matches in _matched(source, options) for place in matches]


def _matched(source: Any, options: ReadOptions) -> list[tuple[Location, list[Location]]]:
    found = []
    for path in [source] if is_path(source) else source:
        with reading(printable(path)):
            location = Location.of(path, options.storage_options)
            found.append((location, location.matches()))
    return found


def read_source(source: Any, options: ReadOptions) -> Dataset:
    """A source as it is stored, of any number of dimensions and not yet checked."""
    if is_paths(source):
        return _read_paths(source, options)
    # By package name, so that no library is imported only to find that it is not the one.
    packages = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
    if packages & {"pandas", "dask", "pyarrow", "polars"} and hasattr(source, "columns"):
        options.refuse_array("X")
        return Reader("tables.frames", ("pyarrow",)).load().from_frame(source, options)
    return arrays.from_object(source, packages, options)


def _read_paths(source: Any, options: ReadOptions) -> Dataset:
    found = _matched(source, options)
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
    if len(shapes) > 1 or any(dataset.grid for dataset in datasets):
        raise ValueError(f"{name}: the files' arrays do not fit end to end")

    def join(field: str) -> da.Array | None:
        pieces = [getattr(dataset, field) for dataset in datasets]
        return None if any(piece is None for piece in pieces) else da.concatenate(pieces)

    rows = in_memory.from_dask(da.concatenate([dataset.rows for dataset in datasets]))
    return replace(datasets[0], rows=rows, weights=join("weights"), ids=join("ids"))
