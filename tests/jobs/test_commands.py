import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray
import zarr
from dask.utils import parse_bytes
from scipy.spatial.distance import cdist

from rpdask import RPHash, cli, load, open_array
from rpdask.jobs.made import made_rows, true_centers
from rpdask.jobs.steps import STEPS


def stored(path, name):
    return zarr.open(path, mode="r")[name][...]


def assert_finds(path, centers, within=0.05):
    assert cdist(centers, stored(path, "centers")).min(axis=1).max() < within


def test_help_imports_nothing_heavy():
    code = "from rpdask.cli import make_parser; import sys; make_parser(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "dask", "pydantic", "fsspec", "yaml"} & set(loaded)


def test_a_plain_job_loads_no_library_that_it_does_not_use():
    modules = "jobs.runner", "operations.clustering", "results.clusters", "io.zarr.stores"
    code = f"import sys, {', '.join(f'rpdask.{name}' for name in modules)}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"ml_dtypes", "sklearn", "pandas", "bokeh"} & set(loaded)


@pytest.mark.parametrize("command", [*STEPS, "run"])
def test_every_command_has_help(capsys, command):
    with pytest.raises(SystemExit, match="0"):
        cli.run([command, "--help"])
    assert f"usage: rpdask {command}" in capsys.readouterr().out


def test_generate_cluster_predict_report(rpdask):
    rpdask("generate -o data.zarr --rows 4000 --columns 16 -k 6 --sd 0.1")
    summary = rpdask("cluster -k 6 data.zarr -o found.zarr --codes --seed 3")
    assert_finds("found.zarr", stored("data.zarr", "centers"))
    found = xarray.open_zarr("found.zarr")
    distances = cdist(stored("data.zarr", "rows"), found["centers"])
    np.testing.assert_array_equal(found["labels"], distances.argmin(axis=1))
    assert summary["inertia"] == pytest.approx((distances.min(axis=1) ** 2).sum(), rel=1e-4)
    assert sorted(found["sizes"].values) == sorted(stored("data.zarr", "sizes"))
    assert found["codes"].shape[0] == 4000
    assert found.attrs["settings"]["seed"] == 3

    rpdask("predict found.zarr data.zarr -o labels.csv")
    with open("labels.csv") as table:
        assert [int(row["label"]) for row in csv.DictReader(table)] == list(found["labels"].values)
    rpdask("report found.zarr/")
    assert "<svg" in Path("found.html").read_text()


def test_a_running_scheduler_gives_the_same_result(rpdask, blobs, cluster):
    rpdask("cluster data.zarr -k 5 -o here.zarr")
    rpdask("cluster data.zarr -k 5 -o there.zarr --scheduler", cluster.scheduler_address)
    for name in ("centers", "labels"):
        np.testing.assert_array_equal(stored("here.zarr", name), stored("there.zarr", name))


def test_text_goes_to_standard_error_and_quiet_prints_nothing(blobs, tmp_path, capfd):
    line = ["convert", str(tmp_path / "data.zarr"), "-o", str(tmp_path / "copy.zarr")]
    assert cli.run(line) == 0
    out, err = capfd.readouterr()
    assert out == ""
    assert "dashboard: http://127.0.0.1:" in err
    assert "rows: 3,000" in err
    assert cli.run([*line, "--overwrite", "--quiet"]) == 0
    assert capfd.readouterr() == ("", "")


@pytest.mark.filterwarnings("ignore:column '.' holds")
def test_a_table_with_ids_and_weights(rpdask):
    Path("in.csv").write_text("name,x,y,z,w\na,0,0,5,3\nb,4,0,6,1\nc,100,0,7,1\nd,nan,0,8,1\n")
    flags = "--id-column name --columns x,y --weights w --on-invalid skip"
    summary = rpdask(f"cluster in.csv -k 2 -o out.zarr {flags}")
    assert (summary["columns_used"], summary["invalid_rows"]) == (["x", "y"], 1)
    np.testing.assert_allclose(sorted(stored("out.zarr", "centers")[:, 0]), [1, 100], atol=1e-4)
    assert list(stored("out.zarr", "ids")) == list("abcd")


