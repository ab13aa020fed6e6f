import sys

import anndata
import cloudpickle
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
import zarr

from rpdask.io import open_array, open_dataset
from rpdask.results.rows import write_rows
from tests.io.forms import FORMS

pytestmark = pytest.mark.filterwarnings("ignore:Writing zarr v2 data")
ROWS = np.random.default_rng(0).integers(0, 256, (100, 6)).astype(np.float32)


def dense(rows):
    values = rows.compute()
    return values.toarray() if sp.issparse(values) else values


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_rows_on_workers(tmp_path, name, client, small_blocks):
    FORMS[name](tmp_path / name, ROWS)
    rows = open_array(tmp_path / name)
    assert rows.chunks[1] == (6,) and min(rows.chunks[0]) > 0 and rows.npartitions > 1
    assert dense(rows.blocks[0]).dtype == rows.dtype
    np.testing.assert_array_equal(dense(rows), ROWS)


@pytest.mark.parametrize(
    "name",
    [
        "list.parquet",
        "plain.arrow",
        "stream.arrow",
        "rows.jsonl.gz",
        "half.npy",
        "dense.npz",
        "plain.h5",
        "rows.safetensors",
        "rows.fvecs",
        "rows.u8bin",
        "rows.mat",
    ],
)
def test_a_truncated_file_is_refused_in_one_line(tmp_path, name):
    FORMS[name](path := tmp_path / name, ROWS)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises((ValueError, OSError), match=name) as refusal:
        open_array(path)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    "suffix",
    [
        ".csv",
        ".jsonl",
        ".arrow",
        ".parquet",
        ".npy",
        ".h5",
        ".fvecs",
        ".fbin",
        ".mat",
        ".tif",
        ".safetensors",
    ],
)
def test_an_empty_file_is_refused(tmp_path, suffix):
    (tmp_path / f"empty{suffix}").touch()
    with pytest.raises((ValueError, OSError), match=f"empty{suffix}"):
        open_array(tmp_path / f"empty{suffix}")


def test_globs_lists_and_brackets(tmp_path):
    FORMS["npy-parts"](folder := tmp_path / "parts", ROWS)
    np.testing.assert_array_equal(open_array(f"{folder}/part_*.npy"), ROWS)
    listed = open_array([folder / "part_10.npy", folder / "part_1.npy"])
    np.testing.assert_array_equal(listed, np.vstack([ROWS[50:], ROWS[:3]]))
    np.testing.assert_array_equal(open_array(folder.rename(tmp_path / "parts[1]")), ROWS)
    with pytest.raises(FileNotFoundError, match=r"\*\.npy"):
        open_array(f"{folder}/*.npy")


def test_parts_must_agree(tmp_path):
    np.save(tmp_path / "a.npy", ROWS.astype(np.float16))
    np.save(tmp_path / "b.npy", ROWS + 0.001)
    np.testing.assert_array_equal(open_array(tmp_path)[100:], ROWS + 0.001)
    np.save(tmp_path / "c.npy", ROWS[:, 1:])
    with pytest.raises(ValueError, match=r"c\.npy has shape \(100, 5\)"):
        open_array(tmp_path)
    (tmp_path / "d.csv").touch()
    with pytest.raises(ValueError, match="holds csv and npy files; set format"):
        open_array(tmp_path)


def test_format_overrides_the_name(tmp_path):
    FORMS["rows.fbin"](tmp_path / "rows.fbin", ROWS)
    path = (tmp_path / "rows.fbin").rename(tmp_path / "rows.bin")
    with pytest.raises(ValueError, match="no known format"):
        open_array(path)
    np.testing.assert_array_equal(open_array(path, format="fbin"), ROWS)


def test_a_missing_library_gives_the_install_command(tmp_path, monkeypatch):
    (tmp_path / "rows.h5").touch()
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ImportError, match=r"pip install 'rpdask\[hdf5\]'"):
        open_array(tmp_path / "rows.h5")


def test_pickles_are_never_loaded(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([[{}]]))
    with pytest.raises(ValueError, match="pickled objects"):
        open_array(tmp_path / "objects.npy")


def test_a_vecs_row_of_another_length_is_refused(tmp_path):
    FORMS["rows.fvecs"](path := tmp_path / "rows.fvecs", ROWS)
    np.memmap(path, "<i4", "r+")[7 * 40] = 5
    with pytest.raises(ValueError, match="row 40 has 5 values, not 6"):
        open_array(path).compute()


@pytest.mark.parametrize("name", ["v3.zarr", "half.npy", "fortran.npy", "plain.h5", "dense.npz"])
def test_stored_nd_arrays(tmp_path, name, small_blocks):
    cube = ROWS.reshape(3, 10, 20)
    if name == "v3.zarr":
        zarr.create_array(tmp_path / name, data=cube, chunks=(1, 4, 7))
    else:
        FORMS[name](tmp_path / name, cube)
    array = {"array": "rows"} if name == "dense.npz" else {}
    rows = open_array(tmp_path / name, feature_dim=0, **array)
    np.testing.assert_array_equal(rows, cube.reshape(3, -1).T)


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_an_open_hdf5_file(tmp_path, mode):
    FORMS["gzip.h5"](tmp_path / "rows.h5", ROWS)
    with h5py.File(tmp_path / "rows.h5", mode) as file:
        np.testing.assert_array_equal(open_array(file["deep/rows"]), ROWS)
        np.testing.assert_array_equal(open_array(file["deep"], array="rows"), ROWS)
        np.testing.assert_array_equal(open_array(file), ROWS)


