"""The one route from a table of any format to a dataset."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from rpdask.io.dataset import Dataset
from rpdask.io.options import ReadOptions
from rpdask.io.tables import ids, vectors
from rpdask.io.tables.columns import Columns, Roles, choose_roles, listed
from rpdask.io.tables.ids import Key
from rpdask.io.tables.kept import KeptColumns, common_type, conformed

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
    def array(
        self, names: list[str], convert: Callable[[Any], Any], like: Any, roles: Roles
    ) -> da.Array:
        """What `convert` makes of the columns: an array such as the empty `like`."""

    def schema(self, names: list[str]) -> pa.Schema:
        return pa.schema((name, common_type(self.columns.kinds[name])) for name in names)

    def kept(self, names: list[str]) -> KeptColumns:
        return KeptColumns(self.schema(names), self.pieces, self.sizes)


def dataset_of(table: Table, options: ReadOptions, roles: Roles | None = None) -> Dataset:
    roles = roles or choose_roles(table.columns, options)
    weights = names = None
    if roles.weights is not None:
        weights = table.array([roles.weights], _to_weights, np.empty(0), roles)
    key, dtype = _choose_key(table, roles.keys, named=options.id_column is not None)
    if key:
        names = table.array(list(key), partial(ids.to_ids, dtype), np.empty(0, dtype), roles)
    rows, name = _rows(table, roles), table.columns.name
    dataset = Dataset(rows, weights, names, roles.features, name, table.in_memory)
    if (kept := listed(options.keep)) == ["all"]:
        kept = [c for c in roles.kept if (c,) != key and not ids.is_unnamed(c)]
    return replace(
        dataset,
        id_column=ids.label(key) if key else None,
        extra=table.kept(list(dict.fromkeys(kept))) if options.keep else None,
        texts=table.kept([options.text_column]) if options.text_column else None,
    )


def _rows(table: Table, roles: Roles) -> da.Array:
    if roles.stored_values is not None:
        from scipy.sparse import csr_array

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
        schema = table.schema(list(key))

        def survey(counts: dict[int, int], schema: pa.Schema = schema) -> pa.Table:
            return pa.concat_tables(conformed(t, schema) for t in table.heads(schema.names, counts))

        seen = survey({0: min(table.sizes[0], _FIRST_ROWS)})
        if len(seen) < sum(table.sizes) and (named or not ids.repeats(seen)):
            limit = min(_SURVEY_ROWS, len(seen) * _SURVEY_BYTES // max(1, seen.nbytes))
            is_settled = named and ids.id_type(seen).kind == "O"
            seen = seen if is_settled else survey(_spread(table.sizes, max(limit, _FIRST_ROWS)))
        if named or not ids.repeats(seen):
            return key, ids.id_type(seen)
    return (), np.dtype(object)


def _spread(sizes: list[int], limit: int) -> dict[int, int]:
    """All rows if they are within the limit, else the starts of evenly spaced pieces."""
    if sum(sizes) <= limit:
        return dict(enumerate(sizes))
    chosen = np.unique(np.linspace(0, len(sizes) - 1, _SURVEY_PLACES).astype(int)).tolist()
    return {i: min(sizes[i], limit // len(chosen)) for i in chosen}
