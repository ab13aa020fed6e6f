"""Rows written out again: well-chunked Zarr, a GeoTIFF, or tinyBLAS text."""

from typing import Any

import dask.array as da
import numpy as np
import zarr

from rpdask.graphs.blocks import map_rows, tree_reduce
from rpdask.graphs.run import compute
from rpdask.io import open_dataset
from rpdask.io.arrays.in_memory import is_sparse
from rpdask.io.chunking import block_rows
from rpdask.io.dataset import Dataset
from rpdask.io.location import Location
from rpdask.nearest.sparse import dense
from rpdask.results import rasters
from rpdask.results.marks import MAT_MARK
from rpdask.results.ragged import CSR, csr_writes, write_csr_part
from rpdask.results.records import apart_from
from rpdask.results.staging import claim, location_of, staged
from rpdask.results.stores import array_writes, seal, staged_group, write_array, write_coordinates

KIND = "rows"
# A block takes several times its bytes as text, so it is printed in parts.
_PIECES_OF_TEXT = 64


def write_rows(path: Any, source: Any, beside: dict[str, np.ndarray] | None = None) -> None:
    """Store anything that `open_dataset` takes. A Zarr group also keeps the arrays in `beside`."""
    dataset, suffix = open_dataset(source), location_of(path).suffix
    if suffix != ".zarr":
        with staged(path, inputs=dataset.locations) as file:
            (_write_mat if suffix == ".mat" else _write_raster)(file, dataset)
        return
    with claim(path, inputs=dataset.locations) as output, staged_group(output) as group:
        dimensions = apart_from(dataset.grid.dimensions if dataset.grid else (), "row", "feature")
        if is_sparse(dataset.rows):
            writes = _sparse_writes(group / "rows", dataset, output.scratch)
        else:
            chunks = block_rows(width := dataset.rows.shape[1]), width
            facts = {"columns": dataset.columns}
            writes = [array_writes(group / "rows", dataset.rows, dimensions, chunks, facts)]
        read = {"array": "rows"}
        for option, name in (("id_column", "ids"), ("weights", "weights")):
            if (vector := getattr(dataset, name)) is not None:
                writes.append(array_writes(group / name, vector, dimensions[:1]))
                read[option] = name
        compute("write", *writes, rows=dataset.rows.shape[0])
        for name, values in (beside or {}).items():
            axes = ["row"] if values.shape == dataset.rows.shape[:1] else [f"{name}_0", "feature"]
            write_array(group / name, values, axes[: values.ndim])
        write_coordinates(group, dataset)
        grid = dataset.grid and {**vars(dataset.grid), "coords": bool(dataset.grid.coords)}
        seal(group, KIND, {"run": {}}, read=read, grid=grid)


def _sparse_writes(at: Location, dataset: Dataset, scratch: Location) -> list[da.Array]:
    """CSR in anndata's layout."""
    rows = dataset.rows
    counts = map_rows("rpdask-write", _leave_part, rows, scratch)
    total = tree_reduce("rpdask-write", counts, np.concatenate)
    nonzeros = compute("write", total, rows=rows.shape[0])[0].item()
    facts = {**CSR, "shape": list(map(int, rows.shape)), "columns": dataset.columns}
    zarr.create_group(at.store(), attributes=facts)
    return csr_writes(scratch, at, rows.dtype, np.int64, np.array(rows.chunks[0]), nonzeros)


def _leave_part(start: int, block: Any, scratch: Location) -> np.ndarray:
    write_csr_part(scratch, start, block.data, block.indices.astype(np.int64), block.indptr)
    return np.array([block.nnz])


def _write_raster(file: Location, dataset: Dataset) -> None:
    raster, rows = rasters.RasterWriter(file, dataset), dataset.rows
    compute("write", raster.writes(rows), rows=rows.shape[0])
    raster.finish(np.nan if rows.dtype.kind == "f" else None, dataset.columns)


def _write_mat(file: Location, dataset: Dataset) -> None:
    rows, step = dataset.rows, block_rows(_PIECES_OF_TEXT * dataset.rows.shape[1])
    # Nine significant digits restore a float32, and the shortest exact form any other number.
    line = "\n%.9g" if rows.dtype.kind == "b" or rows.dtype.str[1:] in ("f2", "f4") else "\n%r"
    with file.open("wb") as stream:
        stream.write(b"%d\n%d" % rows.shape)
        for block in rows.blocks:
            (values,) = compute("write", block, rows=block.shape[0])
            for start in range(0, len(block), step):
                piece = dense(values[start : start + step]).ravel().tolist()
                stream.write((line * len(piece) % tuple(piece)).encode())
        stream.write(MAT_MARK)
