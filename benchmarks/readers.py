"""Each reader against its format's own library, on one thread, from the page cache.

Both read the same blocks of rows into NumPy or SciPy arrays. "Reader" opens the source and calls
its read tasks in a loop; "with Dask" also has Dask build and schedule a pass over the blocks.
Memory is the growth of a fresh process that reads a quarter of the rows, and of one that reads all.
"""

import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import anndata
import dask
import h5py
import ml_dtypes
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import rasterio
import safetensors.numpy
import scipy.sparse as sp
import zarr

from benchmarks.harness import arguments, best_times, hardware, print_table, timed
from rpdask.graphs.blocks import map_rows, tree_reduce
from rpdask.graphs.run import compute
from rpdask.io import open_array
from rpdask.io.chunking import block_rows

WIDTH = 128
BLOCK = block_rows(WIDTH)


def by_blocks(array):
    for start in range(0, array.shape[0], BLOCK):
        array[start : start + BLOCK]


def write_zarr(path, rows, chunks=(BLOCK, WIDTH), **layout):
    zarr.create_array(path, data=rows, chunks=chunks, **layout)


def read_zarr(path):
    with zarr.config.set({"async.concurrency": 1}):
        by_blocks(zarr.open_array(path, mode="r"))


def write_parquet(path, rows, as_list):
    vectors = pa.FixedSizeListArray.from_arrays(rows.ravel(), WIDTH).cast(pa.list_(pa.float32()))
    columns = {"vector": vectors} if as_list else {f"x{i}": rows[:, i] for i in range(WIDTH)}
    pq.write_table(pa.table(columns), path, row_group_size=BLOCK, use_dictionary=False)


def read_parquet(path):
    with pq.ParquetFile(path) as file:
        for group in range(file.num_row_groups):
            table = file.read_row_group(group, use_threads=False)
            if table.num_columns == 1:
                table[0].chunk(0).flatten().to_numpy()
            else:
                table.to_batches()[0].to_tensor(row_major=False).to_numpy()


def write_hdf5(path, rows, **layout):
    with h5py.File(path, "w") as file:
        file.create_dataset("rows", data=rows, **layout)


def read_hdf5(path):
    with h5py.File(path) as file:
        by_blocks(file["rows"])


def write_h5ad(path, rows):
    anndata.AnnData(sp.csr_matrix(rows * (rows > 0.5))).write_h5ad(path)


def read_h5ad(path):
    with h5py.File(path) as file:
        by_blocks(anndata.io.sparse_dataset(file["X"]))


def write_fvecs(path, rows):
    np.hstack([np.full((len(rows), 1), WIDTH, "<i4").view("<f4"), rows]).tofile(path)


def write_fbin(path, rows):
    with path.open("wb") as file:
        np.array(rows.shape, "<u4").tofile(file)
        rows.tofile(file)


def read_raw(path):
    with path.open("rb") as file:
        while np.fromfile(file, np.float32, BLOCK * WIDTH).size:
            pass


def write_safetensors(path, rows, dtype=np.float32):
    safetensors.numpy.save_file({"rows": rows.astype(dtype, copy=False)}, path)


def read_safetensors(path):
    with safetensors.safe_open(path, "np") as file:
        tensor = file.get_slice("rows")
        for start in range(0, count := tensor.get_shape()[0], BLOCK):
            tensor[start : min(count, start + BLOCK)].astype(np.float32, copy=False)


def write_geotiff(path, rows, **layout):
    """The same number of values, as an image of 8 bands that is 2048 pixels wide."""
    cube = rows.reshape(8, -1, 2048)
    size = {"count": 8, "height": cube.shape[1], "width": 2048, "dtype": cube.dtype}
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine.scale(30, -30)}
    with rasterio.open(path, "w", "GTiff", **size, **place, **layout) as raster:
        raster.write(cube)


def read_geotiff(path):
    with rasterio.open(path) as raster:
        for top in range(0, raster.height, 256):
            raster.read(window=((top, top + 256), (0, 2048)), masked=raster.nodata is not None)


