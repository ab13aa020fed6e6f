"""Choosing an array, or some of its columns, by name."""

from dataclasses import replace
from functools import partial
from typing import Any

from dask.array.utils import meta_from_array

from rpdask.io.arrays.in_memory import as_csr, is_sparse
from rpdask.io.dataset import Dataset

# The names that a refusal lists.
_MOST_NAMES_SHOWN = 20


def listing(names: list[str]) -> str:
    shown = (name if name.isprintable() else repr(name) for name in names[:_MOST_NAMES_SHOWN])
    return ", ".join(shown) + ", ..." * (len(names) > _MOST_NAMES_SHOWN)


def choose(name: str, names: list[str], wanted: str | None) -> str:
    """The array that was asked for, or the only one there is."""
    if wanted in names or (wanted is None and len(names) == 1):
        return wanted or names[0]
    shown = listing(sorted(names))
    if wanted is not None:
        raise ValueError(f"{name} has no array {wanted!r}; it holds: {shown or 'none'}")
    if not names:
        raise ValueError(f"{name} holds no numeric array with rows and columns")
    raise ValueError(f"{name} holds several arrays; set array to one of: {shown}")


def variable_names(index: Any) -> list[str] | None:
    """AnnData numbers the variables that have no names."""
    names = list(map(str, index))
    return None if names == list(map(str, range(len(names)))) else names


def with_columns(dataset: Dataset, wanted: list[str] | None, name: str) -> Dataset:
    if not wanted or not dataset.columns:
        return dataset
    rows, places = dataset.rows, column_places(dataset.columns, wanted, name)
    chunks = rows.chunks[0], (len(places),)
    rows = rows.map_blocks(partial(_take, places), chunks=chunks, meta=meta_from_array(rows))
    return replace(dataset, rows=rows, columns=list(wanted))


def _take(places: list[int], block: Any) -> Any:
    return as_csr(block[:, places]) if is_sparse(block) else block[:, places]


def column_places(names: list[str], wanted: list[str], name: str) -> list[int]:
    places = {column: place for place, column in reversed(list(enumerate(names)))}
    if unknown := [column for column in wanted if column not in places]:
        raise ValueError(f"{name} has no column {unknown[0]!r}; it has: {listing(names)}")
    return [places[column] for column in wanted]
