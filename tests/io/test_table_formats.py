"""What each table format has of its own. tests/io/forms.py has them all for the shared tests."""

import gc
import gzip
import json
import os
import struct

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from rpdask.cli import run
from rpdask.io import open_array, open_dataset, text
from rpdask.io.location import Location
from rpdask.io.tables import spill
from rpdask.io.tables.formats import ipc, streams

ROWS = np.random.default_rng(0).normal(size=(60, 4)).astype(np.float32)
TABLE = pa.table(
    {
        "id": np.arange(60) + 100,
        "part": np.arange(60) % 3,
        "note": list(map(str, ROWS[:, 0])),
        "e": list(ROWS),
    }
)

pytestmark = pytest.mark.usefixtures("small_blocks")


def assert_reads_as(source, table, **options):
    dataset = open_dataset(source, keep=["note", "part"], **options)
    np.testing.assert_array_equal(dataset.rows, table["e"].to_pylist())
    assert dataset.ids.compute().tolist() == table["id"].to_pylist()
    assert dataset.extra.compute().to_pylist() == table.select(["note", "part"]).to_pylist()


@pytest.mark.parametrize("compression", [None, "zstd"])
@pytest.mark.parametrize("dictionaries", ["one", "changing"])
def test_an_arrow_stream_with_dictionaries(tmp_path, compression, dictionaries):
    def encoded(table):
        return table.set_column(2, "note", table["note"].dictionary_encode())

    options = pa.ipc.IpcWriteOptions(compression=compression)
    with pa.ipc.new_stream(tmp_path / "t.arrow", encoded(TABLE).schema, options=options) as stream:
        for rows in (slice(0, 0), slice(0, 7), slice(7, 7), slice(7, 40), slice(40, 60)):
            stream.write(encoded(TABLE)[rows] if dictionaries == "one" else encoded(TABLE[rows]))
    assert_reads_as(tmp_path / "t.arrow", TABLE)


def test_a_block_of_one_long_batch_is_read_alone(tmp_path):
    with pa.ipc.new_file(path := tmp_path / "t.arrow", TABLE.schema) as file:
        file.write(pa.concat_tables([TABLE] * 1000).combine_chunks())
    fragment, before = ipc.fragment_of(Location.of(path)), pa.total_allocated_bytes()
    (batch,) = fragment.read(["e"], slice(60, 120), 60)
    assert batch["e"].to_pylist() == ROWS.tolist()
    assert pa.total_allocated_bytes() - before < 10 * ROWS.nbytes


def test_rows_outlive_a_mapped_file(tmp_path):
    with pa.ipc.new_file(path := tmp_path / "t.arrow", TABLE.schema) as file:
        file.write(TABLE)
    dataset = open_dataset(path)
    first, ids = dask.compute(dataset.rows.to_delayed()[0, 0], dataset.ids.to_delayed()[0])
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert (first == ROWS[: len(first)]).all() and ids[0] == 100