def test_several_k_and_auto(rpdask, blobs):
    assert rpdask("cluster data.zarr -k 2,5 -o k{k}.zarr")["clusters"] == [2, 5]
    assert_finds("k5.zarr", true_centers(blobs))
    assert rpdask("cluster data.zarr -k auto -o auto.zarr")["clusters"] == 5


def test_init_keeps_cluster_numbers(rpdask, blobs):
    np.save("start.npy", true_centers(blobs)[::-1])
    rpdask("cluster data.zarr -k 5 --init start.npy -o first.zarr")
    rpdask("cluster data.zarr -k 5 --init first.zarr -o second.zarr --seed 1")
    np.testing.assert_array_equal(stored("second.zarr", "labels"), np.repeat([4, 3, 2, 1, 0], 600))


def test_cosine_centers_have_length_one(rpdask, blobs):
    rpdask("cluster data.zarr -k 5 --metric cosine -o out.zarr")
    np.testing.assert_allclose(np.linalg.norm(stored("out.zarr", "centers"), axis=1), 1, rtol=1e-5)


def test_outliers_at_fit_and_at_predict(rpdask, blobs):
    noise = np.random.default_rng(0).uniform(-1, 1, (100, blobs.columns))
    np.save("noisy.npy", np.vstack([made_rows(blobs).compute(), noise]))
    assert 95 <= rpdask("cluster noisy.npy -k 5 --outliers -o out.zarr")["outliers"] <= 130
    rpdask("predict out.zarr noisy.npy --no-outliers -o all.zarr")
    assert stored("all.zarr", "labels").min() == 0


def test_sites_merge(rpdask):
    for seed in (1, 2):
        rpdask(f"generate -o site{seed}.zarr --rows 900 --columns 8 -k 3 --sd 0.05 --seed {seed}")
        rpdask(f"summarize site{seed}.zarr -k 6 -o summary{seed}.zarr")
    rpdask("merge summary1.zarr summary2.zarr -k 6 -o model.zarr")
    assert_finds("model.zarr", np.vstack([stored(f"site{i}.zarr", "centers") for i in (1, 2)]))


def test_encode_with_a_learnt_dictionary(rpdask, blobs):
    rpdask("learn data.zarr --atoms 5 --alpha 0.1 --max-iter 2 -o atoms.zarr")
    summary = rpdask("encode data.zarr --dictionary atoms.zarr --alpha 0.1 -o codes.zarr")
    codes = open_array("codes.zarr").compute()
    assert summary["unconverged"] == 0
    assert summary["nonzeros_per_row"] == pytest.approx(codes.nnz / 3000)
    residuals = made_rows(blobs).compute() - codes @ stored("atoms.zarr", "atoms")
    assert np.linalg.norm(residuals, axis=1).mean() < 0.25


def test_a_warning_is_one_line(attempt):
    np.save("same.npy", np.ones((50, 3)))
    outcome = attempt("cluster same.npy -k 4 -o out.zarr")
    (line,) = outcome.errors
    assert outcome.status == 0
    assert line.startswith("rpdask: warning:") and "distinct" in line


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cluster data.zarr -o out.zarr", "required: -k"),
        ("cluster data.zarr -k many -o out.zarr", "k should be a valid integer or 'auto'"),
        ("cluster data.zarr -k 3001 -o out.zarr", "3001"),
        ("cluster data.zarr -k 3 -o out.zarr --metric l1", "'euclidean' or 'cosine'"),
        ("cluster dtaa.zarr -k 3 -o new/out.zarr", "dtaa.zarr: no such file"),
        ("cluster data.zarr -k 3 -o data.zarr --overwrite", "is the input"),
        ("cluster data.zarr -k 3 -o photos.zarr --overwrite", "not an rpdask result"),
        ("generate -o data.zarr", "data.zarr exists"),
        ("predict data.zarr data.zarr -o out.zarr", "expected clusters"),
        ("predict labels.csv data.zarr -o out.zarr", "a .csv result holds no centres"),
        ("stream data.zarr -k 3 --model labels.csv -o out.zarr", "cluster to a .zarr output"),
        ("report labels.parquet", "a .parquet result holds too little"),
        ("convert data.zarr -o out.zarr --storage-options {hunter2", "expected JSON"),
        ("convert data.zarr -o out.zarr --storage-option {hunter2", "--storage-option ..."),
        ("run absent.yaml", "absent.yaml: No such file"),
    ],
)
def test_refusals(refusal, blobs, tmp_path, line, message):
    (tmp_path / "photos.zarr").mkdir()
    (tmp_path / "photos.zarr" / "cat.jpg").touch()
    assert message in (said := refusal(line))
    assert "hunter2" not in said


