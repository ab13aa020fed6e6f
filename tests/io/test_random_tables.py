"""Random tables in random layouts read as their own library reads them."""

import json
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq
from hypothesis import given, settings
from hypothesis import strategies as st

from rpdask.io import open_dataset

quick = settings(max_examples=20, derandomize=True, deadline=None, database=None)


@st.composite
def frames(draw):
    """A frame, and the names of its features and of its id, which may be the index."""
    rng, count = np.random.default_rng(draw(st.integers(0, 999))), draw(st.integers(3, 25))

    def numbers(*shape):
        values = rng.normal(size=(count, *shape)) * 10.0 ** draw(st.integers(-6, 6))
        return values.astype(draw(st.sampled_from(["f4", "f8", "i4"])))

    columns = {f"x{i}": numbers() for i in range(draw(st.integers(1, 3)))}
    if draw(st.booleans()):
        columns["late"] = np.where(np.arange(count) < draw(st.integers(0, count - 1)), np.nan, 0.5)
    features = list(columns)
    if draw(st.booleans()):
        columns["e"], features = numbers(draw(st.integers(5, 9))).tolist(), ["e"]
    notes = st.text(st.sampled_from('ab é,;|\t"\n'), max_size=8).map("<{}>".format)
    columns["note"] = draw(st.lists(notes, min_size=count, max_size=count))
    ids = [
        np.arange(count) * 3 + 7,
        rng.permutation(count) + 2**60,
        [f"0{i}" for i in range(count)],
    ]
    columns["id"] = draw(st.sampled_from(ids))
    frame = pd.DataFrame(columns)[draw(st.permutations(list(columns)))]
    return frame, [name for name in frame if name in features]


def split(draw, frame):
    return frame.iloc[: (cut := draw(st.integers(0, len(frame))))], frame.iloc[cut:]


def assert_reads_as(source, frame, features, piece_bytes=2**24):
    with (
        patch("rpdask.io.chunking.BLOCK_VALUES", 40),
        patch("rpdask.io.text.PIECE_BYTES", piece_bytes),
    ):
        dataset = open_dataset(source, keep=["note"])
        assert dataset.columns == features
        expected = np.column_stack([frame[name].tolist() for name in features])
        np.testing.assert_array_equal(dataset.rows, expected)
        assert dataset.ids.compute().tolist() == frame["id"].tolist()
        assert dataset.extra.compute()["note"].to_pylist() == frame["note"].tolist()


@quick
@given(frames(), st.data())
def test_parquet(made, data):
    (frame, features), draw = made, data.draw
    frame = frame.set_index("id") if draw(st.booleans()) else frame
    with tempfile.TemporaryDirectory() as folder:
        paths = [f"{folder}/{i}.parquet" for i in range(2)]
        for path, part in zip(paths, split(draw, frame), strict=True):
            layout = {
                "row_group_size": draw(st.integers(1, 9)),
                "use_dictionary": draw(st.booleans()),
            }
            pq.write_table(pa.Table.from_pandas(part), path, **layout)
        stored = pd.concat(filter(len, map(pd.read_parquet, paths)))
        assert_reads_as(folder, stored.reset_index(), features)


@quick
@given(frames(), st.integers(1, 9), st.sampled_from(["uncompressed", "lz4", "zstd"]))
def test_feather(made, batch_rows, compression):
    frame, features = made
    with tempfile.TemporaryDirectory() as folder:
        feather.write_feather(
            frame, path := f"{folder}/t.feather", compression, chunksize=batch_rows
        )
        assert_reads_as(path, pd.read_feather(path), features)


@quick
@given(frames(), st.integers(300, 3000))
def test_json_lines(made, piece_bytes):
    frame, features = made
    with tempfile.TemporaryDirectory() as folder:
        frame.to_json(path := Path(folder, "t.jsonl"), orient="records", lines=True)
        stored = pd.DataFrame(map(json.loads, path.read_text().splitlines()))
        assert_reads_as(path, stored, features, piece_bytes)


@quick
@given(frames(), st.sampled_from(",;\t|"), st.booleans(), st.booleans(), st.integers(300, 3000))
def test_csv(made, delimiter, has_index, is_quoted, piece_bytes):
    frame, features = made
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(
            path := f"{folder}/t.csv", sep=delimiter, index=has_index, quoting=int(is_quoted)
        )
        kinds = {"dtype": {"id": frame["id"].dtype}, "converters": {"e": json.loads}}
        stored = pd.read_csv(path, sep=delimiter, **kinds)
        assert_reads_as(path, stored, features, piece_bytes)
