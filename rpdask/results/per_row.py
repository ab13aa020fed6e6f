"""Values for each row in a Zarr group, laid out as the source was: a vector, or an N-D map."""

from math import prod

import dask.array as da

from rpdask.io.arrays.grids import slabs
from rpdask.io.chunking import even_runs, with_row_chunks
from rpdask.io.dataset import Dataset
from rpdask.io.location import Location
from rpdask.results.stores import VECTOR_ROWS, array_writes


def row_writes(at: Location, values: da.Array, dataset: Dataset, *more: str) -> da.Array:
    """The tasks that store `values`, whose dimensions after the first are named by `more`."""
    if dataset.grid is None:
        return array_writes(at, values, ("row", *more))
    shape = dataset.grid.shape
    chunk = slabs(shape, max(1, VECTOR_ROWS // prod(values.shape[1:])))
    # Cut at the edges of the chunks first, so that the reshape moves nothing.
    sizes = [1]
    for length, step in zip(shape, chunk, strict=True):
        sizes = [size * run for size in sizes for run in even_runs(length, step)]
    shaped = with_row_chunks(values, tuple(sizes)).reshape(*shape, *values.shape[1:])
    dimensions, attrs = (*dataset.grid.dimensions, *more), dataset.grid.attrs
    attrs = dataset.grid.attrs_for(values.dtype) if at.basename == "labels" else attrs
    return array_writes(at, shaped, dimensions, chunk + values.shape[1:], attrs)


def write_coordinates(group: Location, dataset: Dataset) -> None:
    if dataset.grid is not None and dataset.grid.coords:
        import xarray

        coordinates = xarray.Dataset(coords=dataset.grid.coords).drop_encoding().compute()
        ours = {child.basename for child in group.children()}
        coordinates = coordinates.rename_vars({c: f"{c}_" for c in coordinates.coords if c in ours})
        coordinates.to_zarr(group.store(), mode="a", consolidated=False, zarr_format=3)