def test_an_output_is_shown_by_its_whole_path(attempt, tmp_path):
    (step,) = attempt("generate -o data.zarr --dry-run").of_kind("step")
    assert step["output"] == str(tmp_path / "data.zarr")


@pytest.mark.parametrize(("flags", "center"), [("", 5), ("--half-life 50", 10)])
def test_a_stream_is_continued(rpdask, flags, center):
    np.save("monday.npy", np.random.default_rng(0).normal(0, 0.1, (500, 3)))
    np.save("tuesday.npy", np.load("monday.npy") + 10)
    rpdask("stream monday.npy -k 1 -o monday.zarr")
    rpdask(f"stream tuesday.npy -k 1 --model monday.zarr -o tuesday.zarr {flags}")
    np.testing.assert_allclose(stored("tuesday.zarr", "centers"), center, atol=0.05)


@pytest.mark.filterwarnings("ignore:column '.' holds")
def test_columns_in_another_order_are_refused(rpdask, refusal):
    rows = "".join(f"{i % 2 * 10 + i / 100},{i // 2 % 2 * 4}\n" for i in range(40))
    Path("xy.csv").write_text(f"x,y\n{rows}")
    Path("yx.csv").write_text(f"y,x\n{rows}")
    rpdask("stream xy.csv -k 2 -o model.zarr")
    assert "set columns to x,y" in refusal("predict model.zarr yx.csv -o out.zarr")
    assert "set columns to x,y" in refusal("stream yx.csv -k 2 --model model.zarr -o out.zarr")
    assert rpdask("predict model.zarr yx.csv -o out.zarr --columns x,y")["largest"] == 40
    for name in ("xy", "yx"):
        rpdask(f"summarize {name}.csv -k 2 -o {name}.zarr")
    assert "different columns" in refusal("merge xy.zarr yx.zarr -k 2 -o merged.zarr")


def test_the_summary_names_the_id_column_and_a_row_of_totals(rpdask):
    Path("in.csv").write_text("id,x,y\na,1,5\nb,2,6\nc,4,9\nTotal,7,20\n")
    summary = rpdask("convert in.csv -o out.zarr")
    assert (summary["rows"], summary["id_column"]) == (3, "id")
    assert summary["total_rows_left_out_of"] == ["in.csv"]


def test_loaded_labels_refuse_a_result_that_was_replaced(rpdask, blobs):
    rpdask("cluster data.zarr -k 2 -o out.zarr")
    labels = load("out.zarr").labels_
    rpdask("cluster data.zarr -k 5 -o out.zarr --overwrite")
    with pytest.raises(ValueError, match=r"out\.zarr.* has changed"):
        labels.compute()


def test_a_dry_run_of_predict_counts_what_its_outputs_hold(attempt):
    np.save("rows.npy", rows := np.random.default_rng(0).random((20_000, 64)))
    RPHash(3, max_iter=1).fit(rows[:100]).save("model.zarr")
    plain, grouped = (
        attempt(f"predict model.zarr rows.npy -o out.parquet --dry-run {more}").of_kind("result")[0]
        for more in ("", "--partition")
    )
    assert parse_bytes(grouped["memory_per_worker"]) > parse_bytes(plain["memory_per_worker"])
