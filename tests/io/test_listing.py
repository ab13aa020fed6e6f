"""Which files are read. Each holds one row, with its own number."""

import glob
import logging
import ntpath
import os
import threading
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import fsspec
import numpy as np
import pandas as pd
import pyarrow.dataset as ds
import pytest

from rpdask.io import open_array
from rpdask.io.location import Location
from rpdask.results.rows import write_rows


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    (tmp_path / "[here]").mkdir()
    monkeypatch.chdir(tmp_path / "[here]")


def write(*paths):
    for number, path in enumerate(paths):
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        frame = pd.DataFrame({"x": [number + 0.5]})
        text = ".csv" in path or path.endswith(".txt")
        (frame.to_csv if text else frame.to_parquet)(path, index=False)


def read(source, **options):
    return [int(value) for value in open_array(source, **options).compute()[:, 0]]


def test_a_listed_file_is_read_whatever_its_name():
    write(*(names := ["a.parquet", "b.parquet.gzip", "c", ".d.bin"]))
    assert read(names) == read(names, format="parquet") == [0, 1, 2, 3]
    write("e.csv", "f.txt")
    assert read(["e.csv", "f.txt"]) == [0, 1]
    with pytest.raises(ValueError, match="csv and parquet"):
        read(["a.parquet", "f.txt"])


def test_a_listed_folder_without_data_is_refused():
    write("a/0.parquet", "b/0.bin")
    with pytest.raises(ValueError, match="b holds no parquet files"):
        read(["a", "b"])


@pytest.mark.skipif(os.name == "nt", reason="links need privileges")
def test_links_are_followed_but_not_in_circles():
    write("t/a/0.parquet", "elsewhere/0.parquet", "t/_temporary/0.parquet", "t/.old/0.parquet")
    os.symlink("../elsewhere", "t/b")
    assert ds.dataset("t").count_rows() == 2
    os.symlink("..", "t/a/up")
    assert read("t") == read("t/*") == read("t/**") == read("t/?/0.parquet") == [0, 1]
    os.symlink("gone.parquet", "t/a/1.parquet")
    with pytest.raises(FileNotFoundError, match=r"1\.parquet"):
        read("t")


@pytest.mark.parametrize("pattern", ["*.csv", "**/*.csv", "*/*.csv", ".*/*.csv", "**/*", "[ab]*"])
def test_a_glob_matches_as_in_python(pattern):
    names = ["g/.old/a.csv", "g/_a.csv", "g/a.csv", "g/sub/.c.csv", "g/sub/b.csv", "g/sub/d/e.csv"]
    write(*names)
    matched = {path.replace(os.sep, "/") for path in glob.glob(f"g/{pattern}", recursive=True)}
    expected = [number for number, name in enumerate(names) if name in matched]
    assert read(f"g/{pattern}") == expected
    remote = f"memory://{uuid4().hex}"
    fsspec.filesystem("memory").pipe({f"{remote}/{n}": Path(n).read_bytes() for n in names})
    assert read(f"{remote}/g/{pattern}") == expected


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions")
@pytest.mark.parametrize("source", ["u", "u/*/p.parquet", "u/*/*.parquet", "u/**/*.parquet"])
def test_a_folder_that_cannot_be_read_is_an_error(source):
    # Root reads anything, and no other user has a way into pytest's folders.
    with TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        write(f"{folder}/u/a/p.parquet", f"{folder}/u/b/p.parquet")
        assert read(f"{folder}/{source}") == [0, 1]
        os.chmod(f"{folder}/u/b", 0)
        os.seteuid((user := os.geteuid()) or 65534)
        try:
            assert read(f"{folder}/u/a") == [0]
            with pytest.raises(PermissionError, match="u/b"):
                read(f"{folder}/{source}")
        finally:
            os.seteuid(user)


@pytest.mark.parametrize(
    ("first", "second", "kind"),
    [
        ("a.csv", "b.txt", "csv"),
        ("part-1.parquet", "part-2", "parquet"),
        ("a.csv", "a.csv.1", "csv"),
        ("day=1/data.csv", "day=2/data.txt", "csv"),
        ("day=1/data.parquet", "day=2/data", "parquet"),
    ],
)
def test_a_file_that_may_be_data_is_not_passed_over(first, second, kind):
    write(f"d/{first}", f"d/{second}")
    with pytest.raises(ValueError, match=f"{second} may be one of the {kind} files"):
        read("d")
    assert read("d", format=kind) == [0, 1]


def test_a_name_that_only_starts_like_that_of_notes_is_data():
    write("d/metals.txt", "d/plastics.txt", "d/stats_2024.txt")
    assert read("d") == [0, 1, 2]


def test_notes_and_checksums_are_not_data():
    write("d/a1.csv", "d/a2.csv.gz")
    for name in ("README.txt", "LICENSE", "Makefile", "a1.csv.md5", "a1.json", "all2024.tar.gz"):
        open(f"d/{name}", "w").close()
    assert read("d") == read("d/*") == read("d", format="csv") == [0, 1]


@pytest.mark.parametrize("log", ["_delta_log/0.json", ".hoodie/0", "metadata/v1.metadata.json"])
def test_the_files_of_a_versioned_table_are_not_its_rows(log):
    folder = "lake/t/data" if "metadata" in log else "lake/t"
    write(f"{folder}/day=1/0.parquet", f"lake/t/{log}")
    for source in ("lake", f"{folder}/day=1", f"{folder}/*/*.parquet"):
        with pytest.raises(ValueError, match="also hold deleted rows"):
            read(source)
    assert read(f"{folder}/day=1/0.parquet") == [0]


@pytest.mark.parametrize("folder", ["C:/Users/me", "//server/share/me"])
def test_windows_paths(folder):
    target = replace(Location.of("out.zarr"), path=ntpath.normpath(f"{folder}/out.zarr"))
    assert target.sibling(f".{target.basename}.work").path == f"{folder}/.out.zarr.work"


@pytest.fixture
def ftp():
    servers = pytest.importorskip("pyftpdlib.servers")
    from pyftpdlib.authorizers import DummyAuthorizer
    from pyftpdlib.handlers import FTPHandler

    logging.getLogger("pyftpdlib").addHandler(logging.NullHandler())
    users = DummyAuthorizer()
    users.add_user("user", "word", os.getcwd(), perm="elradfmwMT")
    handler = type("Handler", (FTPHandler,), {"authorizer": users})
    server, stop = servers.FTPServer(("127.0.0.1", 0), handler), threading.Event()

    def serve():
        while not stop.is_set():
            server.serve_forever(timeout=0.01, blocking=False, handle_exit=False)
        server.close_all()

    (thread := threading.Thread(target=serve)).start()
    yield f"ftp://user:word@127.0.0.1:{server.address[1]}"
    stop.set()
    thread.join()


def test_a_server_with_real_folders(ftp, small_blocks):
    rows = np.random.default_rng(0).normal(size=(50, 3))
    write_rows(f"{ftp}/new/rows.zarr", rows)
    np.testing.assert_array_equal(open_array("new/rows.zarr"), rows)
    np.testing.assert_array_equal(open_array(f"{ftp}/new/rows.zarr"), rows)
    write("parts/a/0.parquet", "parts/b/0.parquet")
    assert read(f"{ftp}/parts") == read(f"{ftp}/parts/*/*.parquet") == [0, 1]
