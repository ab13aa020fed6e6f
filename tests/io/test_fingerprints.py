import os
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import h5py
import numpy as np
import pytest
import zarr

from rpdask.io import open_array
from rpdask.io.fingerprints import Fingerprint, guarded, require_unchanged
from rpdask.io.location import Location

ROWS = np.arange(12.0).reshape(6, 2)


def digest(path):
    return Fingerprint.of([Location.of(path)]).digest()


def linked_file(folder):
    (folder / "in").mkdir()
    (folder / "in/a.npy").symlink_to(folder / "real/x.h5")
    return folder / "in"


def linked_folder_in_a_circle(folder):
    (folder / "in").mkdir()
    (folder / "in/a").symlink_to(folder / "real")
    (folder / "real/back").symlink_to(folder / "in")
    return folder / "in"


def external_link(folder):
    for name, target in (("in.data", "between.h5"), ("between.h5", "real/x.h5")):
        with h5py.File(folder / name, "w") as file:
            file["x"], file["again"] = (h5py.ExternalLink(to, "x") for to in (target, "in.data"))
    return folder / "in.data"


def virtual_dataset(folder):
    layout = h5py.VirtualLayout(ROWS.shape, ROWS.dtype)
    layout[:] = h5py.VirtualSource("real/x.h5", "x", ROWS.shape)
    with h5py.File(folder / "in.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    return folder / "in.h5"


@pytest.mark.parametrize(
    "refer", [linked_file, linked_folder_in_a_circle, external_link, virtual_dataset]
)
def test_a_change_behind_a_reference_is_seen_even_with_its_time_set_back(tmp_path, refer):
    (tmp_path / "real").mkdir()
    with h5py.File(real := tmp_path / "real/x.h5", "w") as file:
        file["x"] = ROWS
    source, status = refer(tmp_path), real.stat()
    before = digest(source)
    assert digest(source) == before
    while real.stat().st_ctime_ns == status.st_ctime_ns and real.stat().st_ino == status.st_ino:
        with h5py.File(real, "r+") as file:
            file["x"][0] = 7
        if os.name != "posix":  # There ctime is the time of creation.
            break
        os.utime(real, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert digest(source) != before


def test_over_http_a_file_has_a_fingerprint_and_a_store_counts_as_changed(tmp_path):
    np.save(tmp_path / "x.npy", ROWS)
    zarr.save_array(tmp_path / "x.zarr", ROWS)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}"
            before = digest(f"{url}/x.npy")
            np.save(tmp_path / "x.npy", ROWS[:3])
            assert digest(f"{url}/x.npy") != before
            assert digest(f"{url}/x.zarr") != digest(f"{url}/x.zarr")
            Fingerprint.of([Location.of(f"{url}/x.zarr")]).require_unchanged()
        finally:
            server.shutdown()


def test_a_group_may_gain_an_array_but_not_change_one(tmp_path):
    group = zarr.open_group(path := tmp_path / "in.zarr", mode="w")
    group.create_array("x", data=ROWS)
    lazy, before = guarded(open_array(path)[1:] + 1), digest(path)
    group.create_array("labels", data=np.arange(6))
    (path / ".DS_Store").touch()
    assert digest(path) != before
    np.testing.assert_array_equal(lazy, ROWS[1:] + 1)
    group["x"][...] = ROWS * 1e6
    with pytest.raises(ValueError, match=r"in\.zarr/x has changed"):
        lazy.compute()


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_chunk_that_an_array_gains_is_a_change(tmp_path, zarr_format):
    options = {"shape": (6, 2), "chunks": (3, 2), "dtype": "f8", "zarr_format": zarr_format}
    array = zarr.create_array(tmp_path / "in.zarr", **options)
    rows = open_array(tmp_path / "in.zarr", fill_missing=True)
    array[3:] = 1
    with pytest.raises(ValueError, match=r"in\.zarr has changed"):
        require_unchanged(rows)
