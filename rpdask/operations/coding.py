"""Sparse coding, from an input to codes or to a dictionary."""

import warnings
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from scipy.sparse import issparse

from rpdask.clustering.model import Model
from rpdask.clustering.settings import Settings
from rpdask.coding import encoding
from rpdask.coding.codes import code_dtype
from rpdask.coding.learning import batches, learner
from rpdask.coding.learning.learner import Dictionary
from rpdask.coding.settings import LearningSettings
from rpdask.coding.signals import SMALLEST, invalid_rows
from rpdask.coding.solvers import Solver
from rpdask.coding.solvers.base import solver_bytes
from rpdask.coding.tally import Tally
from rpdask.graphs.executor import in_process
from rpdask.graphs.run import compute
from rpdask.io import Dataset, open_dataset
from rpdask.io.chunking import with_row_chunks
from rpdask.io.fingerprints import guarded
from rpdask.io.opening import is_path
from rpdask.nearest.sparse import dense
from rpdask.operations.running import Needs, require_columns, running, settled

# The first updates move the atoms so far that better centres would gain nothing.
_START_ROUNDS = 2


def atoms_of(source: Any, name: str = "dictionary") -> np.ndarray:
    """A copy of the atoms, one a row, from a result of ours or anything that `open_array` reads."""
    return named_atoms(source, name)[0]


def named_atoms(source: Any, name: str, **options: Any) -> tuple[np.ndarray, list[str] | None]:
    """`atoms_of`, and the names of their features."""
    source, columns = loaded(source), None
    if isinstance(source, Dictionary | Model):
        columns = source.columns
        source = source.atoms if isinstance(source, Dictionary) else source.centers
    try:
        dataset = open_dataset(source, **options)
        with in_process(dataset.in_memory):
            (atoms,) = compute("dictionary", dataset.rows)
        invalid_rows(atoms)
        atoms = np.array(dense(atoms), code_dtype(atoms.dtype), order="C")
        peaks = abs(atoms).max(axis=1)
        if (is_faint := (peaks > 0) & (peaks < SMALLEST)).any():
            raise ValueError(f"atom {is_faint.argmax()} is under 1e-150, so its squares vanish")
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    return atoms, columns or dataset.columns


def require_order(data: Dataset, names: Any, owner: str) -> None:
    """Refuse the rows' own column names in another order. Other names say nothing."""
    if data.columns and names is not None and sorted(names) == sorted(data.columns):
        require_columns(data, len(names), list(names), owner)


def loaded(source: Any) -> Any:
    """The clustering or the dictionary that a path holds. Anything else stays as it is."""
    if not is_path(source):
        return source
    from rpdask.results import clusters, codes
    from rpdask.results.marks import kind_of

    kind = kind_of(source)
    if kind == clusters.KIND:
        return clusters.load_model(source)
    return codes.load_dictionary(source) if kind == codes.DICTIONARY else source


def open_signals(source: Any, n_features: int) -> Dataset:
    """As `open_dataset`. An N-D array's features are on its only axis of that length."""
    axes = [i for i, length in enumerate(getattr(source, "shape", ())) if length == n_features]
    is_plain = len(axes) == 1 and len(source.shape) > 2
    return open_dataset(source, feature_dim=axes[0]) if is_plain else open_dataset(source)


def masked(data: Dataset, mask: Any, nan_is_missing: bool) -> Dataset:
    """The rows with NaN wherever `mask` is false. It has their shape, or that of one row."""
    if getattr(mask, "ndim", 0) == 1 and (hasattr(mask, "iloc") or hasattr(mask, "coords")):
        mask = (mask if hasattr(mask, "iloc") else mask.to_pandas()).to_frame().T
    rows, is_table = data.rows, hasattr(mask, "columns") and not isinstance(mask, Dataset)
    mask = _in_order(mask, data) if is_table else mask
    mask = np.asarray(mask) if isinstance(mask, list | tuple) else mask
    if getattr(mask, "shape", ()) in (rows.shape[1:], (1, rows.shape[1])) and not issparse(mask):
        mask = np.broadcast_to(mask, rows.shape)
    seen = open_signals(mask, rows.shape[1])
    if seen.rows.dtype.kind not in "biu":
        raise ValueError(f"mask must be True where a value is seen, not of type {seen.rows.dtype}")
    if seen.rows.shape != rows.shape or not _same_layout(data, seen):
        raise ValueError(
            f"mask must have the shape and the dimensions of {data.name}, with its coordinates, "
            "or the shape of a row"
        )
    require_order(replace(seen, name="mask"), data.columns, data.name)
    rows = encoding.with_mask(rows, with_row_chunks(seen.rows, rows.chunks[0]), nan_is_missing)
    return replace(data, rows=rows, in_memory=data.in_memory and seen.in_memory)


def _in_order(table: Any, data: Dataset) -> np.ndarray:
    """A table's values. If it has all the columns of `data`, they are taken by name."""
    if hasattr(table, "iloc") and len(table) == len(data.rows):
        with in_process(data.in_memory):
            ids = np.arange(len(table)) if data.ids is None else compute("ids", data.ids)[0]
        if table.index.isin(ids).all() and (table.index != ids).any():
            raise ValueError(f"mask has the index of {data.name} in another order")
    names, wanted, values = list(map(str, table.columns)), data.columns or [], np.asarray(table)
    is_named = wanted and names != wanted and set(names) >= set(wanted)
    return values[:, list(map(names.index, wanted))] if is_named else values


