from uuid import UUID

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rpdask.io import open_array, open_dataset

ROWS = np.random.default_rng(0).normal(size=(100, 3))
NAN = [np.nan, np.nan]


@pytest.fixture(params=["pandas", "dask", "parquet", "csv"])
def held_as(request, tmp_path):
    def convert(frame):
        if request.param in ("pandas", "dask"):
            return frame if request.param == "pandas" else dd.from_pandas(frame, 3, sort=False)
        path = tmp_path / f"table.{request.param}"
        getattr(frame, f"to_{request.param}")(path)
        return path

    return convert


def table(**more):
    return pd.DataFrame(ROWS, columns=["a", "b", "humid"]).assign(**more)


@pytest.mark.parametrize("name", ["id", "ID", "user_id", "Customer ID", "docId", "rowid"])
def test_an_id_column_is_never_a_feature(held_as, name, small_blocks):
    ids = 2**60 + np.arange(100)
    dataset = open_dataset(held_as(table(**{name: ids}, note="text")))
    assert dataset.columns == ["a", "b", "humid"]
    assert dataset.ids.chunks == dataset.rows.chunks[:1]
    np.testing.assert_array_equal(dataset.ids, ids)
    np.testing.assert_array_equal(dataset.rows, ROWS)


@pytest.mark.parametrize("index", [np.arange(100)[::-1] ** 2, [f"row {i}" for i in range(100)]])
def test_an_unnamed_index_is_the_id(held_as, index):
    dataset = open_dataset(held_as(table().set_axis(index)))
    assert dataset.columns == ["a", "b", "humid"]
    assert dataset.ids.compute().tolist() == list(index)


def test_chosen_columns_ids_and_weights(held_as):
    source = held_as(table(key=np.arange(100), mass=np.arange(100) / 2))
    assert open_dataset(source, id_column="key", weights="mass").columns == ["a", "b", "humid"]
    dataset = open_dataset(source, columns=["b", "a"], id_column="key", weights="mass")
    np.testing.assert_array_equal(dataset.rows, ROWS[:, [1, 0]])
    np.testing.assert_array_equal(dataset.weights, dataset.ids / 2)
    with pytest.raises(ValueError, match=r"no column 'c'; it has: .*a, b, humid"):
        open_array(source, columns=["c"])


def test_missing_values_are_nan_and_booleans_numbers(held_as):
    frame = pd.DataFrame({"a": pd.array([5, None, 3, 4], "Int64"), "b": [True, False, True, True]})
    np.testing.assert_array_equal(open_array(held_as(frame)), [[5, 1], [np.nan, 0], [3, 1], [4, 1]])


def test_one_bad_cell_does_not_drop_a_pandas_column():
    with pytest.raises(ValueError, match="'a' mixes numbers and text"):
        open_array(pd.DataFrame({"a": [1.0, 2.0, "oops"], "b": 1}))


def test_numbers_held_as_text_are_not_passed_over():
    frame = pd.DataFrame({"a": 1, "zip": ["01234", "98765", "?"], "b": ["1.5", "2.0", "?"]})
    with pytest.raises(ValueError, match="'b' holds numbers as text"):
        open_array(frame)
    assert open_dataset(frame.drop(columns="b")).columns == ["a"]


def test_periods_are_neither_numbers_nor_ordinals(held_as):
    months = pd.period_range("2024-01", periods=100, freq="M")
    dataset = open_dataset(held_as(table(due=months + 1).set_axis(months)))
    assert dataset.columns == ["a", "b", "humid"]
    assert dataset.ids.compute().tolist() == list(map(str, months))


