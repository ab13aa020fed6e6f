"""The same rows, written in every form by that form's own library."""

import anndata
import h5py
import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pytest
import rasterio
import safetensors.numpy
import scipy.sparse as sp
import xarray as xr
import zarr


def lists(rows, kind):
    return pa.array(list(rows), kind)


def write_parquet(kind):
    def write(path, rows):
        table = pa.table({"vector": lists(rows, kind(rows.shape[1]))})
        pq.write_table(table, path, row_group_size=len(rows) // 7)

    return write


def write_folder(suffix, write):
    """Uneven parts, whose numbers do not sort as text."""

    def write_parts(path, rows):
        path.mkdir()
        (path / "README.txt").write_text("parts")
        (path / "_SUCCESS").touch()
        for number, part in zip((1, 2, 3, 10), np.split(rows, [3, 3, 50]), strict=True):
            write(path / f"part_{number}{suffix}", part)

    return write_parts


def write_hdf5(**layout):
    def write(path, rows):
        with h5py.File(path, "w", userblock_size=512) as file:
            file.create_dataset("deep/rows", data=rows, **layout)

    return write


def write_vecs(path, rows):
    lengths = np.full((len(rows), 1), rows.shape[1], "<i4")
    values = rows.astype("<f4" if path.suffix == ".fvecs" else "u1")
    np.hstack([lengths.view(values.dtype), values]).tofile(path)


def write_bin(path, rows):
    values = rows.astype("<f4" if path.suffix == ".fbin" else "u1")
    path.write_bytes(np.array(rows.shape, "<u4").tobytes() + values.tobytes())


def write_mat(path, rows):
    path.write_text("".join(f"{value}\n" for value in (*rows.shape, *rows.flat)))


def frame(rows):
    return pd.DataFrame(rows).add_prefix("x")


def vectors(rows):
    return pa.table({"vector": lists(rows, pa.list_(pa.float32(), rows.shape[1]))})


def write_stream(path, rows):
    with pa.ipc.new_stream(path, vectors(rows).schema) as stream:
        stream.write_table(vectors(rows), 9)


def write_json_lines(path, rows):
    pd.DataFrame({"vector": rows.tolist()}).to_json(path, orient="records", lines=True)


def write_huggingface(path, rows):
    pytest.importorskip("datasets").Dataset(vectors(rows)).save_to_disk(path, num_shards=3)


def write_lance(path, rows):
    pytest.importorskip("lance").write_dataset(vectors(rows), path, max_rows_per_file=37)


def write_delta(path, rows):
    for mode, part in (("append", rows[:9]), ("overwrite", rows[:30]), ("append", rows[30:])):
        pytest.importorskip("deltalake").write_deltalake(path, vectors(part), mode=mode)


def write_zipped_zarr(path, rows):
    with zarr.storage.ZipStore(path, mode="w") as store:
        zarr.create_array(store, data=rows, chunks=(30, 4))


def write_safetensors(path, rows):
    safetensors.numpy.save_file({"bias": rows[:1, 0].copy(), "rows": rows}, path)


def in_bfloat16(write):
    """It holds every whole number up to 256."""
    return lambda path, rows: write(path, rows.astype(ml_dtypes.bfloat16))


def write_tensorstore(path, rows):
    """Zarr's bytes under TensorStore's name for their type."""
    zarr.create_array(path, data=rows.view("u2"), chunks=(30, 4), shards=(60, 8))
    metadata = path / "zarr.json"
    metadata.write_text(metadata.read_text().replace('"uint16"', '"bfloat16"'))


def write_geotiff(path, cube, **profile):
    count, height, width = cube.shape
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 5e5, 0, -30, 46e5)}
    size = {"count": count, "height": height, "width": width, "dtype": cube.dtype}
    with rasterio.open(path, "w", "GTiff", **size, **place | profile) as raster:
        raster.write(cube)


def write_pixels(path, rows):
    write_geotiff(path, rows.T.reshape(rows.shape[1], -1, 5), compress="lzw", blockysize=3)


