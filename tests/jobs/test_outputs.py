from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn.metrics import silhouette_score

from rpdask import cli, load, open_array
from rpdask.jobs.made import made_rows


@pytest.fixture
def table(tmp_path, blobs):
    """With a column whose name the table of centres wants too."""
    rows = made_rows(blobs).compute()[::3, :3] * [1, 100, 10_000]
    (frame := pd.DataFrame(rows, columns=["x", "size", "z"])).to_parquet(tmp_path / "t.parquet")
    return frame


def test_one_read_writes_every_output(attempt, rpdask, table):
    outputs = "-o m.zarr -o l.parquet -o l.csv -o r.html --centers c.csv"
    outcome = attempt(f"cluster t.parquet -k 5 --scale standard --density {outputs}")
    assert (outcome.status, outcome.errors) == (0, [])
    assert [event["phase"] for event in outcome.of_kind("phase")].count("labels") == 1
    assert outcome.of_kind("result")[0]["reads"] == 3
    model, stored = load("m.zarr"), zarr.open("m.zarr")
    for labels in (pd.read_parquet("l.parquet"), pd.read_csv("l.csv")):
        np.testing.assert_array_equal(labels["label"], model.predict(table))
        np.testing.assert_allclose(labels["density"], model.density(table))
    np.testing.assert_allclose(stored["density"], model.density(table))
    assert "<svg" in Path("r.html").read_text()
    centres = pd.read_csv("c.csv", index_col="label")
    groups = table.groupby(stored["labels"][:])
    np.testing.assert_allclose(centres[table.columns], groups.mean(), rtol=1e-4)
    np.testing.assert_array_equal(centres["size_"], groups.size())

    summary = rpdask(
        "cluster t.parquet -k 5 --scale standard --init c.csv --columns z,x,size -o again.zarr"
    )
    np.testing.assert_array_equal(zarr.open("again.zarr")["labels"], stored["labels"])
    assert summary["moved"] == []


def test_a_report_needs_no_stored_model(rpdask, blobs, tmp_path):
    rpdask("cluster data.zarr -k 5 -o r.html")
    assert "data.zarr" in (page := Path("r.html").read_text()) and "rpdask-work" not in page
    assert {path.name for path in tmp_path.iterdir()} == {"data.zarr", "r.html"}


def test_a_run_can_stop_at_the_centres(attempt, blobs):
    outcome = attempt("cluster data.zarr -k 5 --no-labels --rare -o m.zarr")
    assert "labels" not in {event["phase"] for event in outcome.of_kind("phase")}
    assert outcome.of_kind("result")[0]["reads"] == 3
    assert "labels" not in zarr.open("m.zarr") and load("m.zarr").n_clusters_ == 5


def test_a_list_of_k_ends_with_a_table(rpdask, table, capfd):
    line = "cluster t.parquet -k 1,3,5 --scale standard -o k{k}.zarr -o k{k}.csv"
    compared = rpdask(line)["comparison"]
    rows = np.asarray(open_array("t.parquet")) / table.std(ddof=0).to_numpy()
    assert compared[0] == {"k": 1, "error": pytest.approx(3), "silhouette": None, "smallest": 1000}
    for row in compared[1:]:
        labels = pd.read_csv(f"k{row['k']}.csv")
        assert row["silhouette"] == pytest.approx(silhouette_score(rows, labels["label"]), 1e-3)
        assert row["error"] == pytest.approx((labels["distance"] ** 2).mean(), 1e-4)
        assert row["smallest"] == labels["label"].value_counts().min()
    assert cli.run([*line.split(), "--overwrite"]) == 0
    header, first, *_ = (line.split() for line in capfd.readouterr().err.splitlines()[-4:])
    assert (header, first) == (list(compared[0]), ["1", "3", "none", "1,000"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cluster data.zarr -k 3 -o a.zarr -o a.zarr", "a.zarr is given twice"),
        ("cluster data.zarr -k 3,4 -o {k}.zarr --centers c.csv", "need {k} in the output"),
        ("cluster data.zarr -k 3 -o a.csv --no-labels", "without labels"),
        ("cluster data.zarr -k 3 -o a.zarr --centers c.npy", "centers must end in"),
        ("cluster data.zarr -k 3 -o a.zarr --partition", "partition needs a .parquet"),
        ("stream data.zarr -k 3 -o a.csv", "needs a .zarr output"),
        ("convert data.zarr -o a.zarr -o b.zarr", "output takes one value here, not 2"),
    ],
)
def test_refusals(refusal, blobs, line, message):
    assert message in refusal(line)


@pytest.mark.parametrize("form", ["vectors", "array", "odd names"])
def test_init_takes_back_the_centres_of_any_input(rpdask, table, form):
    source, names = "t.parquet", ["x0", "x1", "x2"]
    if form == "vectors":
        pd.DataFrame({"embedding": list(table.to_numpy())}).to_parquet(source)
    elif form == "array":
        np.save(source := "t.npy", table)
    else:
        table.set_axis(["-x", "label", "z_id"], axis=1).to_parquet(source)
        source, names = "t.parquet --columns=-x,label,z_id", ["'-x", "label", "z_id"]
    line = f"cluster {source} -k 5 --scale standard --no-labels"
    rpdask(f"{line} -o m.zarr --centers c.csv")
    np.testing.assert_allclose(pd.read_csv("c.csv")[names], load("m.zarr").cluster_centers_)
    assert rpdask(f"{line} --init c.csv -o again.zarr")["moved"] == []