def test_tables_past_the_limits_are_refused(tmp_path, monkeypatch):
    for gap in ", ":
        (tmp_path / "wide.csv").write_text(f"1{gap}" * 100_000 + "1\n")
        with pytest.raises(ValueError, match="100,001 columns, but the limit is 100,000"):
            open_array(tmp_path / "wide.csv")
    (tmp_path / "keys.jsonl").write_text("".join(f'{{"k{i}":1}}\n' for i in range(20_000)))
    with pytest.raises(ValueError, match="or more keys between them"):
        open_array(tmp_path / "keys.jsonl")
    monkeypatch.setattr("rpdask.io.text.PIECE_BYTES", 10)
    monkeypatch.setattr("rpdask.io.text.MOST_LINE_BYTES", 100)
    for name in ("line.csv", "line.jsonl"):
        (tmp_path / name).write_bytes(bytes(1000))
        with pytest.raises(ValueError, match="a line is longer than the limit"):
            open_array(tmp_path / name)


def test_vectors_in_memory():
    frame = pd.DataFrame(
        {"file": [f"{i}.png" for i in range(100)], "year": 2020, "vector": list(ROWS)}
    )
    for source in (frame, pa.table(frame)):
        dataset = open_dataset(source)
        assert dataset.in_memory and dataset.columns == ["vector"]
        assert dataset.ids[0].compute() == "0.png"
        np.testing.assert_array_equal(dataset.rows, ROWS)


@pytest.mark.parametrize("kind", [pa.list_(pa.float32()), pa.large_list(pa.int8())])
def test_null_and_ragged_lists_are_invalid_rows(tmp_path, kind):
    vectors = pa.array([[9], None, [1, 2], [], [3, None], [1, 2, 3], [5, 6]], kind)
    pq.write_table(pa.table({"v": vectors}), tmp_path / "v.parquet", row_group_size=3)
    expected = [NAN, NAN, [1, 2], NAN, [3, np.nan], NAN, [5, 6]]
    np.testing.assert_array_equal(open_array(tmp_path / "v.parquet"), expected)


def test_parquet_files_may_be_empty_all_null_or_in_another_order(tmp_path):
    (tmp_path / "0.parquet").touch()
    pq.write_table(pa.table({}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"id": [7], "v": [[1.0, 2.0]]}), tmp_path / "2.parquet")
    pq.write_table(pa.table({"v": [None], "id": [8]}), tmp_path / "3.parquet")
    dataset = open_dataset(tmp_path)
    np.testing.assert_array_equal(dataset.rows, [[1, 2], NAN])
    assert dataset.ids.compute().tolist() == [7, 8]
    pq.write_table(pa.table({"id": [9], "w": [1.0]}), tmp_path / "4.parquet")
    with pytest.raises(ValueError, match=r"4\.parquet has no column 'v'"):
        open_array(tmp_path)


def test_two_list_columns_need_a_choice(tmp_path):
    pq.write_table(pa.table({"u": [[1.0]], "v": [[2.0, 3.0]]}), tmp_path / "two.parquet")
    with pytest.raises(ValueError, match="set columns to one of: u, v"):
        open_array(tmp_path / "two.parquet")
    assert open_array(tmp_path / "two.parquet", columns="v").compute().tolist() == [[2, 3]]


def test_one_long_row_group_is_cut_into_blocks(tmp_path, small_blocks):
    pq.write_table(pa.table({"v": list(np.tile(ROWS, 2))}), tmp_path / "v.parquet")
    rows = open_array(tmp_path / "v.parquet")
    assert rows.chunks[0] == (20,) * 5
    np.testing.assert_array_equal(rows, np.tile(ROWS, 2))


@pytest.mark.parametrize("index", [range(1001, 1101), range(500, 0, -5), range(100)])
def test_an_evenly_spaced_index_is_the_id(held_as, index):
    source = held_as(table().set_axis(pd.RangeIndex.from_range(index, name="doc_id")))
    for options in ({}, {"id_column": "doc_id"}):
        dataset = open_dataset(source, **options)
        assert (dataset.id_column, dataset.columns) == ("doc_id", ["a", "b", "humid"])
        assert dataset.ids.compute().tolist() == list(index)


