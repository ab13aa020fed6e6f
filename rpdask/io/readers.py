"""Which reader takes which source."""

import posixpath
from dataclasses import replace
from importlib import import_module
from os import PathLike
from typing import Any

import dask.array as da

from rpdask.io.arrays import in_memory
from rpdask.io.dataset import Dataset
from rpdask.io.extras import require
from rpdask.io.location import Location, printable
from rpdask.io.options import ReadOptions
from rpdask.io.parts import reading

# Format: the module that reads it, the libraries it needs, and its suffixes besides its name.
_FORMATS: dict[str, tuple[str, tuple[str, ...], tuple[str, ...]]] = {
    "zarr": ("zarr.stores", (), ()),
    "parquet": ("tables.parquet", ("pyarrow",), ("pq", "parq")),
    "csv": ("tables.delimited", ("pyarrow",), ("tsv", "tab", "txt")),
    "npy": ("arrays.npy", (), ()),
    "npz": ("arrays.npz", (), ()),
    "hdf5": ("arrays.hdf5", ("h5py",), ("h5", "hdf", "h5ad")),
    "netcdf": ("arrays.labelled", ("h5netcdf", "xarray"), ("nc",)),
    "mat": ("arrays.tinyblas", (), ()),
    **dict.fromkeys(("fvecs", "bvecs", "ivecs", "fbin", "u8bin", "i8bin"), ("arrays.vecs", (), ())),
}
_BY_SUFFIX = {f".{s}": name for name, (*_, more) in _FORMATS.items() for s in (name, *more)}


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
    if "zarr" in packages:
        return _reader("zarr.stores").from_node(source, options)
    if "h5py" in packages:
        return _reader("arrays.hdf5").from_node(source, options)
    if "xarray" in packages:
        return _reader("arrays.labelled").from_xarray(source, options)
    if "anndata" in packages:
        return _reader("arrays.annotated").from_anndata(source, options)
    _refuse_array_option("X", options)
    if isinstance(source, da.Array):
        return Dataset(in_memory.from_dask(source))
    if in_memory.is_sparse(source):
        return Dataset(in_memory.from_sparse(source), in_memory=True)
    if packages & {"pandas", "dask", "pyarrow", "polars"} and hasattr(source, "columns"):
        return _reader("tables.frames", "pyarrow").from_frame(source, options)
    return Dataset(in_memory.from_numpy(source), in_memory=True)


def _refuse_array_option(name: str, options: ReadOptions) -> None:
    if options.array is not None:
        raise ValueError(
            f"{name} holds no named arrays, so array cannot be set; a table has columns"
        )


def _reader(module: str, *libraries: str) -> Any:
    for library in libraries:
        require(library)
    return import_module(f"rpdask.io.{module}")


def _read_paths(source: Any, options: ReadOptions) -> Dataset:
    found = locate(source, options)
    name = Location.of(source if is_path(source) else source[0], options.storage_options).name
    kind, files = _files_of_one_format(name, found, options.format)
    if kind not in ("zarr", "hdf5", "netcdf", "npz"):
        _refuse_array_option(name, options)
    module, libraries, _ = _FORMATS[kind]
    datasets = _reader(module, *libraries).read(files, replace(options, format=kind))  # type: ignore[arg-type]
    return replace(_end_to_end(name, datasets), name=name, locations=tuple(found))


def _files_of_one_format(
    name: str, found: list[Location], kind: str | None
) -> tuple[str, list[Location]]:
    if kind is not None and kind not in _FORMATS:
        raise ValueError(f"format must be one of {', '.join(_FORMATS)}, not {kind!r}")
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
        choices = ", ".join(kinds or _FORMATS)
        raise ValueError(f"{name} {problem}; set format to one of: {choices}")
    return kinds[0], known


def _format_of(file: Location) -> str | None:
    stem, suffix = posixpath.splitext(file.basename.lower())
    inner = _BY_SUFFIX.get(posixpath.splitext(stem)[1])
    wrappers = {"csv": (".gz", ".bz2", ".xz"), "zarr": (".zip",)}
    return inner if suffix in wrappers.get(str(inner), ()) else _BY_SUFFIX.get(suffix)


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
