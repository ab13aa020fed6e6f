import errno
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import zarr

from rpdask.io import open_array
from rpdask.results import staging
from rpdask.results.marks import kind_of
from rpdask.results.rows import write_rows
from rpdask.results.staging import check_output, claim, staged

OLD, NEW = np.zeros((4, 2)), np.ones((6, 2))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.zarr"


def overwrite(path, source):
    with claim(path, overwrite=True) as output:
        write_rows(output, source)


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_only_the_result_is_left(tmp_path):
    write_rows(out := tmp_path / "new/folder/out.zarr", OLD)
    assert os.listdir(out.parent) == ["out.zarr"] and kind_of(out) == "rows"


@pytest.mark.parametrize("one_step", [True, False])
def test_overwrite_must_be_asked_for(out, one_step, monkeypatch):
    if not one_step:
        monkeypatch.setattr(staging, "_exchange", lambda *_: False)
    write_rows(out, OLD)
    with pytest.raises(FileExistsError, match="set overwrite"):
        write_rows(out, NEW)
    overwrite(out, NEW)
    np.testing.assert_array_equal(open_array(out), NEW)
    assert os.listdir(out.parent) == ["out.zarr"]


@pytest.mark.parametrize("name", ["folder", "empty", "theirs.zarr", "a.csv", "a.parquet", "a.mat"])
def test_overwrite_replaces_nothing_but_a_result(tmp_path, name):
    (tmp_path / "empty").mkdir()
    (tmp_path / "folder").mkdir()
    zarr.create_array(tmp_path / "theirs.zarr", data=OLD)
    for file in ("folder/zarr.json", "a.csv", "a.parquet"):
        (tmp_path / file).write_text("id,label,x\n1,2,3\n")
    (tmp_path / "a.mat").write_text("1\n2\n0.5\n1.5\n")
    before = snapshot(tmp_path)
    with (
        pytest.raises(FileExistsError, match="not an rpdask result"),
        claim(tmp_path / name, overwrite=True),
    ):
        pass
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("name", ["notes.txt", "rows/notes.txt"])
def test_a_file_put_into_a_result_is_not_deleted(out, name):
    write_rows(out, OLD)
    (out / name).write_text("mine")
    with pytest.raises(FileExistsError, match=r"notes\.txt"):
        overwrite(out, NEW)
    assert (out / name).read_text() == "mine"


@pytest.mark.parametrize(
    "output", ["out.zarr", "link.zarr", "out.zarr/inner.zarr", "x/../out.zarr/"]
)
def test_the_input_is_never_the_output(tmp_path, out, output):
    write_rows(out, OLD)
    (tmp_path / "link.zarr").symlink_to(out)
    before = snapshot(tmp_path)
    for source in (out, zarr.open(out, mode="r")):
        with pytest.raises(ValueError, match="the input"):
            overwrite(f"{tmp_path}/{output}", source)
    with pytest.raises(ValueError, match="overlaps the input"):
        check_output(out, True, [out / "rows"])
    assert snapshot(tmp_path) == before


def test_an_output_below_a_file_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match=r"out\.zarr cannot be written"):
        write_rows(tmp_path / "file/out.zarr", OLD)


@pytest.mark.parametrize("error", [ValueError, OSError, KeyboardInterrupt])
def test_a_failure_leaves_nothing(tmp_path, error):
    with pytest.raises(error), staged(tmp_path / "a/b/out.csv") as new:
        new.open("wb").close()
        raise error
    assert not os.listdir(tmp_path)


def test_a_second_run_is_refused_and_harms_nothing(out):
    with claim(out) as first:
        with pytest.raises(FileExistsError, match="another run"):
            write_rows(out, OLD)
        write_rows(first, NEW)
    np.testing.assert_array_equal(open_array(out), NEW)


def test_a_run_that_lost_its_work_folder_publishes_nothing(out):
    with pytest.raises(FileNotFoundError), claim(out) as output, staged(output) as new:
        shutil.rmtree(output.work.path)
        new.make_folder()
    assert not out.exists()


def test_checkpoints_outlive_an_interruption_only(out):
    with pytest.raises(KeyboardInterrupt), claim(out) as output:
        output.checkpoint("abc")["sketch"] = {"sums": NEW}
        output.checkpoint("abc")["cut off"] = {"sums": NEW}
        os.truncate((output.work / "passes-abc/cut off.npz").path, 200)
        raise KeyboardInterrupt
    with claim(out) as output:
        assert output.checkpoint("abc").get("cut off") is None
        assert output.checkpoint("other").get("sketch") is None
        np.testing.assert_array_equal(output.checkpoint("abc").get("sketch")["sums"], NEW)
        with pytest.raises(TypeError, match="pickle"):
            output.checkpoint("abc")["objects"] = {"sums": np.array([{}])}
    assert not os.listdir(out.parent)


def test_a_replacement_cut_off_between_its_renames_is_undone(out):
    write_rows(out, OLD)
    (work := out.with_name(".out.zarr.rpdask-work")).mkdir()
    out.rename(work / "previous")
    with pytest.raises(FileExistsError):
        write_rows(out, NEW)
    np.testing.assert_array_equal(open_array(out), OLD)


STALLED_RUN = """
import sys, numpy
from rpdask.results import rows, staging
rows.seal = lambda *args, **kwargs: (print("written", flush=True), sys.stdin.read())
with staging.claim(sys.argv[1], overwrite=True) as output:
    output.checkpoint("key")["pilot"] = {"mean": numpy.ones(2)}
    rows.write_rows(output, numpy.ones((9, 2)))
"""


def test_a_killed_run_keeps_the_earlier_result_and_its_checkpoints(out):
    write_rows(out, OLD)
    before, command = snapshot(out), [sys.executable, "-c", STALLED_RUN, out]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        try:
            assert run.stdout.readline() == b"written\n"
            with pytest.raises(FileExistsError, match="another run"):
                overwrite(out, NEW)
        finally:
            run.kill()
    assert snapshot(out) == before
    with claim(out, overwrite=True) as output:
        assert list(output.checkpoint("key").get("pilot")) == ["mean"]
        write_rows(output, NEW)
    np.testing.assert_array_equal(open_array(out), NEW)
    assert os.listdir(out.parent) == ["out.zarr"]


@pytest.mark.skipif(os.name != "posix", reason="needs flock")
def test_a_file_system_without_locks(out, monkeypatch):
    def flock(*args):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", flock)
    with claim(out) as first:
        with pytest.raises(FileExistsError, match=r"another run.*delete.*lock-held"):
            write_rows(out, OLD)
        write_rows(first, NEW)
    np.testing.assert_array_equal(open_array(out), NEW)
    assert os.listdir(out.parent) == ["out.zarr"]


def test_nothing_is_committed_once_an_input_has_changed(tmp_path, out):
    np.save(source := tmp_path / "in.npy", OLD)
    with pytest.raises(ValueError, match=r"in\.npy has changed"), claim(out, inputs=[source]) as to:
        np.save(source, NEW)
        write_rows(to, OLD)
    assert os.listdir(tmp_path) == ["in.npy"]