@pytest.mark.parametrize("suffix", ["jsonl", "ndjson.gz", "json.zst"])
def test_json_lines_longer_than_a_piece(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(text, "PIECE_BYTES", 1000)
    table = TABLE.set_column(2, "note", [["é" * 900 * (i % 20 == 1) for i in range(60)]])
    with pa.output_stream(path := tmp_path / f"t.{suffix}") as file:
        lines = (json.dumps(row, ensure_ascii=False) + "\r\n\r\n" for row in table.to_pylist())
        file.write("".join(lines).encode("utf-8-sig"))
    assert_reads_as(path, table)


@pytest.mark.parametrize("opener", [open, gzip.open])
def test_json_keys_may_start_late_and_change_type(tmp_path, monkeypatch, opener):
    monkeypatch.setattr(text, "PIECE_BYTES", 200)
    path = tmp_path / ("t.jsonl" if opener is open else "t.jsonl.gz")
    ids = [2**64 - 1 - i for i in range(30)]
    with opener(path, "wt") as file:
        for i in range(30):
            late = {"b": i / 2} if i >= 20 else {}
            row = {"id": ids[i], "a": i, "day": "2024-01-02", "any": ["x", "y", {"k": "z"}][i % 3]}
            print(json.dumps(row | late), file=file)
    dataset = open_dataset(path, keep=["day"])
    assert dataset.columns == ["a", "b"] and dataset.ids.compute().tolist() == ids
    np.testing.assert_array_equal(dataset.rows[19:21], [[19, np.nan], [20, 10]])
    assert dataset.extra.compute()["day"].to_pylist() == ["2024-01-02"] * 30


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"a": 1}\n\n{"a": 2\n{"a": 3}\n', "line 3 is not JSON"),
        ('{"e": [[1, 2], [3, 4]]}', "holds one JSON value"),
        ('[{"a": 1}, {"a": 2}]', "line 1 is not one record"),
        ('{"a": 1, "b": 1}\n{"a": 2, "b": 1}\n{"a": "x", "b": 1}\n', "'a' mixes numbers and text"),
        ('{"e": [1, 2], "b": 1}\n{"e": [1, "x"], "b": 1}\n', "'e' mixes vectors"),
    ],
)
def test_wrong_json_lines_are_refused(tmp_path, content, cause):
    (tmp_path / "t.json").write_text(content)
    with pytest.raises(ValueError, match=rf"t\.json.*{cause}"):
        open_array(tmp_path / "t.json")


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_parsed_text_overflows_to_disk_until_it_is_dropped(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(text, "PIECE_BYTES", 1000)
    monkeypatch.setattr(spill, "HELD_BYTES", 2000)
    frame = pd.DataFrame({"id": range(60), "note": "x", "e": ROWS.tolist()})
    lines = "\n".join(map(json.dumps, frame.to_dict("records")))
    (path := tmp_path / f"t.{suffix}").write_text(frame.to_csv() if suffix == "csv" else lines)
    with dask.config.set({"temporary-directory": str(tmp_path), "scheduler": "threads"}):
        dataset = open_dataset(path, keep="all")
        path.unlink()
        np.testing.assert_array_equal(dataset.rows, ROWS)
        assert dataset.extra.compute()["note"].to_pylist() == ["x"] * 60
    assert len(list(tmp_path.glob("*/*"))) > 2
    del dataset
    gc.collect()
    assert not os.listdir(tmp_path)


def test_json_lines_of_bare_lists(tmp_path):
    (tmp_path / "t.jsonl").write_text("[1, 2.5]\n[3, 4]\n")
    assert open_array(tmp_path / "t.jsonl").compute().tolist() == [[1, 2.5], [3, 4]]


def test_hugging_face_rows_come_as_the_data_set_shows_them(tmp_path):
    datasets = pytest.importorskip("datasets")
    shown = datasets.Dataset(TABLE).shuffle(seed=0).select(range(5, 50))
    table = shown.with_format("arrow")[:]
    datasets.DatasetDict(train=shown, test=shown.select([3])).save_to_disk(tmp_path / "d")
    # Leaves a cache file beside the shards.
    datasets.load_from_disk(tmp_path / "d/train").map(lambda row: row)
    for source in (shown.with_format("numpy"), shown.to_iterable_dataset(), tmp_path / "d/train"):
        assert_reads_as(source, table)
    with pytest.raises(ValueError, match="is a cache"):
        open_array(tmp_path / "d/train/*.arrow")
    many = datasets.concatenate_datasets(
        [datasets.Dataset(TABLE[i : i + 6]) for i in range(0, 60, 6)]
    )
    order = [59, 3, 3, 40, 0, 17, 58]
    assert_reads_as(many.select(order), TABLE.take(order), id_column="id")
    np.testing.assert_array_equal(open_array(shown["e"]), table["e"].to_pylist())
    assert open_dataset(shown.with_format("numpy", ["part"])).columns == ["part"]
    for source in (tmp_path / "d", datasets.load_from_disk(tmp_path / "d")):
        with pytest.raises(ValueError, match="splits train, test"):
            open_array(source)
    with pytest.raises(ValueError, match="has a transform"):
        open_array(shown.with_transform(dict))


def test_lance_without_its_deleted_rows(tmp_path):
    lance = pytest.importorskip("lance")
    stored = lance.write_dataset(TABLE, tmp_path / "t", max_rows_per_file=25)
    stored.delete("id % 7 = 0")
    for source in (tmp_path / "t", stored, stored.scanner()):
        assert_reads_as(source, stored.to_table())
    assert_reads_as(lance.dataset(tmp_path / "t", version=1), TABLE)
    filtered = lance.dataset(tmp_path / "t", default_scan_options={"filter": "part = 1"})
    assert_reads_as(filtered, filtered.to_table())


def test_lance_with_bfloat16_and_odd_names(tmp_path):
    lance = pytest.importorskip("lance")
    values = pytest.importorskip("lance.arrow").bfloat16_array([0.5, -2.0, 3.0, 256.0])
    table = pa.table({"my e-1": pa.FixedSizeListArray.from_arrays(values, 2)})
    lance.write_dataset(table, tmp_path / "t")
    assert open_array(tmp_path / "t").compute().tolist() == [[0.5, -2], [3, 256]]


def present_rows(delta):
    return pa.Table.from_pylist(
        sorted(pa.table(delta.scan()).to_pylist(), key=lambda row: row["id"])
    )


def assert_same_rows(source, table):
    dataset = open_dataset(source, keep=["note", "part"])
    order = np.argsort(dataset.ids.compute())
    np.testing.assert_array_equal(dataset.rows.compute()[order], table["e"].to_pylist())
    kept = dataset.extra.compute().take(order)
    assert kept.to_pylist() == table.select(["note", "part"]).to_pylist()


def test_delta_lake_gives_its_present_rows(tmp_path):
    deltalake = pytest.importorskip("deltalake")
    table = TABLE.set_column(1, "part", [["a b", "50%/é", None] * 20])
    deltalake.write_deltalake(
        path := tmp_path / "t 1", table[:40].drop("note"), partition_by="part"
    )
    deltalake.write_deltalake(path, table[40:], mode="append", schema_mode="merge")
    (delta := deltalake.DeltaTable(path)).delete("id % 7 = 0")
    delta.update({"id": "id + 1000"}, predicate="id < 105")
    for source in (path, delta):
        assert_same_rows(source, present_rows(delta))
    assert len(open_array(deltalake.DeltaTable(path, version=0))) == 40
    with pytest.raises(ValueError, match="also hold deleted rows"):
        open_array(path, format="parquet")


def test_delta_lake_with_a_deletion_vector(tmp_path):
    """Spark writes these, and deltalake only reads them. This one deletes rows 3 and 4."""
    deltalake = pytest.importorskip("deltalake")
    deltalake.write_deltalake(
        tmp_path, TABLE, configuration={"delta.enableDeletionVectors": "true"}
    )
    lines = (tmp_path / f"_delta_log/{0:020}.json").read_text().splitlines()
    (add,) = (action["add"] for action in map(json.loads, lines) if "add" in action)
    bitmap = struct.pack("<IQIIIHHIHH", 1681511377, 1, 0, 12346, 1, 0, 1, 16, 3, 4)
    z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
    words = np.frombuffer(bitmap, ">u4").tolist()
    inline = "".join(z85[word // 85**place % 85] for word in words for place in range(4, -1, -1))
    vector = {"storageType": "i", "pathOrInlineDv": inline, "sizeInBytes": 36, "cardinality": 2}
    actions = [
        {"remove": {"path": add["path"], "dataChange": True}},
        {"add": add | {"deletionVector": vector}},
    ]
    (tmp_path / f"_delta_log/{1:020}.json").write_text("\n".join(map(json.dumps, actions)))
    assert_reads_as(tmp_path, pa.concat_tables([TABLE[:3], TABLE[5:]]))


def test_polars(tmp_path):
    pl = pytest.importorskip("polars")
    frame = pl.from_arrow(TABLE).with_columns(pl.col("note").cast(pl.Categorical))
    frame.write_ipc(tmp_path / "t.ipc", compression="lz4")
    for source in (frame, frame.lazy(), tmp_path / "t.ipc"):
        assert_reads_as(source, TABLE)
    assert_reads_as(frame.lazy().sort("id", descending=True), TABLE.sort_by([("id", "descending")]))
    np.testing.assert_array_equal(open_array(frame["e"]), ROWS)
    objects = frame.with_columns(e=pl.Series(list(ROWS), dtype=pl.Object))
    for source in (objects, objects.lazy()):
        assert_reads_as(source, TABLE)
    assert open_dataset(frame.drop("id")).id_column is None
    assert open_dataset(frame.select("note", "e")).id_column == "note"
    with pytest.raises(ValueError, match="pass a DataFrame"):
        open_array(frame.group_by("part"))


def test_a_query_runs_once_and_its_overflow_is_removed(tmp_path, monkeypatch):
    duckdb = pytest.importorskip("duckdb")
    monkeypatch.setattr(spill, "HELD_BYTES", 1000)
    for name, value in {"FILE_BYTES": 500, "BATCH_ROWS": 7}.items():
        monkeypatch.setattr(streams, name, value)
    connection = duckdb.connect().register("t", TABLE)
    with dask.config.set({"temporary-directory": str(tmp_path)}):
        dataset = open_dataset(connection.sql("select * from t order by random()"))
    np.testing.assert_array_equal(dataset.rows, ROWS[dataset.ids.compute() - 100])
    assert dataset.in_memory and len(os.listdir(tmp_path)) == 1
    del dataset
    gc.collect()
    assert not os.listdir(tmp_path)
    with pytest.raises(ValueError, match="pass a relation"):
        open_array(connection)


def test_arrow_objects():
    for source in (
        TABLE.to_batches()[0],
        TABLE.to_reader(7),
        ds.dataset(TABLE),
        ds.dataset(TABLE).scanner(),
    ):
        assert_reads_as(source, TABLE)
    for source in (
        TABLE["e"],
        TABLE["e"].chunk(0),
        pa.Tensor.from_numpy(ROWS),
        pd.Series(list(ROWS)),
    ):
        np.testing.assert_array_equal(open_array(source), ROWS)
    with pytest.raises(ValueError, match="pass a Table"):
        open_array(TABLE.schema)


@pytest.mark.parametrize("kind", [pa.list_, pa.large_list, lambda values: pa.list_(values, 4)])
@pytest.mark.parametrize("fault", [None, [1, None, 3, 4], [1, 2], [1, 2, 3, 4]])
def test_mapped_vectors_in_short_batches(tmp_path, kind, fault):
    cells, expected, kind = ROWS.tolist(), ROWS.copy(), kind(pa.float32())
    is_cut = fault is None or len(fault) < 4
    cells[33] = None if is_cut and hasattr(kind, "list_size") else fault
    expected[33] = np.nan if is_cut else np.array(fault, float)
    table = pa.table({"e": pa.array(cells, kind)})
    with pa.ipc.new_stream(path := tmp_path / "t.arrow", table.schema) as file:
        for batch in table.to_batches(7):
            file.write(batch[:0])
            file.write(batch)
    dataset = open_dataset(path, columns=["e"], keep=["e"])
    np.testing.assert_array_equal(dataset.rows, expected)
    assert dataset.extra.compute().equals(table)


def test_an_arrow_stream_that_is_compressed_only_after_its_first_batch(tmp_path):
    def written(table, compression):
        sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression=compression)
        with pa.ipc.new_stream(sink, table.schema, options=options) as stream:
            stream.write(table)
        return [each.serialize() for each in pa.ipc.MessageReader.open_stream(sink.getvalue())]

    messages = written(TABLE[:20], None) + written(TABLE[20:], "zstd")[1:]
    (tmp_path / "t.arrow").write_bytes(b"".join(messages))
    assert_reads_as(tmp_path / "t.arrow", TABLE)


def test_a_class_label_is_no_feature(tmp_path):
    datasets = pytest.importorskip("datasets")
    kind = datasets.ClassLabel(names=list("abc"))
    columns = {"x": ROWS[:, 0], "y": ROWS[:, 1], "label": np.arange(60) % 3, "tags": [[0, 2]] * 60}
    data = datasets.Dataset.from_dict(columns).cast_column("label", kind)
    data = data.cast_column("tags", datasets.Sequence(kind))
    data.save_to_disk(tmp_path / "saved")
    data.to_parquet(tmp_path / "t.parquet")
    streamed = data.to_iterable_dataset()
    for source in (data, data.shuffle(0), streamed, tmp_path / "saved", tmp_path / "t.parquet"):
        assert open_dataset(source).columns == ["x", "y"]
    assert open_dataset(data, keep="all").extra.schema.names == ["label", "tags"]
    np.testing.assert_array_equal(open_array(data, columns=["label"])[:, 0], columns["label"])


@pytest.mark.parametrize("axes", [(0, 3, 2, 1), (0, 2, 1, 3)])
def test_a_permuted_tensor_comes_as_it_is_shown(tmp_path, axes):
    stored = np.arange(60 * 24, dtype="f4").reshape(60, 2, 3, 4)
    table = pa.table({"e": pa.FixedShapeTensorArray.from_numpy_ndarray(stored.transpose(axes))})
    with pa.ipc.new_file(tmp_path / "t.arrow", table.schema) as file:
        file.write_table(table, max_chunksize=7)
    for source in (table, table.to_reader(), tmp_path / "t.arrow"):
        np.testing.assert_array_equal(open_array(source), stored.transpose(axes).reshape(60, 24))
    with pytest.raises(ValueError, match="mean in two ways"):
        open_array(pa.FixedShapeTensorArray.from_numpy_ndarray(stored.transpose(0, 3, 1, 2)))


@pytest.mark.parametrize("form", ["frame", "lazy"])
def test_polars_views_inside_other_columns_are_kept(form):
    pl = pytest.importorskip("polars")
    others = {
        "tags": [["a", "b"], [], None],
        "pair": pl.Series([["a", "b"]] * 3, dtype=pl.Array(pl.String, 2)),
        "record": [{"name": "x", "aliases": ["y"]}] * 3,
        "bytes": [b"\xff", b"", None],
    }
    frame = pl.DataFrame({"embedding": np.eye(3).tolist(), **others})
    data = open_dataset(frame.lazy() if form == "lazy" else frame, keep="all")
    np.testing.assert_array_equal(data.rows, np.eye(3))
    assert data.extra.compute().take([2, 0]).to_pylist() == frame[[2, 0], 1:].to_dicts()


def test_keep_all_may_find_no_column(tmp_path):
    table = pa.table({"id": [1, 2, 3], "embedding": np.eye(3).tolist()})
    assert not open_dataset(table, keep="all").extra.compute().num_columns
    pq.write_table(table, source := tmp_path / "a.parquet")
    output = tmp_path / "labels.parquet"
    assert not run(["cluster", str(source), "-k", "2", "--keep", "all", "-o", str(output)])
    assert pq.read_table(output)["id"].to_pylist() == [1, 2, 3]
