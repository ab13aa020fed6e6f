"""The one route from a table of any format to a dataset."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pyarrow as pa
from dask.delayed import Delayed
from scipy.sparse import csr_array

from rpdask.io.chunking import require_within_limits
from rpdask.io.dataset import Dataset
from rpdask.io.options import ReadOptions
from rpdask.io.tables import ids, vectors
from rpdask.io.tables.columns import Columns, Roles, choose_roles, listed
from rpdask.io.tables.ids import Key
from rpdask.io.tables.kept import KeptColumns, common_schema, concatenated

# Makes an array of some columns of a batch or table.
Convert = Callable[[Any], Any]

# Ids are searched for repeats within these limits, so that opening a large table stays quick.
_SURVEY_ROWS, _SURVEY_BYTES, _SURVEY_PLACES = 2**20, 2**26, 16
# Most columns that repeat do so at once.
_FIRST_ROWS = 2**10


class Table(ABC):
    """Pieces of rows, end to end, that can be read a few columns at a time."""

    columns: Columns
    sizes: list[int]
    in_memory = False

    @abstractmethod
    def pieces(self, names: list[str]) -> list[Delayed]:
        """Each piece, lazily. A column that a piece lacks is null."""

    @abstractmethod
    def heads(self, names: list[str], counts: dict[int, int]) -> list[pa.Table]:
        """So many rows from the start of each of those pieces."""

    @abstractmethod
    def array(self, names: list[str], convert: Convert, like: Any, roles: Roles) -> da.Array:
        """What `convert` makes of the columns: an array such as the empty `like`."""

    def kept(self, names: list[str]) -> KeptColumns:
        return KeptColumns(common_schema(self.columns.kinds, names), self.pieces, self.sizes)

    def dataset(self, options: ReadOptions, roles: Roles | None = None) -> Dataset:
        roles = roles or choose_roles(self.columns, options)
        shape, is_sparse = (sum(self.sizes), roles.width), roles.stored_values is not None
        require_within_limits(self.columns.name, shape, is_sparse=is_sparse)
        weights = names = None
        if roles.weights is not None:
            weights = self.array([roles.weights], _to_weights, np.empty(0), roles)
        key, dtype = _choose_key(self, roles.keys, named=options.id_column is not None)
        if key:
            names = self.array(list(key), partial(ids.to_ids, dtype), np.empty(0, dtype), roles)
        if (kept := listed(options.keep)) == ["all"]:
            kept = [c for c in roles.kept if (c,) != key and not ids.is_unnamed(c)]
        return Dataset(
            _rows(self, roles), weights, names, roles.features, self.columns.name, self.in_memory,
            id_column=ids.label(key) if key else None,
            extra=self.kept(list(dict.fromkeys(kept))) if options.keep else None,
            texts=self.kept([options.text_column]) if options.text_column else None,
        )  # fmt: skip


def _rows(table: Table, roles: Roles) -> da.Array:
    if roles.stored_values is not None:
        convert = partial(vectors.to_sparse, roles.width)
        return table.array(roles.features, convert, csr_array((0, roles.width)), roles)
    kinds = {kind for name in roles.features for kind in table.columns.kinds[name]}
    dtype = np.result_type(*map(vectors.numpy_type, kinds))
    convert = partial(vectors.to_matrix, roles.shapes, dtype)
    return table.array(roles.features, convert, np.empty((0, roles.width), dtype), roles)


def _to_weights(table: Any) -> np.ndarray:
    return vectors.to_matrix([()], np.dtype(np.float64), table)[:, 0]


def _choose_key(table: Table, keys: list[Key], named: bool) -> tuple[Key, np.dtype]:
    """The first key that does not repeat, and the dtype of its ids. One that is named may."""
    for key in keys:
        schema = common_schema(table.columns.kinds, key)
        seen = concatenated(table.heads(list(key), {0: min(table.sizes[0], _FIRST_ROWS)}), schema)
        is_settled = ids.id_type(seen).kind == "O" if named else ids.repeats(seen)
        if len(seen) < sum(table.sizes) and not is_settled:
            limit = min(_SURVEY_ROWS, len(seen) * _SURVEY_BYTES // max(1, seen.nbytes))
            counts = _spread(table.sizes, max(limit, _FIRST_ROWS))
            seen = concatenated(table.heads(list(key), counts), schema)
        seen = seen.combine_chunks()
        if named or not ids.repeats(seen):
            return key, ids.id_type(seen)
    return (), np.dtype(object)


def _spread(sizes: list[int], limit: int) -> dict[int, int]:
    """All rows if they are within the limit, else the starts of evenly spaced pieces."""
    if sum(sizes) <= limit:
        return dict(enumerate(sizes))
    chosen = np.unique(np.linspace(0, len(sizes) - 1, _SURVEY_PLACES).astype(int)).tolist()
    return {i: min(sizes[i], limit // len(chosen)) for i in chosen}
