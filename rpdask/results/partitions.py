"""Rows grouped by cluster: a folder for each label, as Hive, Arrow and DuckDB lay tables out.

The labelling pass spills each block sorted by label. Then each task takes a range of labels from
every spill, so memory stays flat and a cluster has few files.
"""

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
from rpdask.results.marks import mark_partition, new_mark
from rpdask.results.tables import (
    TableWriter,
    appended,
    read_piece,
    vector_columns,
    with_features,
    write_tables,
)

KIND = "partition"
# What one task sorts in memory.
_BLOCKS_IN_A_BATCH = 4
# It gathers up to two batches and a block, and the sort copies them.
BLOCKS_HELD = 2 * (2 * _BLOCKS_IN_A_BATCH + 1)
_GROUPS_IN_A_SPILL = 32


class PartitionWriter(TableWriter):
    def writes(self, columns: dict[str, da.Array], *_: Any) -> da.Array:  # type: ignore[override]
        rows, is_spread = self.dataset.rows, self.file.suffix == ".csv"
        vector = ["indices", "values"] if is_sparse(rows) else ["vector"]
        names = self.feature_names() if is_spread else vector
        make = partial(_by_label, is_spread)
        return self.spill(make, rows, columns, names, None, _GROUPS_IN_A_SPILL)

    def finish(self, sizes: np.ndarray, facts: dict[str, Any]) -> None:
        count = len(self.dataset.rows)
        batch = _BLOCKS_IN_A_BATCH * max(self.dataset.rows.chunks[0])
        # Label -1 comes first. With weights, sizes still count rows.
        counts = np.array([count - sizes.sum(), *sizes], np.int64)
        edges = np.searchsorted(np.cumsum(counts), [0, *accumulate(joined(counts, batch))], "right")
        gather = partial(_gather, self.pieces, self.file, batch, new_mark(KIND, **facts))
        self.file.make_folder()
        tasks = [dask.delayed(gather)(int(a) - 1, int(b) - 1) for a, b in pairwise(edges)]
        compute("partition", tasks)
        mark_partition(self.file)


def _by_label(is_spread: bool, table: pa.Table, rows: Any) -> pa.Table:
    table = (
        with_features(True, table, rows) if is_spread else appended(table, *vector_columns(rows))
    )
    return table.take(np.argsort(table["label"].to_numpy(), kind="stable"))


def _gather(
    spills: Location, folder: Location, batch: int, mark: dict[str, Any], first: int, stop: int
) -> None:
    """Write the clusters from `first` up to `stop`, each file with its nearest rows first."""
    for number, table in enumerate(_batches(spills, batch, first, stop)):
        table = table.sort_by([("label", "ascending"), ("distance", "ascending")])
        labels, starts = np.unique(table["label"], return_index=True)
        for label, (a, b) in zip(labels, pairwise([*starts, len(table)]), strict=True):
            rows = table[a:b].drop_columns("label")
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
