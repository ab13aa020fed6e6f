"""Which reader takes which source."""

import posixpath
from dataclasses import replace
from os import PathLike
from typing import Any

import dask.array as da

from rpdask.io import arrays
from rpdask.io.arrays import in_memory
from rpdask.io.dataset import Dataset
from rpdask.io.extras import Reader
from rpdask.io.location import Location, printable
from rpdask.io.options import FORMATS, ReadOptions
from rpdask.io.parts import reading

_BY_SUFFIX = {f".{s}": name for name, reader in FORMATS.items() for s in (name, *reader.suffixes)}


def is_path(source: Any) -> bool:
    return isinstance(source, str | PathLike | Location)


def is_paths(source: Any) -> bool:
    """A path, or a list of them."""
    many = isinstance(source, list | tuple) and len(source) > 0
    return all(map(is_path, source)) if many else is_path(source)


def locate(source: Any, options: ReadOptions) -> list[Location]:
    """What exists at a path, a glob or a list of them."""
    found = []
    for path in [source] if is_path(source) else source:
        with reading(printable(path)):
            found += Location.of(path, options.storage_options).matches()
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
    found = locate(source, options)
    name = Location.of(source if is_path(source) else source[0], options.storage_options).name
    kind, files = _files_of_one_format(name, found, options.format)
    if not FORMATS[kind].named_arrays:
        options.refuse_array(name)
    datasets = FORMATS[kind].load().read(files, replace(options, format=kind))
    return replace(_end_to_end(name, datasets), name=name, locations=tuple(found))


def _files_of_one_format(
    name: str, found: list[Location], kind: str | None
) -> tuple[str, list[Location]]:
    if kind is not None and kind not in FORMATS:
        raise ValueError(f"format must be one of {', '.join(FORMATS)}, not {kind!r}")
    if kind == "zarr" or (kind is None and found[0].is_zarr()):
        return "zarr", found
    if kind is None and found[0].suffix == ".zarr":
        raise ValueError(f"{found[0]} is not a complete Zarr store: it has no metadata")
    files = [file for location in found for file in location.files()]
    if kind is not None and files:
        return kind, [file for file in files if _format_of(file) == kind] or files
    # A README.txt does not make a folder of other files ambiguous.
    known = [file for file in files if _format_of(file)]
    known = [file for file in known if file.suffix != ".txt"] or known
    kinds = sorted({str(_format_of(file)) for file in known})
    if len(kinds) != 1:
        problem = f"holds {' and '.join(kinds)} files" if kinds else "is in no known format"
        choices = ", ".join(kinds or FORMATS)
        raise ValueError(f"{name} {problem}; set format to one of: {choices}")
    return kinds[0], known


def _format_of(file: Location) -> str | None:
    stem, suffix = posixpath.splitext(file.basename.lower())
    inner = _BY_SUFFIX.get(posixpath.splitext(stem)[1])
    return inner if inner and suffix[1:] in FORMATS[inner].wrappers else _BY_SUFFIX.get(suffix)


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