def _same_layout(first: Dataset, second: Dataset) -> bool:
    if not ((a := first.grid) and (b := second.grid)):
        return True
    if a.shape != b.shape or a.coords is None or b.coords is None:
        return a.shape == b.shape
    shared = (name for name in a.dimensions if name in a.coords and name in b.coords)
    are_alike = (np.array_equal(a.coords[name], b.coords[name]) for name in shared)
    return a.dimensions == b.dimensions and all(are_alike)


def coding_needs(n_atoms: int, n_features: int, more: int = 0) -> Needs:
    # Needs counts what is held twice, as sent and as prepared, but these bytes already cover both.
    return Needs(held=(solver_bytes(n_atoms, n_features) + more) // 2)


def learning_needs(rows: da.Array, settings: LearningSettings, done: int | None) -> Needs:
    """The sample, and a batch's residuals as they arrive and as they are joined."""
    sizes = batches.batch_sizes(rows.shape, settings, done)
    count = batches.sample_size(rows.shape, settings, sizes) + 2 * max(sizes, default=0)
    row_bytes = rows.shape[1] * code_dtype(rows.dtype).itemsize
    return coding_needs(settings.n_components, rows.shape[1], count * row_bytes)


def encode(data: Dataset, solver: Solver, dense: bool = False) -> Any:
    """The codes, which are lazy unless the rows are in memory. Dense ones keep the rows' layout."""
    with in_process(data.in_memory):
        coding_needs(*solver.atoms.shape).require("encode", data.rows)
    if data.in_memory:
        codes = encoding.encode_in_memory(data.rows, solver, dense)
    else:
        codes = guarded(encoding.encode(data.rows, solver, dense))
    return _laid_out(codes, data, "atom") if dense else codes


def decode(codes: Dataset, atoms: np.ndarray) -> Any:
    """The signals that the codes stand for, in the layout of the codes."""
    if (found := codes.rows.shape[1]) != len(atoms):
        raise ValueError(f"{codes.name} has {found} columns, but there are {len(atoms)} atoms")
    lazy, needs = encoding.reconstruct(codes.rows, atoms), Needs(held=atoms.nbytes)
    return _laid_out(settled("reconstruct", lazy, codes, needs), codes, "feature")


def _laid_out(values: Any, data: Dataset, last: str) -> Any:
    if (grid := data.grid) is None:
        return values
    last += "_" * (last in grid.dimensions)
    grid = replace(grid, shape=(*grid.shape, values.shape[1]), dimensions=(*grid.dimensions, last))
    return replace(data, grid=grid).unflatten(values)


def store_codes(path: Any, data: Dataset, solver: Solver, **options: Any) -> Tally:
    """Code the rows into a Zarr group. The options are those of `write_codes`."""
    from rpdask.results.codes import write_codes

    require_columns(data, solver.n_features, None, "the dictionary")
    with running("encode", data, coding_needs(*solver.atoms.shape)):
        return write_codes(path, data, solver, **options)


def learn(
    data: Dataset, settings: LearningSettings, init: Any = None, is_stream: bool = False
) -> Dictionary:
    """Learn from RPHash centres, or from the atoms `init`: anything that `atoms_of` takes.

    A stream goes through the rows once, and goes on from `init` if that is a learnt dictionary.
    """
    rows, init = data.rows, loaded(init)
    start, names = (None, None) if init is None else named_atoms(init, "init")
    require_order(data, names, "init")
    shape = settings.n_components, rows.shape[1]
    if start is not None and start.shape != shape:
        raise ValueError(f"init has shape {start.shape}, but the dictionary needs {shape}")
    goes_on = is_stream and isinstance(init, Dictionary)
    done = len(init.objectives) if goes_on else 0 if is_stream else None
    sizes = batches.batch_sizes(rows.shape, settings, done)
    with running("learn", data, learning_needs(rows, settings, done)):
        size = batches.sample_size(rows.shape, settings, sizes)
        sample = batches.draw_sample(rows, settings, size)
        start = _centres(sample, settings) if start is None else start
        first = learner.first_dictionary(start, sample.dtype, settings)
        first = replace(first, columns=data.columns or names)
        if goes_on:
            first = replace(first, objectives=init.objectives, usage=init.usage)
        are_small = is_stream or batches.stop_short(sizes, len(rows))
        return learner.learn(first, batches.batches(rows, sample, settings, sizes), are_small)


def _centres(sample: da.Array, settings: LearningSettings) -> np.ndarray:
    from rpdask.clustering.fit import fit

    rows = batches.head(sample, batches.START_ROWS_PER_ATOM * settings.n_components)
    if settings.nan_is_missing:
        rows = rows.map_blocks(_with_means, meta=meta_from_array(rows))
    k = min(settings.n_components, rows.shape[0])
    # Fewer distinct rows than atoms is no fault here: random atoms make up the number.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        rough = Settings(k, max_iter=_START_ROUNDS, on_invalid="skip", seed=settings.seed)
        return fit(rows, rough).centers


def _with_means(rows: np.ndarray) -> np.ndarray:
    """Each missing value becomes the mean of its column."""
    means = np.ma.masked_invalid(rows).mean(axis=0).filled(0)
    return np.where(np.isnan(rows), means.astype(rows.dtype), rows)
