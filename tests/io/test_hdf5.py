import fsspec
import h5py
import hdf5plugin
import numpy as np
import pytest

from rpdask.io import open_array, open_dataset

ROWS = np.arange(1, 17, dtype=np.float32).reshape(8, 2)


@pytest.fixture
def virtual(tmp_path):
    """ROWS, with a half in each of two other files."""
    layout = h5py.VirtualLayout(ROWS.shape, ROWS.dtype)
    for i, half in enumerate(np.split(ROWS, 2)):
        with h5py.File(tmp_path / f"half{i}.h5", "w") as file:
            file["x"] = half
        layout[4 * i : 4 * i + 4] = h5py.VirtualSource(f"half{i}.h5", "x", half.shape)
    with h5py.File(tmp_path / "all.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
        file["linked"] = h5py.ExternalLink("half0.h5", "/")
    return tmp_path / "all.h5"


def test_values_in_other_files(virtual, client):
    np.testing.assert_array_equal(open_array(virtual, array="x"), ROWS)
    np.testing.assert_array_equal(open_array(virtual, array="linked/x"), ROWS[:4])


@pytest.mark.parametrize("fault", ["gone", "renamed", "short", "half-written"])
def test_a_virtual_dataset_needs_all_of_its_sources(virtual, fault):
    (source := virtual.with_name("half1.h5")).unlink()
    if fault != "gone":
        with h5py.File(source, "w") as file:
            shape = (2 if fault == "short" else 4, 2)
            array = file.create_dataset(
                "y" if fault == "renamed" else "x", shape, "f4", chunks=(2, 2)
            )
            array[:2] = 1
    with pytest.raises(ValueError, match=r"half1\.h5.*fill_missing"):
        open_array(virtual, array="x")


def test_rows_that_no_source_gives(virtual):
    layout = h5py.VirtualLayout((9, 2), "f4")
    layout[:8] = h5py.VirtualSource(".", "x", ROWS.shape)
    with h5py.File(virtual, "a") as file:
        file.create_virtual_dataset("longer", layout)
    with pytest.raises(ValueError, match="none of its sources give"):
        open_array(virtual, array="longer")
    assert open_array(virtual, array="longer", fill_missing=True).sum().compute() == ROWS.sum()


@pytest.mark.parametrize("array", ["x", "linked/x"])
def test_other_files_are_refused_at_a_url(virtual, array):
    fsspec.filesystem("memory").put(str(virtual), url := f"memory://{virtual}")
    with pytest.raises(ValueError, match=r"all\.h5"):
        open_array(url, array=array, fill_missing=True)


def test_a_file_being_written_is_checked_too(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("x", (8, 2), "f4", chunks=(2, 2))[:4] = 1
        with pytest.raises(ValueError, match="rows 4 to 5 and 1 more"):
            open_array(file)


def test_a_declared_fill_marks_unwritten_rows_as_invalid(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        array = file.create_dataset("x", (4, 2), "i2", chunks=(2, 2), fillvalue=-1)
        array[:2], file["w"] = [[0, 2], [4, 6]], [2, 2, 2, 2]
        array.attrs.update(_FillValue=np.int16([-1]), scale_factor=np.float32([0.5]))
    dataset = open_dataset(tmp_path / "x.h5", weights="w", nodata=2)
    expected = [[0, np.nan], [np.nan, 3], [np.nan] * 2, [np.nan] * 2]
    np.testing.assert_array_equal(dataset.rows, expected)
    assert dataset.rows.dtype == np.float32 and dataset.weights.compute().tolist() == [2] * 4


def test_a_filter_plugin_reaches_the_workers(tmp_path, client):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("x", data=ROWS.repeat(99, 0), compression=hdf5plugin.Zstd())
    np.testing.assert_array_equal(open_array(tmp_path / "x.h5").compute(), ROWS.repeat(99, 0))


def test_links_that_lead_nowhere_or_back_up(tmp_path):
    with h5py.File(path := tmp_path / "x.h5", "w") as file:
        file["x"], file["lost"] = np.ones((3, 2)), h5py.SoftLink("/none")
        file["group/up"] = h5py.SoftLink("/")
    assert open_array(path).shape == (3, 2)


def test_a_short_raw_file_beside_it_is_refused(tmp_path):
    with h5py.File(path := tmp_path / "x.h5", "w") as file:
        raw = [(str(tmp_path / "raw.bin"), 0, h5py.h5f.UNLIMITED)]
        file.create_dataset("x", (4, 2), "f4", external=raw)[:2] = 1
    with pytest.raises(ValueError, match=r"raw\.bin, which is too short"):
        open_array(path)
    with h5py.File(path, "r+") as file:
        file["x"][2:] = 1
    assert open_array(path).sum().compute() == 8


def test_elements_that_are_arrays_are_refused_by_name(tmp_path):
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file.create_dataset("x", (len(ROWS),), ("f4", (2,)))[...] = ROWS
    with pytest.raises(ValueError, match="an array in each element"):
        open_array(tmp_path / "rows.h5", array="x")
