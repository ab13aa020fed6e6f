"""Vectors in tables are read in any form, or refused. The numbers beside them never stand in."""

import base64
import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp

from rpdask.io import open_array, open_dataset

# Eighths print exactly.
ROWS = np.random.default_rng(0).integers(-80, 80, (30, 24)) / 8
SPARK = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)


def joined(gap, form="{}"):
    return lambda row: form.format(gap.join(map(str, row.tolist())))


PRINTED = {
    "list": lambda row: str(row.tolist()),
    "tuple": lambda row: str(tuple(row.tolist())),
    "json": lambda row: json.dumps(row.tolist(), separators=",:"),
    "numpy": str,
    "repr": lambda row: repr(row.astype("f4")),
    "scalars": lambda row: str(list(row.astype("f4"))),
    "nested": lambda row: str(row.reshape(4, 6)),
    "torch": joined(", ", "tensor([{}], device='cuda:0', grad_fn=<SelectBackward0>)"),
    "postgres": joined(",", "{{{}}}"),
    "r": joined(", ", "c({})"),
    "julia": joined(", ", "Float32[{}]"),
    **{f"bare {gap!r}": joined(gap) for gap in " ,;|"},
}
UNREADABLE = {
    "cut": lambda row: str(np.tile(row, 50)),
    "spark": lambda row: f"(24,[0,3],{row[:2].tolist()})",
    "dict": lambda row: str(dict(enumerate(row.tolist()))),
    "libsvm": lambda row: " ".join(f"{i}:{value}" for i, value in enumerate(row)),
    "record": lambda row: json.dumps({"model": "m", "values": row.tolist()}),
    "decimal commas": lambda row: joined(" ")(row).replace(".", ","),
    "base64": lambda row: base64.b64encode((row / 3).tobytes()).decode(),
    "bytes": lambda row: str(row.tobytes()),
    "bytea": lambda row: "\\x" + row.tobytes().hex(),
    "sparsevec": lambda row: f"{{1:{row[0]},3:{row[1]}}}/1000",
    "slashes": joined("/"),
    "scipy": lambda row: repr(sp.csr_matrix(row)),
}


def beside_a_number(cells):
    return pd.DataFrame({"text": "t", "tokens": np.arange(len(cells)) % 7, "e": cells})


def saved(frame, path):
    if path.suffix == ".parquet":
        frame.to_parquet(path)
    elif path.suffix == ".jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        frame.to_csv(path, sep="\t" if path.suffix == ".tsv" else ",", index=False)
    return path


@pytest.mark.parametrize("style", PRINTED)
def test_printed_vectors_are_read(tmp_path, style):
    frame = beside_a_number(list(map(PRINTED[style], ROWS)))
    files = [
        saved(frame, tmp_path / f"t.{suffix}") for suffix in ("csv", "tsv", "parquet", "jsonl")
    ]
    for source in (frame, *files):
        dataset = open_dataset(source)
        assert dataset.columns == ["e"]
        np.testing.assert_array_equal(dataset.rows, ROWS)


@pytest.mark.parametrize("style", ["list", "numpy"])
@pytest.mark.parametrize("header", [True, False])
def test_a_csv_of_nothing_but_vectors(tmp_path, style, header):
    rows = np.tile(ROWS, 30)
    frame = pd.DataFrame({"e": list(map(PRINTED[style], rows))})
    frame.to_csv(tmp_path / "t.csv", index=False, header=header)
    np.testing.assert_array_equal(open_array(tmp_path / "t.csv"), rows)


@pytest.mark.parametrize("style", UNREADABLE)
def test_what_looks_like_vectors_and_cannot_be_read_is_refused(tmp_path, style):
    frame = beside_a_number(list(map(UNREADABLE[style], ROWS)))
    for source in (frame, saved(frame, tmp_path / "t.csv")):
        with pytest.raises(ValueError, match="'e' looks like vectors"):
            open_array(source)
        assert open_array(source, columns=["tokens"]).shape == (30, 1)


def test_lists_without_quotes_in_a_csv_are_refused(tmp_path):
    lines = (f"{i},{row.tolist()}\n" for i, row in enumerate(ROWS))
    (tmp_path / "t.csv").write_text("".join(lines))
    with pytest.raises(ValueError, match="vectors"):
        open_array(tmp_path / "t.csv")


@pytest.mark.parametrize(
    "cell",
    ["192.168.0.1", "(555) 123-4567", "555 123 4567", "12:30:45.123", "2024-01-02 03:04", "['a']"],
)
def test_other_text_with_digits_is_text(cell):
    assert open_dataset(beside_a_number([cell] * 3)).columns == ["tokens"]


def test_a_printed_place_among_measurements_needs_a_choice():
    with pytest.raises(ValueError, match="vectors in 'e' and numbers in tokens, x"):
        open_array(beside_a_number(["(48.1, 11.6)"] * 3).assign(x=1.5))


def test_a_short_list_among_many_measurements_needs_a_choice():
    with pytest.raises(ValueError, match="vectors in 'box' and numbers in 0, 1"):
        open_array(pd.DataFrame(ROWS).assign(box=[[1, 2, 3, 4]] * 30))


def test_embeddings_that_all_failed_are_not_replaced_by_the_numbers(tmp_path):
    frame = pd.DataFrame({"tokens": [3, 4], "embedding": None})
    for source in (frame, saved(frame, tmp_path / "t.csv"), saved(frame, tmp_path / "t.jsonl")):
        with pytest.raises(
            ValueError, match="'embedding' looks like vectors, but every one is null"
        ):
            open_array(source)


