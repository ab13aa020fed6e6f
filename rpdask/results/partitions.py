"""Rows grouped by cluster: a folder for each label, as Hive, Arrow and DuckDB lay tables out.

The labelling pass spills each block sorted by label. Then each task takes a range of labels from
every spill, so memory stays flat and a cluster has few files.
"""

import json
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import dask
import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rpdask.graphs.run import compute
from rpdask.io.arrays.in_memory import is_sparse
from rpdask.io.chunking import joined
from rpdask.io.location import Location
from rpdask.results.marks import MARK_FILE, new_mark, table_bytes
from rpdask.results.tables import TableWriter, as_table, read_piece, write_piece, write_tables

KIND = "partition"
# What one task sorts in memory.
_BLOCKS_IN_A_BATCH = 4
# It gathers up to two batches and a block, and the sort copies them.
BLOCKS_HELD = 2 * (2 * _BLOCKS_IN_A_BATCH + 1)
_GROUPS_IN_A_SPILL = 32


class PartitionWriter(TableWriter):
    def writes(self, columns: dict[str, da.Array]) -> da.Array:
        if is_sparse(self.dataset.rows._meta) and self.file.suffix == ".csv":
            raise ValueError(f"{self.file}: sparse rows need a .parquet output")
        columns = self.with_ids(columns)
        return self.spill(_spill, self.dataset.rows, list(columns), *columns.values())

    def finish(self, sizes: np.ndarray, facts: dict[str, Any]) -> None:
        count, width = self.dataset.rows.shape
        batch = _BLOCKS_IN_A_BATCH * max(self.dataset.rows.chunks[0])
        # Label -1 comes first. With weights, sizes still count rows.
        counts = np.array([count - sizes.sum(), *sizes], np.int64)
        edges = np.searchsorted(np.cumsum(counts), [0, *accumulate(joined(counts, batch))], "right")
        names = self.dataset.columns
        names = names if names and len(names) == width else [f"x{i}" for i in range(width)]
        gather = partial(_gather, self.pieces, self.file, batch, names, new_mark(KIND))
        self.file.make_folder()
        tasks = [dask.delayed(gather)(int(a) - 1, int(b) - 1) for a, b in pairwise(edges)]
        compute("partition", tasks)
        contents = [MARK_FILE, *(child.basename for child in self.file.children())]
        mark = new_mark(KIND, contents=contents, bytes=table_bytes(self.file), **facts)
        self.file.fs.pipe_file((self.file / MARK_FILE).path, json.dumps(mark).encode())


def _spill(start: int, rows: Any, folder: Location, names: list[str], *columns: Any) -> None:
    order = np.argsort(columns[names.index("label")], kind="stable")
    table, rows = as_table(names, [column[order] for column in columns]), rows[order]
    if is_sparse(rows):
        for name, values in (("indices", rows.indices.astype(np.int64)), ("values", rows.data)):
            table = table.append_column(name, pa.LargeListArray.from_arrays(rows.indptr, values))
    else:
        values = rows.astype(rows.dtype.newbyteorder("="), copy=False).ravel()
        table = table.append_column(
            "vector", pa.FixedSizeListArray.from_arrays(values, rows.shape[1])
        )
    write_piece(folder, start, table, -(-len(table) // _GROUPS_IN_A_SPILL))


def _gather(
    spills: Location,
    folder: Location,
    batch: int,
    names: list[str],
    mark: dict[str, Any],
    first: int,
    stop: int,
) -> None:
    """Write the clusters from `first` up to `stop`, each file with its nearest rows first."""
    for number, table in enumerate(_batches(spills, batch, first, stop)):
        table = table.sort_by([("label", "ascending"), ("distance", "ascending")])
        labels, starts = np.unique(table["label"], return_index=True)
        for label, (a, b) in zip(labels, pairwise([*starts, len(table)]), strict=True):
            rows = table[a:b].drop_columns("label")
            rows = _spread(rows, names) if folder.suffix == ".csv" else rows
            (cluster := folder / f"label={label}").make_folder()
            write_tables(cluster / f"part-{number}{folder.suffix}", iter([rows]), mark)


def _batches(spills: Location, batch: int, first: int, stop: int) -> Iterator[pa.Table]:
    wanted = (pc.field("label") >= first) & (pc.field("label") < stop)
    held: list[pa.Table] = []
    for spill in spills.children():
        if sum(map(len, held)) >= 2 * batch:
            yield pa.concat_tables(held)
            held = []
        held.append(read_piece(spill, wanted))
    yield pa.concat_tables(held)


def _spread(table: pa.Table, names: list[str]) -> pa.Table:
    """CSV has no lists, so each feature takes a column."""
    values = pc.list_flatten(table["vector"]).to_numpy().reshape(len(table), -1)
    values = values.astype(np.float32) if values.dtype == np.float16 else values
    table = table.drop_columns("vector")
    return pa.table([*table.columns, *values.T], [*table.column_names, *names])