@pytest.mark.parametrize("name", ["cells.h5ad", "cells.zarr", None])
def test_anndata(tmp_path, name, small_blocks):
    obs = pd.DataFrame({"mass": np.arange(100.0)}, [f"cell{i}" for i in range(100)])
    source = anndata.AnnData(sp.csr_matrix(ROWS), obs, obsm={"X_pca": ROWS[:, :2]})
    if name:
        (source.write_h5ad if name.endswith("h5ad") else source.write_zarr)(tmp_path / name)
        source = tmp_path / name
    with pytest.raises(ValueError, match="set array to one of: X, obsm/X_pca"):
        open_array(source)
    assert sp.issparse(open_array(source, array="X")._meta)
    dataset = open_dataset(source, array="obsm/X_pca", weights="mass")
    np.testing.assert_array_equal(dataset.rows, ROWS[:, :2])
    np.testing.assert_array_equal(dataset.weights, obs["mass"])
    assert dataset.ids.compute().tolist() == obs.index.tolist()


@pytest.mark.parametrize("name", ["cells.h5ad", "cells.zarr", "converted.zarr", None])
@pytest.mark.parametrize("kind", [np.array, sp.csr_matrix])
def test_anndata_columns_by_name(tmp_path, name, kind):
    source = anndata.AnnData(kind(ROWS), var=pd.DataFrame(index=list("abcdef")))[10:]
    if name == "converted.zarr":
        write_rows(tmp_path / name, source)
    elif name:
        (source.write_h5ad if name.endswith("h5ad") else source.write_zarr)(tmp_path / name)
    dataset = open_dataset(tmp_path / name if name else source, columns=["e", "b"])
    assert dataset.columns == ["e", "b"] and dataset.id_column in ("obs_names", "ids")
    np.testing.assert_array_equal(dense(dataset.rows), ROWS[10:, [4, 1]])


def test_anndata_files_with_other_variables_are_not_mixed(tmp_path):
    data = anndata.AnnData(ROWS, var=pd.DataFrame(index=list("abcdef")))
    data.write_h5ad(tmp_path / "1.h5ad")
    data[:, ::-1].copy().write_h5ad(tmp_path / "2.h5ad")
    with pytest.raises(ValueError, match="differ in their columns"):
        open_array(tmp_path)
    np.testing.assert_array_equal(open_array(tmp_path, columns=["a"]), np.tile(ROWS[:, :1], (2, 1)))


@pytest.mark.parametrize("name", ["half.npy", "rows.safetensors"])
@pytest.mark.parametrize("damage", [b"shope", b"sha'}", b'sha"]'])
def test_a_damaged_header_is_named(tmp_path, name, damage):
    FORMS[name](path := tmp_path / name, ROWS)
    path.write_bytes(path.read_bytes().replace(b"shape", damage))
    with pytest.raises(ValueError, match=f"{name}: its header is damaged"):
        open_array(path)


def test_rows_appended_to_a_npy_file_are_not_lost(tmp_path):
    with (tmp_path / "rows.npy").open("wb") as file:
        np.save(file, ROWS)
        np.save(file, ROWS)
    with pytest.raises(ValueError, match="more than one array"):
        open_array(tmp_path / "rows.npy")


def test_anndata_by_columns_is_refused(tmp_path):
    anndata.AnnData(sp.csc_matrix(ROWS)).write_h5ad(tmp_path / "cells.h5ad")
    with pytest.raises(ValueError, match="CSC"):
        open_array(tmp_path / "cells.h5ad")


def test_a_sparse_index_out_of_range_is_refused(tmp_path):
    FORMS["sparse.h5ad"](path := tmp_path / "cells.h5ad", ROWS)
    with h5py.File(path, "r+") as file:
        file["X/indices"][3] = 6
    with pytest.raises(ValueError, match=r"cells\.h5ad/X"):
        open_array(path).compute()


def test_the_originals_mat_file(outside_data):
    path = outside_data / "tiny.mat"
    np.testing.assert_array_equal(open_array(path), np.loadtxt(path)[2:].reshape(4, 3))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2\n2\n1\n2\n3\n", "states 2 rows of 2 values, but holds 3"),
        ("1\n2\n1\n2\n3\n", "states 1 rows of 2 values, but holds 3"),
        ("1\n2\n1\nabc\n", "abc"),
        ("0\n2\n", "no rows"),
        ("9" * 25 + "\n0\n", "the limit is"),
        ("1.5\n2\n", "not tinyBLAS"),
    ],
)
def test_bad_mat_files(tmp_path, text, cause):
    (tmp_path / "bad.mat").write_text(text)
    with pytest.raises(ValueError, match=rf"bad\.mat.*{cause}"):
        open_array(tmp_path / "bad.mat")


@pytest.mark.parametrize("version", ["4", "5"])
def test_a_matlab_file_is_named_as_one(tmp_path, version):
    scipy.io.savemat(tmp_path / "rows.mat", {"rows": ROWS}, format=version)
    with pytest.raises(ValueError, match="MATLAB"):
        open_array(tmp_path / "rows.mat")


def test_the_names_of_cells_stay_in_their_file_until_they_are_read(tmp_path):
    names = pd.array([f"cell-{i}" for i in range(20_000)], "string")
    cells = anndata.AnnData(np.ones((len(names), 2), "f4"), pd.DataFrame(index=names))
    with anndata.settings.override(allow_write_nullable_strings=True):
        cells.write_h5ad(tmp_path / "cells.h5ad")
    ids = open_dataset(tmp_path / "cells.h5ad").ids
    assert len(cloudpickle.dumps(ids)) < len(names)
    assert ids.compute().tolist() == list(names)
