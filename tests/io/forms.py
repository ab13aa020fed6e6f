"""The same rows, written in every form by that form's own library."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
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


def write_zipped_zarr(path, rows):
    with zarr.storage.ZipStore(path, mode="w") as store:
        zarr.create_array(store, data=rows, chunks=(30, 4))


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
    "rows.fvecs": write_vecs,
    "rows.bvecs": write_vecs,
    "rows.fbin": write_bin,
    "rows.u8bin": write_bin,
    "indexed.csv": lambda path, rows: pd.DataFrame(rows).to_csv(path),
    "german.csv": lambda path, rows: frame(rows).to_csv(path, sep=";", decimal=",", index=False),
    "bare.tsv": lambda path, rows: np.savetxt(path, rows, delimiter="\t"),
    "rows.csv.gz": lambda path, rows: frame(rows).to_csv(path),
    "csv-parts": write_folder(".csv", lambda path, rows: frame(rows).to_csv(path, index=False)),
    "rows.mat": write_mat,
}