# Form: its suffix, what writes it, and its library's way to read it.
FORMS = {
    "Zarr, zstd": (".zarr", write_zarr, read_zarr),
    "Zarr, uncompressed": (".zarr", partial(write_zarr, compressors=None), read_zarr),
    "Zarr v2": (".zarr", partial(write_zarr, zarr_format=2), read_zarr),
    "Zarr, 100-row chunks": (".zarr", partial(write_zarr, chunks=(100, WIDTH)), read_zarr),
    "Zarr, sharded": (
        ".zarr",
        partial(write_zarr, chunks=(BLOCK // 8, WIDTH), shards=(2 * BLOCK, WIDTH)),
        read_zarr,
    ),
    "Parquet, list column": (".parquet", partial(write_parquet, as_list=True), read_parquet),
    "Parquet, plain columns": (".parquet", partial(write_parquet, as_list=False), read_parquet),
    ".npy": (".npy", np.save, read_raw),
    "HDF5, contiguous": (".h5", write_hdf5, read_hdf5),
    "HDF5, chunked": (".h5", partial(write_hdf5, chunks=(1024, WIDTH)), read_hdf5),
    "AnnData, CSR": (".h5ad", write_h5ad, read_h5ad),
    "safetensors": (".safetensors", write_safetensors, read_safetensors),
    "safetensors, bfloat16": (
        ".safetensors",
        partial(write_safetensors, dtype=ml_dtypes.bfloat16),
        read_safetensors,
    ),
    "GeoTIFF, strips": (".tif", write_geotiff, read_geotiff),
    "GeoTIFF, strips, by band": (".tif", partial(write_geotiff, interleave="band"), read_geotiff),
    "GeoTIFF, tiles": (".tif", partial(write_geotiff, tiled=True), read_geotiff),
    "GeoTIFF, zstd tiles, nodata": (
        ".tif",
        partial(write_geotiff, tiled=True, compress="zstd", zstd_level=1, nodata=-9999),
        read_geotiff,
    ),
    ".fvecs": (".fvecs", write_fvecs, read_raw),
    ".fbin": (".fbin", write_fbin, read_raw),
}


def resident(start, block):
    return np.array([psutil.Process().memory_info().rss])


def run_read_tasks(path):
    for task in open_array(path).dask.values():
        task({})


def read_with_rpdask(path, visit=lambda start, block: np.zeros(1)):
    visits = tree_reduce("visit", map_rows("visit", visit, open_array(path)), np.concatenate)
    with dask.config.set(scheduler="synchronous"):
        return compute("read", visits)[0].item()


def memory_growth(path):
    before = psutil.Process().memory_info().rss
    return (read_with_rpdask(path, resident).max() - before) / 2**20


def compare(folder, rows, names):
    for name in names:
        suffix, write, read = FORMS[name]
        (scratch := folder / "form").mkdir()
        write(path := scratch / f"all{suffix}", rows)
        write(quarter := scratch / f"quarter{suffix}", rows[: len(rows) // 4])
        ways = (read, run_read_tasks, read_with_rpdask)
        theirs, ours, scheduled = best_times([partial(way, path) for way in ways], 8)[:, 0]
        with ProcessPoolExecutor(2, get_context("forkserver"), max_tasks_per_child=1) as pool:
            growth = list(pool.map(memory_growth, (quarter, path)))
        shutil.rmtree(scratch)
        ratios = (f"{theirs / seconds:.0%}" for seconds in (ours, scheduled))
        yield name, rows.nbytes / 1e6 / theirs, rows.nbytes / 1e6 / ours, *ratios, *growth


def open_many_chunks(folder, count):
    """The seconds to open a Zarr array of `count` chunks, each a block."""
    layout = {"zarr_format": 2, "dtype": "f4", "chunks": (BLOCK, WIDTH)}
    zarr.create_array(folder / "many.zarr", shape=(count * BLOCK, WIDTH), **layout)
    for i in range(count):
        (folder / f"many.zarr/{i}.0").touch()
    return timed(partial(open_array, folder / "many.zarr"))[0]


def main():
    parser = arguments(__doc__)
    parser.add_argument("--forms", nargs="+", default=list(FORMS), choices=FORMS, metavar="FORM")
    parser.add_argument("--blocks", type=int, default=16, help="the data's size, in 16 MiB blocks")
    args = parser.parse_args()
    count = 4096 if args.quick else args.blocks * BLOCK
    rows = np.random.default_rng(0).standard_normal((count, WIDTH), np.float32)
    get_context("forkserver").set_forkserver_preload(
        ["anndata", "h5py", "pyarrow.parquet", "rioxarray", "zarr", "rpdask.io.opening"]
    )
    print(f"{count:,} x {WIDTH} float32 on {hardware()}\n")
    with tempfile.TemporaryDirectory() as folder:
        speeds = ["Library, MB/s", "Reader, MB/s", "Ratio", "With Dask"]
        header = ["Form", *speeds, "MiB at n / 4", "MiB at n"]
        print_table(header, compare(Path(folder), rows, args.forms))
        chunks = 1000 if args.quick else 100_000
        print_table(
            ["Zarr chunks", "Seconds to open"], [(chunks, open_many_chunks(Path(folder), chunks))]
        )


if __name__ == "__main__":
    main()