def test_each_parquet_file_has_its_own_range(tmp_path, small_blocks):
    for name, rows in (("0", slice(0, 30)), ("1", slice(60, 100, 2)), ("2", [31, 35, 36])):
        table().iloc[rows].to_parquet(tmp_path / f"{name}.parquet", row_group_size=7)
    ids = [*range(30), *range(60, 100, 2), 31, 35, 36]
    assert open_dataset(tmp_path).ids.compute().tolist() == ids


@pytest.mark.parametrize("kind", ["pandas", "parquet", "csv"])
def test_every_level_of_an_index_is_in_the_id(tmp_path, kind):
    source = table().set_axis(pd.MultiIndex.from_product([list("vwxyz"), range(20)]))
    expected = list(map(str, source.index.tolist()))
    if kind != "pandas":
        getattr(source, f"to_{kind}")(source := tmp_path / f"table.{kind}")
    dataset = open_dataset(source)
    assert dataset.columns == ["a", "b", "humid"] and dataset.ids.compute().tolist() == expected


@pytest.mark.parametrize(
    ("values", "ids"),
    [
        (pa.array([1.2345678e14, 3.0]), [123456780000000, 3]),
        (pa.array([1.2345678e14, 0.5, None]), ["123456780000000", "0.5", ""]),
        (pa.array([2**63, 1], pa.uint64()), [2**63, 1]),
        (pa.array([7, None]), ["7", ""]),
        (pa.array(["x", "y"]).dictionary_encode(), ["x", "y"]),
        (pa.array(["x", "y"], pa.string_view()), ["x", "y"]),
        (pa.array([{"$oid": "a"}, {"$oid": "b"}]), ["{'$oid': 'a'}", "{'$oid': 'b'}"]),
        (pa.array([b"\xff", b"\x01"]), ["ff", "01"]),
        (
            pa.array([UUID(int=1).bytes, UUID(int=2).bytes], pa.uuid()),
            [str(UUID(int=1)), str(UUID(int=2))],
        ),
    ],
)
def test_ids_of_any_type(values, ids):
    source = pa.table({"id": values, "x": np.ones(len(ids))})
    assert open_dataset(source).ids.compute().tolist() == ids


@pytest.mark.parametrize("repeat_at", [1, 2999])
def test_a_column_that_repeats_is_no_id_unless_named(held_as, repeat_at):
    users = np.arange(3000)
    users[repeat_at] = 0
    frame = pd.DataFrame({"user_id": users, "x": 0.5, "doc_id": np.arange(3000)[::-1]})
    dataset = open_dataset(source := held_as(frame))
    assert (dataset.id_column, dataset.columns) == ("doc_id", ["x"])
    np.testing.assert_array_equal(open_dataset(source, id_column="user_id").ids, users)
    assert open_dataset(frame.drop(columns="doc_id")).ids is None


def test_a_column_that_starts_empty_is_a_feature(held_as):
    late = pd.Series([None] * 60 + list(ROWS[60:, 0]), dtype="Float64")
    assert open_dataset(held_as(table(late=late))).columns == ["a", "b", "humid", "late"]


def test_a_parquet_column_may_start_in_a_later_file(tmp_path):
    pq.write_table(pa.table({"a": [1.0], "b": [None]}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"a": [2.0], "b": [3]}), tmp_path / "2.parquet")
    np.testing.assert_array_equal(open_array(tmp_path), [[1, np.nan], [2, 3]])
    pq.write_table(pa.table({"a": [2.0], "b": ["three"]}), tmp_path / "0.parquet")
    with pytest.raises(ValueError, match="'b' holds int64 in some rows and string in others"):
        open_array(tmp_path)


