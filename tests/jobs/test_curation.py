from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest
import zarr
from scipy import sparse

from rpdask import find_duplicates, open_dataset, select

READERS = [
    pd.read_parquet,
    lambda path: pl.read_parquet(path).to_pandas(),
    lambda path: pq.read_table(path).to_pandas(),
    lambda path: duckdb.sql(f"from '{path}{'/*/*.parquet' * Path(path).is_dir()}'").df(),
]


@pytest.fixture
def docs(tmp_path, monkeypatch):
    """docs.parquet, in several blocks. Its last 40 rows repeat the first 40."""
    monkeypatch.setattr("rpdask.io.chunking.BLOCK_VALUES", 1500)
    vectors = np.random.default_rng(0).normal(size=(240, 24)).astype(np.float32)
    vectors[200:] = vectors[:40] + 0.01
    frame = pd.DataFrame(
        {
            "id": [f"doc{i}" for i in range(240)],
            "embedding": list(vectors),
            "text": [f"=text {i}" for i in range(240)],
            "Label": np.arange(240) % 2 == 0,
            "tags": [["a"] * (i % 3) for i in range(240)],
            "score": np.arange(240) / 2,
        }
    )
    frame.to_parquet(tmp_path / "docs.parquet", row_group_size=50)
    return frame


@pytest.mark.parametrize("partition", ["", "--partition"])
def test_kept_columns_open_in_every_library(rpdask, docs, partition):
    for _ in range(2):
        rpdask(f"cluster docs.parquet -k 3 --keep all -o out.parquet --overwrite {partition}")
    for read in READERS:
        table = read("out.parquet").set_index("id").loc[docs["id"]]
        assert set(table["label"].astype(int)) == {0, 1, 2}
        assert table["Label_"].tolist() == docs["Label"].tolist()
        assert table["text"].tolist() == docs["text"].tolist()
        assert list(map(list, table["tags"])) == docs["tags"].tolist()
        if partition:
            np.testing.assert_array_equal(np.stack(table["vector"]), np.stack(docs["embedding"]))


def test_kept_text_stays_text_in_csv(rpdask, refusal, docs):
    rpdask("cluster docs.parquet -k 3 -o model.zarr")
    rpdask("predict model.zarr docs.parquet --keep text,score -o out.csv")
    assert pl.read_csv("out.csv")["text"].to_list() == ("'" + docs["text"]).tolist()
    assert "cannot hold the column 'tags'" in refusal(
        "cluster docs.parquet -k 3 --keep all -o x.csv -o x.zarr"
    )
    assert "keep needs" in refusal("cluster docs.parquet -k 3 --keep all -o x.zarr --centers c.csv")


def test_dedup_writes_a_table_and_the_survivors(rpdask, docs):
    line = "dedup docs.parquet --threshold 0.95 --prefer score --keep all --text-column text"
    for _ in range(2):
        summary = rpdask(line, "-o", "dups.parquet", "--survivors", "rest.parquet", "--overwrite")
    assert (summary["dropped"], summary["kept"], summary["recall"]) == (40, 200, 1)
    assert summary["at_0.99"].startswith("drops 16.67%, such as '=text ")
    for read in READERS:
        table = read("dups.parquet")
        assert table["duplicate_of"].tolist() == [*range(200, 240), *[-1] * 200]
        assert table["duplicate_of_id"].dropna().tolist() == docs["id"][200:].tolist()
        assert (table["similarity"].dropna() > 0.99).sum() == 40
        assert read("rest.parquet")["text"].tolist() == docs["text"][40:].tolist()
    rest = open_dataset("rest.parquet")
    assert rest.columns == ["embedding"]
    np.testing.assert_array_equal(rest.rows.compute(), np.stack(docs["embedding"][40:]))