# A file name, and what writes float32 rows of whole numbers from 0 to 255 there.
FORMS = {
    "v3.zarr": lambda path, rows: zarr.create_array(path, data=rows, chunks=(30, 4)),
    "v2.zarr": lambda path, rows: zarr.create_array(path, data=rows, zarr_format=2),
    "sharded.zarr": lambda path, rows: zarr.create_array(
        path, data=rows, chunks=(10, 99), shards=(40, 99)
    ),
    "rows.zarr.zip": write_zipped_zarr,
    "list.parquet": write_parquet(lambda _: pa.list_(pa.float32())),
    "large.parquet": write_parquet(lambda _: pa.large_list(pa.float64())),
    "fixed.parquet": write_parquet(lambda width: pa.list_(pa.float32(), width)),
    "parquet-parts": write_folder(".parquet", lambda path, rows: frame(rows).to_parquet(path)),
    "half.npy": lambda path, rows: np.save(path, rows.astype(np.float16)),
    "fortran.npy": lambda path, rows: np.save(path, np.asfortranarray(rows, ">f8")),
    "npy-parts": write_folder(".npy", np.save),
    "dense.npz": lambda path, rows: np.savez_compressed(path, rows=rows, labels=rows[:, 0]),
    "sparse.npz": lambda path, rows: sp.save_npz(path, sp.csc_matrix(rows)),
    "plain.h5": write_hdf5(),
    "gzip.h5": write_hdf5(chunks=(9, 4), compression="gzip"),
    "dense.h5ad": lambda path, rows: anndata.AnnData(rows).write_h5ad(path),
    "sparse.h5ad": lambda path, rows: anndata.AnnData(sp.csr_matrix(rows)).write_h5ad(path),
    "anndata.zarr": lambda path, rows: anndata.AnnData(sp.csr_matrix(rows)).write_zarr(path),
    "rows.nc": lambda path, rows: xr.DataArray(rows, name="v").to_netcdf(path, engine="h5netcdf"),
    "rows.safetensors": write_safetensors,
    "safetensors-parts": write_folder(".safetensors", write_safetensors),
    "bfloat16.safetensors": in_bfloat16(write_safetensors),
    "bfloat16.npy": in_bfloat16(np.save),
    "bfloat16.npz": in_bfloat16(np.savez),
    "bfloat16.h5": in_bfloat16(lambda path, rows: write_hdf5()(path, rows.view("V2"))),
    "bfloat16.zarr": in_bfloat16(write_tensorstore),
    "rows.tif": write_pixels,
    "rows.fvecs": write_vecs,
    "rows.bvecs": write_vecs,
    "rows.fbin": write_bin,
    "rows.u8bin": write_bin,
    "indexed.csv": lambda path, rows: pd.DataFrame(rows).to_csv(path),
    "german.csv": lambda path, rows: frame(rows).to_csv(path, sep=";", decimal=",", index=False),
    "bare.tsv": lambda path, rows: np.savetxt(path, rows, delimiter="\t"),
    "rows.csv.gz": lambda path, rows: frame(rows).to_csv(path),
    "csv-parts": write_folder(".csv", lambda path, rows: frame(rows).to_csv(path, index=False)),
    "printed.csv": lambda path, rows: pd.DataFrame({"v": list(rows)}).to_csv(path),
    "rows.feather": lambda path, rows: feather.write_feather(frame(rows), path, chunksize=30),
    "plain.arrow": lambda path, rows: feather.write_feather(vectors(rows), path, "uncompressed"),
    "stream.arrow": write_stream,
    "rows.jsonl.gz": write_json_lines,
    "jsonl-parts": write_folder(".jsonl", write_json_lines),
    "huggingface": write_huggingface,
    "rows.lance": write_lance,
    "delta": write_delta,
    "rows.mat": write_mat,
    "savetxt.mat": lambda path, rows: np.savetxt(path, [*rows.shape, *rows.flat]),
}
