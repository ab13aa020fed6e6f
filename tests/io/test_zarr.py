import pickle
import shutil

import dask
import numpy as np
import pytest
import zarr
from numcodecs import Blosc, Delta, Zstd
from zarr.codecs import BloscCodec, BytesCodec, GzipCodec
from zarr.storage import MemoryStore, WrapperStore

from rpdask.graphs.blocks import map_rows
from rpdask.io import open_array
from rpdask.io.fingerprints import Fingerprint
from rpdask.io.location import Location
from rpdask.io.zarr.chunks import direct_reader

ROWS = np.random.default_rng(0).normal(size=(100, 6)).astype(np.float32)
DIRECT = {
    "zstd": {},
    "blosc": {"compressors": BloscCodec()},
    "raw": {"compressors": None},
    "big-endian": {"serializer": BytesCodec(endian="big")},
    "v2": {"zarr_format": 2},
    "v2-blosc": {"zarr_format": 2, "compressors": Blosc()},
}
OTHERS = {
    "gzip": {"compressors": GzipCodec()},
    "fortran": {"zarr_format": 2, "order": "F"},
    "filtered": {"zarr_format": 2, "filters": [Delta("<i4")]},
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rows.zarr"


def chunk_file(path, i, j):
    return path / f"{i}.{j}" if (path / ".zarray").exists() else path / f"c/{i}/{j}"


@pytest.mark.parametrize("chunks", [(7, 6), (30, 4), (128, 8)])
@pytest.mark.parametrize("layout", [*DIRECT, *OTHERS])
def test_layouts(path, layout, chunks, small_blocks):
    array = zarr.create_array(path, data=ROWS, chunks=chunks, **(DIRECT | OTHERS)[layout])
    assert (direct_reader(array) is not None) == (layout in DIRECT)
    rows = open_array(path)
    assert rows.chunks[1] == (6,) and max(rows.chunks[0]) <= 30
    np.testing.assert_array_equal(rows, ROWS)


def test_any_rows_read_as_zarr_reads_them(tmp_path):
    rng = np.random.default_rng(1)
    for trial in range(20):
        shape, chunks = rng.integers(1, 30, (2, 2)).tolist()
        data = rng.integers(0, 3, shape).astype(rng.choice(["?", "u1", "i2", "f2", "f8"]))
        layout = DIRECT[rng.choice(list(DIRECT))]
        array = zarr.create_array(tmp_path / str(trial), data=data, chunks=tuple(chunks), **layout)
        start, stop = sorted(rng.choice(shape[0] + 1, 2, replace=False).tolist())
        np.testing.assert_array_equal(direct_reader(array)(slice(start, stop)), data[start:stop])


def test_a_read_fuses_with_the_work_on_it(path, small_blocks):
    zarr.create_array(path, data=ROWS, chunks=(2, 3))
    (work,) = dask.optimize(map_rows("work", max, open_array(path)))
    assert len(work.dask) == 5


def test_two_stores_with_equal_chunks_are_kept_apart(tmp_path, small_blocks):
    for name, rows in (("a", ROWS), ("b", -ROWS)):
        zarr.create_array(tmp_path / name, data=rows, chunks=(20, 6))
    difference = open_array(tmp_path / "a") - open_array(tmp_path / "b")
    np.testing.assert_array_equal(
        map_rows("work", lambda _, b: b[:, :1], difference), 2 * ROWS[:, :1]
    )


def test_one_huge_uncompressed_chunk_is_read_in_parts(path, small_blocks):
    zarr.create_array(path, data=ROWS, chunks=ROWS.shape, compressors=None)
    rows = open_array(path)
    assert len(rows.dask) == rows.npartitions == 5


def test_a_chunk_that_no_worker_could_hold_is_refused(path, client):
    zarr.create_array(path, shape=(2**33, 64), chunks=(2**33, 64), dtype="f4")
    with pytest.raises(ValueError, match=r"2\.00 TiB that must be decoded whole"):
        open_array(path, fill_missing=True)


def test_a_task_does_not_grow_with_the_array(tmp_path):
    def task_bytes(count):
        zarr.create_array(
            tmp_path / str(count), shape=(count * 4096, 1024), chunks=(4096, 1024), dtype="f4"
        )
        rows = open_array(tmp_path / str(count), fill_missing=True)
        return len(pickle.dumps(rows.dask[rows.name, 0, 0]))

    assert task_bytes(900) == task_bytes(300)


def test_sharded(path, small_blocks):
    zeros_first = np.vstack([np.zeros((10, 6), np.float32), ROWS[10:]])
    layout = {"chunks": (10, 3), "shards": (50, 6)}
    zarr.create_array(path, data=zeros_first, config={"write_empty_chunks": True}, **layout)
    np.testing.assert_array_equal(open_array(path), zeros_first)
    zarr.create_array(path, data=zeros_first, overwrite=True, **layout)
    with pytest.raises(ValueError, match=r"rows 0 to 9.*fill_missing"):
        open_array(path).compute()
    np.testing.assert_array_equal(open_array(path, fill_missing=True), zeros_first)


@pytest.mark.parametrize("store", ["local", "memory"])
@pytest.mark.parametrize("layout", [{}, {"zarr_format": 2}, {"shards": (20, 6)}])
def test_absent_rows_are_refused_at_once(path, store, layout):
    array = zarr.create_array(
        path if store == "local" else MemoryStore(),
        shape=(100, 6),
        chunks=(20, 3),
        dtype="f4",
        **layout,
    )
    array[:60] = ROWS[:60]
    with pytest.raises(ValueError, match=r"rows 60 to 79 and 1 more.*fill_missing"):
        open_array(array)
    np.testing.assert_array_equal(open_array(array, fill_missing=True), array[...])


def test_absent_columns_read_as_fill(path):
    data = np.hstack([np.full((100, 3), 7, np.float32), ROWS[:, 3:]])
    zarr.create_array(path, data=data, chunks=(20, 3), fill_value=7)
    assert not chunk_file(path, 0, 0).exists()
    np.testing.assert_array_equal(open_array(path), data)


def test_rows_lost_after_opening_are_not_read_as_fill(path):
    zarr.create_array(path, data=ROWS, chunks=(20, 3))
    rows = open_array(path)
    shutil.rmtree(path / "c/2")
    with pytest.raises(FileNotFoundError, match="rows 40 to 59"):
        rows.compute()


@pytest.mark.parametrize("kept", [0, 0.5, 0.99])
@pytest.mark.parametrize("layout", [*DIRECT, "gzip"])
def test_a_truncated_chunk_is_refused(path, layout, kept):
    zarr.create_array(path, data=ROWS, chunks=(50, 6), **(DIRECT | OTHERS)[layout])
    data = chunk_file(path, 1, 0).read_bytes()
    chunk_file(path, 1, 0).write_bytes(data[: int(kept * len(data))])
    with pytest.raises(ValueError, match=r"rows\.zarr, rows 0 to 99"):
        open_array(path).compute()


@pytest.mark.parametrize("layout", ["zstd", "blosc"])
def test_a_whole_chunk_of_another_size_is_refused(tmp_path, path, layout):
    zarr.create_array(path, data=ROWS, chunks=(50, 6), **DIRECT[layout])
    zarr.create_array(tmp_path / "other", data=ROWS, chunks=(40, 6), **DIRECT[layout])
    shutil.copy(chunk_file(tmp_path / "other", 0, 0), chunk_file(path, 0, 0))
    with pytest.raises(ValueError, match="c/0/0 is truncated or damaged"):
        open_array(path).compute()


def test_a_chunk_of_several_zstandard_frames(path):
    zarr.create_array(path, data=ROWS, chunks=ROWS.shape)
    chunk_file(path, 0, 0).write_bytes(Zstd().encode(ROWS[:30]) + Zstd().encode(ROWS[30:]))
    np.testing.assert_array_equal(open_array(path), ROWS)


def test_a_mistyped_path_creates_nothing(tmp_path, path):
    with pytest.raises(FileNotFoundError, match=r"rows\.zarr"):
        open_array(path)
    assert not list(tmp_path.iterdir())


def test_new_contents_get_new_keys_and_a_new_fingerprint(path):
    def fingerprint(path):
        return Fingerprint.of([Location.of(path)]).digest()

    array = zarr.create_array(path, data=ROWS, chunks=(50, 6))
    name, before = open_array(path).name, fingerprint(path)
    assert before == fingerprint(path)
    array[0] = 1
    assert open_array(path).name != name and fingerprint(path) != before


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_groups(path, zarr_format):
    group = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    group.create_array("deep/rows", data=ROWS)
    group.create_array("mass", data=np.arange(100.0))
    for source in (path, group, path / "deep/rows"):
        np.testing.assert_array_equal(open_array(source), ROWS)
    group.create_array("more", data=ROWS + 1)
    with pytest.raises(ValueError, match="set array to one of: deep/rows, more"):
        open_array(path)
    with pytest.raises(ValueError, match="no array 'less'"):
        open_array(path, array="less")
    np.testing.assert_array_equal(open_array(path, array="more"), ROWS + 1)


def test_opening_reads_no_chunk(path):
    class Guard(WrapperStore):
        async def get(self, key, *args, **kwargs):
            assert not key.startswith("c/")
            return await super().get(key, *args, **kwargs)

    store = zarr.create_array(path, data=ROWS, chunks=(10, 6)).store
    assert open_array(zarr.open_array(Guard(store))).shape == ROWS.shape


def test_relative_paths_reach_workers(path, client, monkeypatch):
    zarr.create_array(path, data=ROWS, chunks=(10, 6))
    monkeypatch.chdir(path.parent)
    for source in (path.name, zarr.open_array(path.name)):
        np.testing.assert_array_equal(open_array(source).compute(), ROWS)


@pytest.mark.slow
@pytest.mark.parametrize("compressors", [None, "auto"])
def test_one_2_gb_chunk(path, compressors):
    rows = np.zeros((2**22 + 9, 128), np.float32)
    rows[:, 0] = np.arange(len(rows))
    zarr.create_array(path, data=rows, chunks=rows.shape, compressors=compressors)
    blocks = open_array(path)
    assert max(blocks.chunks[0]) * 128 == 2**22
    np.testing.assert_array_equal(blocks[:, 0].map_blocks(np.copy).compute(), rows[:, 0])