def test_kept_columns_come_in_any_blocks(held_as, small_blocks, monkeypatch):
    monkeypatch.setattr("rpdask.io.text.PIECE_BYTES", 2000)
    texts = [f"line {i}\n, é" for i in range(100)]
    more = {"id": np.arange(100) + 5, "text": texts, "zip": "007", "stars": np.arange(100) % 5}
    source = held_as(table(**more))
    dataset = open_dataset(source, keep=["stars", "text", "zip"])
    assert dataset.columns == ["a", "b", "humid"]
    assert dataset.extra.compute()["stars"].to_pylist() == list(more["stars"])
    blocks = dask.compute(*dataset.extra.blocks([1, 60, 39]).to_delayed())
    assert [block["text"].to_pylist() for block in blocks] == [texts[:1], texts[1:61], texts[61:]]
    dataset = open_dataset(source, keep="all", columns=["a", "b"])
    assert dataset.extra.schema.names == ["humid", "text", "zip", "stars"]
    assert dataset.extra.compute()["zip"].to_pylist() == ["007"] * 100
    np.testing.assert_array_equal(dataset.extra.compute()["humid"], ROWS[:, 2])
    with pytest.raises(ValueError, match="no column 'url'"):
        open_dataset(source, keep=["url"])


def test_the_text_column_is_apart_from_ids_and_kept_columns(held_as):
    texts = [f"text {i}" for i in range(100)]
    source = held_as(pd.DataFrame({"text": texts, "x": ROWS[:, 0]}))
    dataset = open_dataset(source, text_column="text")
    assert dataset.id_column != "text" and dataset.extra is None
    assert dataset.texts.compute().to_pydict() == {"text": texts}


def test_keep_needs_a_table():
    with pytest.raises(ValueError, match="keep cannot be set"):
        open_dataset(ROWS, keep="all")


def test_partition_folders_are_columns_but_no_features(tmp_path):
    table(year=np.repeat([2020, 2021], 50)).to_parquet(tmp_path / "t", partition_cols=["year"])
    dataset = open_dataset(tmp_path / "t", keep="all")
    assert dataset.columns == ["a", "b", "humid"]
    assert dataset.extra.compute().to_pydict() == {"year": [2020] * 50 + [2021] * 50}


def test_fractions_as_categories_are_not_passed_over():
    frame = pd.DataFrame(ROWS, columns=list("abc")).astype({"a": "category"})
    with pytest.raises(ValueError, match="'a' holds numbers as categories"):
        open_array(frame)
    np.testing.assert_array_equal(open_array(frame, columns=list("abc")), ROWS)


@pytest.mark.parametrize("name", ["X", "X.1", "V1", "_c0", "column0"])
def test_an_index_that_another_reader_has_named_is_no_feature(held_as, name):
    def opened(first, **options):
        frame = table()
        frame.insert(0, name, first)
        return open_dataset(held_as(frame), **options)

    numbers = np.arange(100) ** 2 + 1
    dataset = opened(numbers)
    assert dataset.columns == ["a", "b", "humid"]
    # An index that was stored beside it comes first.
    assert dataset.id_column == "index" or dataset.ids.compute().tolist() == numbers.tolist()
    for measured in (numbers + 0.5, numbers % 50, numbers - 9):
        assert opened(measured).columns[0] == name
    with pytest.raises(ValueError, match="a feature or the rows' numbers"):
        opened(numbers[::-1])
    assert opened(numbers[::-1], id_column=name).columns == ["a", "b", "humid"]
    assert opened(numbers, columns=[name]).columns == [name]


def test_x_beside_y_is_never_dropped_in_silence():
    assert open_dataset(pd.DataFrame({"X": [5, 3, 9, 1, 7], "Y": 1})).columns == ["X", "Y"]
    with pytest.raises(ValueError, match="a feature or the rows' numbers"):
        open_array(pd.DataFrame({"X": range(9), "Y": 1}))


def test_a_dask_series_of_vectors():
    series = dd.from_pandas(pd.Series(ROWS.tolist()), 2)
    np.testing.assert_array_equal(open_array(series), ROWS)
