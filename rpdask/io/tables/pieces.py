"""Tables that arrive in pieces, such as a data frame's partitions, as a dataset."""

from typing import Any, NamedTuple
from uuid import uuid4

import dask.array as da
import numpy as np
import pyarrow as pa
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from rpdask.io.arrays.in_memory import from_dask
from rpdask.io.dataset import Dataset
from rpdask.io.tables import columns
from rpdask.io.tables.columns import Roles


class Piece(NamedTuple):
    rows: np.ndarray
    weights: np.ndarray | None
    ids: np.ndarray | None


def piece_of(table: pa.Table, roles: Roles, widths: list[int] | None = None) -> Piece:
    features = table.select(roles.features)
    dtype = np.result_type(*map(columns.numpy_type, set(features.schema.types)))
    widths = widths or list(map(columns.usual_width, features.columns))
    rows = columns.to_matrix(features, widths, dtype)
    weights = ids = None
    if roles.weights is not None:
        weights = columns.to_matrix(table.select([roles.weights]), [1], np.dtype(np.float64))[:, 0]
    if roles.ids is not None:
        ids = columns.to_ids(table[roles.ids], columns.id_type(table[roles.ids].type))
    return Piece(rows, weights, ids)


def dataset_of(pieces: list[Any], sizes: list[int], like: Piece, roles: Roles) -> Dataset:
    """`pieces` are lazy, and `like` is a piece of any length that has the dtypes and the width."""

    def joined(index: int) -> Any:
        if (sample := like[index]) is None:
            return None
        name, rest = f"rpdask-read-{uuid4().hex}", sample.shape[1:]
        keys = [(name, i, *[0] * len(rest)) for i in range(len(pieces))]
        tasks: dict[Any, Task] = {
            key: Task(key, _member, TaskRef(piece.key), index, sample.dtype)
            for key, piece in zip(keys, pieces, strict=True)
        }
        graph = HighLevelGraph.from_collections(name, tasks, pieces)
        return da.Array(graph, name, (tuple(sizes), *((n,) for n in rest)), meta=sample)

    return Dataset(from_dask(joined(0)), joined(1), joined(2), roles.features)


def _member(piece: Any, index: int, dtype: np.dtype) -> np.ndarray:
    values = piece[index]
    if dtype.kind == "O" and values.dtype.kind != "O":
        values = values.astype(str)
    return values.astype(dtype, copy=False)