def test_printed_vectors_that_start_late_or_are_missing(tmp_path):
    cells = [None] * 30_000 + ["[1.5, 2]", "[]", "[3, None]", "[4, 5, 6]", "[7, 8]"]
    for name in ("t.csv", "t.parquet", "t.jsonl"):
        rows = open_array(saved(beside_a_number(cells), tmp_path / name)).compute()
        assert rows.shape == (30_005, 2) and np.isfinite(rows).all(axis=1).sum() == 2
        assert rows[-5].tolist() == [1.5, 2]


def test_dask_turns_arrays_into_text():
    source = dd.from_pandas(beside_a_number(list(ROWS)), 2)
    np.testing.assert_array_equal(open_array(source), ROWS)


@pytest.mark.parametrize(
    "cell",
    [
        lambda row: row.reshape(2, 3, 4),
        lambda row: row.astype("f4" if row[0] > 0 else "f8"),
        sp.csr_matrix,
        lambda row: tuple(row),
        pd.Series,
    ],
)
def test_arrays_of_any_kind_in_a_data_frame(cell):
    cells = np.empty(len(ROWS), object)
    for i, row in enumerate(ROWS):
        cells[i] = cell(row)
    np.testing.assert_array_equal(open_array(beside_a_number(cells)), ROWS)


@pytest.mark.parametrize(
    "column",
    [
        pa.array(ROWS.reshape(30, 2, 3, 4).tolist()),
        pa.FixedShapeTensorArray.from_numpy_ndarray(ROWS.reshape(30, 4, 6)),
        pa.array([{"type": 1, "values": row} for row in ROWS], SPARK),
        pa.array([{"model": "m", "values": row} for row in ROWS]),
        pa.array([{"data": [{"index": 0, "embedding": row}]} for row in ROWS]),
    ],
    ids=["nested", "tensor", "spark", "record", "response"],
)
def test_nested_vectors_are_read(tmp_path, column):
    pq.write_table(table := pa.table({"label": ROWS[:, 0], "e": column}), tmp_path / "t.parquet")
    np.testing.assert_array_equal(open_array(table[3:]), ROWS[3:])
    np.testing.assert_array_equal(open_array(tmp_path / "t.parquet"), ROWS)


@pytest.mark.parametrize(
    "column",
    [
        pa.array([{"indices": [1, 5], "values": row[:2]} for row in ROWS]),
        pa.array([dict(enumerate(row)) for row in ROWS], pa.map_(pa.int32(), pa.float64())),
        pa.array([[{"index": 1, "value": 0.5}]] * 30),
        pa.array([{"x": 1.5, "y": 2.5, "z": 0.5}] * 30),
        pa.array([row.astype("f4").tobytes() for row in ROWS]),
        pa.array(ROWS.astype(str).tolist()),
        pa.array([{"model": "m", "values": str(row.tolist())} for row in ROWS]),
        pa.array(["failed"] * 20 + [str(row.tolist()) for row in ROWS[20:]]),
        pa.array(["01" * 32] * 30),
    ],
    ids=["sparse", "map", "pairs", "fields", "bytes", "texts", "printed field", "messages", "bits"],
)
def test_nested_numbers_are_never_passed_over(column):
    with pytest.raises(ValueError, match=r"vectors.*set columns"):
        open_array(pa.table({"label": ROWS[:, 0], "e": column}))


def test_records_beside_plain_vectors_are_no_rivals():
    more = {"answers": [{"start": [3], "text": ["x"]}] * 30, "box": [{"w": 1, "h": 2}] * 30}
    assert open_dataset(pa.table({"e": list(ROWS), **more})).columns == ["e"]


@pytest.mark.parametrize("width", [24, 2**18])
def test_sparse_spark_vectors(tmp_path, width):
    cells = [
        {"type": 0, "size": width, "indices": [i % 3, 20], "values": r[:2]}
        for i, r in enumerate(ROWS)
    ]
    cells[4], cells[5] = None, {"type": 0, "size": width, "indices": [], "values": []}
    expected = np.zeros((30, 24))
    expected[np.arange(30), np.arange(30) % 3], expected[:, 20], expected[5] = *ROWS.T[:2], 0
    table = pa.table({"label": ROWS[:, 0], "features": pa.array(cells, SPARK)})
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=7)
    for source in (table, tmp_path / "t.parquet"):
        rows = open_array(source).compute()
        assert sp.issparse(rows) and rows.shape == (30, width)
        rows = rows[:, :24].toarray()
        assert np.isnan(rows[4]).any()
        np.testing.assert_array_equal(np.delete(rows, 4, 0), np.delete(expected, 4, 0))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("width", [2, 4, 8])
def test_short_packed_vectors_are_refused(tmp_path, dtype, width):
    packed = list(map(bytes, np.random.default_rng(0).normal(size=(30, width)).astype(dtype)))
    frame = beside_a_number([base64.b64encode(cell).decode() for cell in packed])
    files = [saved(frame, tmp_path / f"t.{suffix}") for suffix in ("csv", "jsonl")]
    for source in (beside_a_number(packed), frame, *files):
        with pytest.raises(ValueError, match="'e' looks like vectors"):
            open_array(source)


@pytest.mark.parametrize("size", [8, 16, 32])
def test_digests_and_keys_are_no_vectors(size):
    digests = [np.random.default_rng(i).bytes(size) for i in range(30)]
    keys = [b"User:%011d" % (i * 7919**2) for i in range(30)]
    encoded = [[base64.b64encode(cell).decode() for cell in cells] for cells in (digests, keys)]
    for cells in (digests, keys, *encoded, list(map(bytes.hex, digests)), ["Standard"] * 30):
        assert open_dataset(beside_a_number(cells)).columns == ["tokens"]
