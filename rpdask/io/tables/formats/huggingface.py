"""Hugging Face data sets, in the order that they show. A saved one needs only Arrow."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from rpdask.io.dataset import Dataset
from rpdask.io.location import Location, name_of_all
from rpdask.io.options import ReadOptions
from rpdask.io.parts import reading
from rpdask.io.tables.formats import ipc, streams
from rpdask.io.tables.fragments import Fragment, Fragments, held_fragment

_NAME = "the data set"


def read(folders: list[Location], options: ReadOptions) -> list[Dataset]:
    fragments: list[Fragment] = []
    for folder in folders:
        with reading(folder.name):
            files = _files(folder)
        fragments += map(ipc.fragment_of, files)
    return [Fragments(name_of_all(folders), fragments).dataset(options)]


def _files(folder: Location) -> list[Location]:
    """The folder may also hold the caches of data sets that were made from this one."""
    if (folder / "dataset_dict.json").exists():
        splits = json.loads((folder / "dataset_dict.json").read())["splits"]
        if len(splits) != 1:
            raise ValueError(
                f"it holds the splits {', '.join(splits)}; give {folder / splits[0]} or another"
            )
        folder = folder / splits[0]
    state = json.loads((folder / "state.json").read())
    if state.get("_indices_data_files"):
        raise ValueError("its order is stored apart; load it with datasets and pass the object")
    return [folder / file["filename"] for file in state["_data_files"]]


def from_object(source: Any, options: ReadOptions) -> Dataset:
    if isinstance(source, dict):
        if len(source) != 1:
            raise ValueError(f"{_NAME} holds the splits {', '.join(source)}; pass one of them")
        (source,) = source.values()
    if hasattr(source, "column_name") and hasattr(source.source, "with_format"):
        source = source.source.select_columns([source.column_name])
    if not hasattr(source, "with_format"):
        kind = type(source).__name__
        raise ValueError(
            f"a {kind} of datasets cannot be read as rows; pass a Dataset or its folder"
        )
    if not hasattr(source, "data"):  # An IterableDataset.
        batches = source.with_format("arrow").iter(streams.BATCH_ROWS)
        return streams.spooled(_NAME, batches).dataset(options)
    shown = source.format
    if shown["type"] == "custom":
        raise ValueError(f"{_NAME} has a transform; apply it with map, or pass with_format(None)")
    names = [c for c in source.column_names if shown["output_all_columns"] or c in shown["columns"]]
    table = source.data.table.select(names)
    fragment = held_fragment(_NAME, table)
    # The library's public indexing takes rows one by one, and is many times as slow.
    if (order := source._indices) is not None:
        starts = np.cumsum([0, *map(len, batches := table.to_batches())])
        fragment = replace(fragment, count=len(order), read=partial(_read, batches, starts, order))
    return Fragments(_NAME, [fragment], in_memory=True).dataset(options)


def _read(
    batches: list[Any], starts: np.ndarray, order: Any, names: list[str], rows: slice, length: int
) -> Iterator[pa.Table]:
    """Batch by batch, since Arrow would join all of a table's chunks to take rows from it."""
    for start in range(rows.start, rows.stop, length):
        shown = order.slice(start, min(length, rows.stop - start)).column(0).to_numpy()
        stored, back = np.unique(shown.astype(np.int64), return_inverse=True)
        numbers, firsts = np.unique(starts.searchsorted(stored, "right") - 1, return_index=True)
        runs = zip(numbers, np.split(stored, firsts[1:]), strict=True)
        taken = [batches[i].select(names).take(run - starts[i]) for i, run in runs]
        yield pa.Table.from_batches(taken).take(back)
