"""Rows, and what a source says about them."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import dask.array as da

from rpdask.io.arrays.in_memory import is_sparse
from rpdask.io.chunking import block_rows, regroup, slabs
from rpdask.io.location import Location

if TYPE_CHECKING:
    from rpdask.io.tables.kept import KeptColumns


@dataclass(frozen=True)
class Grid:
    """The dimensions of an N-D array that were flattened into rows."""

    shape: tuple[int, ...]
    dimensions: tuple[str, ...]
    # xarray's coordinates on those dimensions; None for a plain array.
    coords: Any = None
    # Attributes that place the grid on the earth, for every array that is laid out on it.
    attrs: dict[str, Any] = field(default_factory=dict)

    def attrs_for(self, dtype: Any) -> dict[str, Any]:
        """Labels mark no data with -1. As _FillValue, xarray would turn them to floats."""
        return {**self.attrs, "nodata": -1} if self.attrs and dtype.kind == "i" else self.attrs


@dataclass(frozen=True)
class Dataset:
    rows: da.Array
    # Both are vectors on the row chunks of `rows`.
    weights: da.Array | None = None
    ids: da.Array | None = None
    columns: list[str] | None = None
    name: str = "X"
    # The data is in this process, so threads serve better than workers.
    in_memory: bool = False
    grid: Grid | None = None
    # The files or stores that the rows are read from.
    locations: tuple[Location, ...] = field(default=(), repr=False)
    # Where the ids are from, in words for a summary.
    id_column: str | None = None
    # The files whose row of totals was left out.
    dropped_totals: tuple[str, ...] = ()
    # The columns that the option `keep` names.
    extra: KeptColumns | None = None
    # The one that `text_column` names.
    texts: KeptColumns | None = None

    def unflatten(self, per_row: Any) -> Any:
        """A value for each row, laid out in the source's other dimensions."""
        if self.grid is None:
            return per_row
        shaped = per_row.reshape(self.grid.shape)
        if self.grid.coords is None:
            return shaped
        import xarray

        attrs = self.grid.attrs_for(shaped.dtype)
        return xarray.DataArray(shaped, self.grid.coords, self.grid.dimensions, attrs=attrs)


def flattened(dataset: Dataset, axis: int | str) -> Dataset:
    """An N-D array as rows: `axis` holds the features, and the others count the rows."""
    array = dataset.rows
    if not isinstance(axis, int) or not -array.ndim <= axis < array.ndim:
        raise ValueError(
            f"{dataset.name} has no dimension {axis!r}: give feature_dim as an axis number "
            f"of its shape {array.shape}"
        )
    if is_sparse(array) and axis % 2 == 0:
        raise ValueError(f"{dataset.name} is sparse, so its features must be its columns")
    array = da.moveaxis(array, axis, -1)
    shape, width = array.shape[:-1], array.shape[-1]
    if len(shape) > 1:
        grid = Grid(shape, tuple(f"dim_{i}" for i in range(len(shape))))
        dataset = replace(dataset, grid=dataset.grid or grid)
        array = array.rechunk((*slabs(shape, block_rows(width)), -1), method="tasks")
        array = array.reshape(-1, width)
    return replace(dataset, rows=regroup(array, block_rows(width)) if shape else array)