@pytest.mark.parametrize("suffix", ["zarr", "parquet", "csv"])
def test_survivors_are_an_input_that_keeps_row_numbers(rpdask, docs, suffix):
    np.save("rows.npy", X := np.stack(docs["embedding"])[::-1])
    rpdask(f"dedup rows.npy --threshold 0.95 -o dups.zarr --survivors rest.{suffix}")
    stored, rest = zarr.open_group("dups.zarr"), open_dataset(f"rest.{suffix}")
    np.testing.assert_array_equal(stored["duplicate_of"], find_duplicates(X).duplicate_of)
    np.testing.assert_array_equal(rest.ids.compute(), np.arange(200))
    np.testing.assert_array_equal(rest.rows.compute().astype(np.float32), X[:200])


def test_sparse_survivors_stay_sparse(rpdask, refusal):
    X = sparse.random_array((60, 200), density=0.05, rng=0, dtype=np.float32).tocsr()
    sparse.save_npz("rows.npz", X)
    for name in "some.parquet", "some.zarr":
        rpdask(f"select rows.npz --size 9 -o {name}.csv --survivors {name}")
        rows = pd.read_csv(f"{name}.csv")["id"]
        assert (open_dataset(name).rows.compute() != X[rows]).nnz == 0
    assert "sparse rows need" in refusal("select rows.npz --size 9 -o a.csv --survivors b.csv")


def test_against_names_the_other_sets_rows(rpdask, docs):
    docs[:200].to_parquet("train.parquet")
    docs[230:].to_parquet("test.parquet")
    rpdask("dedup train.parquet --against test.parquet --threshold 0.9 -o leaks.csv")
    leaks = pd.read_csv("leaks.csv").dropna()
    assert leaks["id"].tolist() == docs["id"][30:40].tolist()
    assert leaks["duplicate_of_id"].tolist() == docs["id"][230:].tolist()


def test_select_writes_the_picked_rows(rpdask, docs):
    rows = select(np.stack(docs["embedding"]), 24, random_state=0)
    assert rpdask("select docs.parquet --size 0.1 --keep text -o some.parquet")["kept"] == 24
    expected = docs.assign(row=docs.index).loc[rows, ["id", "row", "text"]]
    assert pq.read_table("some.parquet").to_pydict() == expected.to_dict("list")
    rpdask("cluster docs.parquet -k 3 -o model.zarr")
    rpdask("select docs.parquet --size 9 --clusters model.zarr --take hardest -o hard.csv")
    assert pd.read_csv("hard.csv")["label"].value_counts().tolist() == [3, 3, 3]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("dedup --threshold 2 -o a.csv", "threshold is a cosine"),
        ("dedup --threshold 0.9 --prefer best -o a.csv", "has no column 'best'"),
        ("dedup --threshold 0.9 -o a.csv --survivors docs.parquet", "is the input"),
        ("dedup --threshold 0.9 --keep text -o a.zarr", "keep needs"),
        ("select --size 241 -o a.csv", "only 240 rows"),
        ("select --size 5 --weights score -o a.csv", "takes no weights"),
    ],
)
def test_refusals(refusal, docs, line, message):
    assert message in refusal(line, "docs.parquet")


def test_the_recipe_runs_and_reports(rpdask, tmp_path):
    (recipe := tmp_path / "configs/curate.yaml").parent.mkdir()
    recipe.write_text((Path(__file__).parents[2] / "configs/curate.yaml").read_text())
    rpdask("run", recipe)
    out = tmp_path / "out/curate"
    curated, rows = open_dataset(out / "curated.zarr"), open_dataset(out / "embeddings.zarr").rows
    np.testing.assert_array_equal(curated.rows.compute(), rows.compute()[curated.ids.compute()])
    assert len(curated.rows) == 500
    assert (find_duplicates(curated.rows.compute(), 0.97).duplicate_of == -1).all()
    assert len(list(out.glob("*.html"))) == 3


@pytest.mark.parametrize("line", ["dedup --threshold 0.9", "select --size 5"])
def test_one_run_writes_a_table_and_a_report(rpdask, docs, line):
    rpdask(f"{line} docs.parquet --text-column text -o a.csv -o a.html")
    assert "=text " in Path("a.html").read_text()
    assert Path("a.csv").read_text().startswith("id,")
