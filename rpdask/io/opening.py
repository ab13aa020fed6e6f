"""From any source to checked rows, through the reader that takes it."""

from dataclasses import replace
from os import PathLike
from typing import Any

import dask.array as da
import numpy as np

from rpdask.io import arrays, tables
from rpdask.io.arrays import in_memory
from rpdask.io.arrays.in_memory import held, is_sparse
from rpdask.io.arrays.missing import Decoder
from rpdask.io.chunking import with_row_chunks
from rpdask.io.dataset import Dataset, flattened
from rpdask.io.fingerprints import Fingerprint, attach
from rpdask.io.listing import files_to_read
from rpdask.io.location import Location, printable
from rpdask.io.options import FORMATS, ReadOptions
from rpdask.io.parts import reading


def open_array(source: Any, **options: Any) -> da.Array:
    """Any array, table, path or URL as a 2-D Dask array of whole rows. See `ReadOptions`."""
    return open_dataset(source, **options).rows


def open_dataset(source: Any, **options: Any) -> Dataset:
    """As `open_array`, with the weights, ids and names that go with the rows."""
    chosen = ReadOptions(**options)
    if isinstance(source, Dataset):
        return source if chosen.weights is None else _with_weights(source, chosen)
    dataset = read_source(source, chosen)
    _check_options_applied(dataset, chosen)
    _check_numbers(dataset.name, dataset.rows.dtype, dataset.rows.shape)
    if chosen.feature_dim is not None and dataset.grid is None:
        dataset = flattened(dataset, chosen.feature_dim)
    _check_shape(dataset.name, dataset.rows.shape)
    if chosen.nodata is not None:
        dataset = _without_nodata(dataset, chosen.nodata)
    if dataset.locations:
        attach(dataset.rows, Fingerprint.of(dataset.locations))
    if dataset.ids is not None:
        dataset = replace(dataset, ids=_per_row(dataset.ids, dataset, "id_column"))
    if dataset.weights is not None:
        return replace(dataset, weights=_per_row(dataset.weights, dataset, "weights"))
    return dataset if chosen.weights is None else _with_weights(dataset, chosen)


def _check_options_applied(dataset: Dataset, options: ReadOptions) -> None:
    if options.columns is not None and dataset.columns is None:
        raise ValueError(f"{dataset.name} has no named columns, so columns cannot be set")
    if options.id_column is not None and dataset.ids is None:
        raise ValueError(f"{dataset.name} has nothing for id_column={options.id_column!r} to name")


# Some of the wording below is what scikit-learn's estimator checks look for.
def _check_numbers(name: str, dtype: np.dtype, shape: tuple[int, ...]) -> None:
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} has dtype {dtype}")
    if dtype.kind not in "biuf":
        held_values = "strings" if dtype.kind in "SUT" else f"values of dtype {dtype}"
        remedy = f"; pass a field of vectors, or a data frame of {name}" if dtype.names else ""
        raise ValueError(f"{name} holds {held_values}, not numbers{remedy}")
    if 0 in shape:
        lack = "0 feature(s)" if shape[0] else "no rows: 0 sample(s)"
        raise ValueError(f"{name} has {lack} (shape={shape}) while a minimum of 1 is required.")


def _check_shape(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) == 1:
        raise ValueError(
            f"{name} is a 1D array of {shape[0]} values. Reshape your data: (-1, 1) for one "
            "feature, or (1, -1) for one row"
        )
    if len(shape) > 2:
        raise ValueError(
            f"{name} has shape {shape}: reshape it to rows, or name the axis of the features with "
            "rpdask.open_dataset(..., feature_dim=) or --feature-dim"
        )


def _without_nodata(dataset: Dataset, nodata: float) -> Dataset:
    if is_sparse(dataset.rows):
        raise ValueError("nodata does not apply to sparse rows")
    decoder = Decoder.of({"nodata": nodata}, dataset.rows.dtype)
    return replace(dataset, rows=decoder.apply(dataset.rows))


def _with_weights(dataset: Dataset, options: ReadOptions) -> Dataset:
    source = options.weights
    if is_path(source):
        try:
            stored = read_source(source, ReadOptions(storage_options=options.storage_options))
        except FileNotFoundError as error:
            raise ValueError(f"weights: {error}, nor a column of {dataset.name}") from None
        weights = _per_row(stored.rows, dataset, "weights")
        attach(weights, Fingerprint.of(stored.locations))
        return replace(dataset, weights=weights, locations=dataset.locations + stored.locations)
    source = getattr(source, "data", source) if hasattr(source, "dims") else source
    if hasattr(source, "requires_grad"):  # NumPy takes neither torch's gradients nor its bfloat16.
        source = read_source(source, ReadOptions()).rows
    if not isinstance(source, da.Array):
        source = np.asarray(source, np.float64)
        source = np.broadcast_to(source, dataset.rows.shape[:1]) if source.ndim == 0 else source
    elif source.ndim:
        source = read_source(source, ReadOptions()).rows
    return replace(dataset, weights=_per_row(source, dataset, "weights"))


def _per_row(values: Any, dataset: Dataset, option: str) -> da.Array:
    """One value a row, on the row chunks of the dataset."""
    count, sizes = dataset.rows.shape[0], dataset.rows.chunks[0]
    if values.shape not in ((count,), (count, 1), dataset.grid and dataset.grid.shape):
        raise ValueError(f"{option} has shape {values.shape}, but {dataset.name} has {count} rows")
    if option == "weights" and values.dtype.kind not in "biuf":
        raise ValueError(f"weights must be numbers, not {values.dtype}")
    vector = values if values.ndim == 1 else values.reshape(-1)
    return held(vector, sizes) if isinstance(vector, np.ndarray) else with_row_chunks(vector, sizes)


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
