import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

from rpdask import RPHash, load
from rpdask.jobs.batch import read_batch

MIDDLES = np.random.default_rng(0).uniform(-10, 10, (7, 4))
UNITS = np.array([1, 1000, 0.01, 1])
STREAM = """steps:
- stream: {input: days/${DAY}.csv, k: 5, scale: standard, model: m.zarr, output: [m.zarr, l.csv]}
"""


def rows(seed, sizes=(100,) * 5):
    kinds = np.repeat(np.arange(len(sizes)), sizes)
    return MIDDLES[kinds] + np.random.default_rng(seed).normal(0, 0.3, (len(kinds), 4))


def arrive(day, sizes=(100,) * 5):
    Path("days").mkdir(exist_ok=True)
    table = pd.DataFrame(rows(day, sizes) * UNITS, columns=list("abcd"))
    table.to_csv(f"days/{day}.csv", index=False)


def weight():
    return load("m.zarr").model_.masses.sum()


def test_one_file_serves_every_night_and_counts_each_once(rpdask, attempt, monkeypatch):
    Path("job.yaml").write_text(STREAM)
    for day in (1, 2):
        arrive(day)
    assert "moved" not in rpdask("run job.yaml --set DAY=1")
    first = pd.read_csv("l.csv")["label"]
    monkeypatch.setenv("DAY", "2")
    assert rpdask("run job.yaml")["moved"] == [] and weight() == 1000
    assert first.equals(pd.read_csv("l.csv")["label"])
    assert attempt("run job.yaml").of_kind("skipped")

    centres = load("m.zarr").cluster_centers_
    arrive(2)  # The same rows, fetched again.
    for day in (2, 1):
        assert rpdask(f"run job.yaml --set DAY={day}")["rows_seen_before"] == 500
    np.testing.assert_array_equal(load("m.zarr").cluster_centers_, centres)

    Path("days/3.csv").write_text("a,b,c,d\n1,2,3,4\n1,2,nan,4\n")
    assert attempt("run job.yaml --set DAY=3").status == 1 and weight() == 1000
    arrive(3)
    assert "rows_seen_before" not in rpdask("run job.yaml --set DAY=3") and weight() == 1500


def test_an_input_that_grows_adds_its_new_rows_alone(rpdask, refusal):
    line = "stream days -k 5 --scale standard --model m.zarr -o m.zarr"
    for count, day in enumerate((1, 3), 1):
        arrive(day)
        rpdask(line)
        assert weight() == 500 * count
    arrive(2)
    assert "3.csv was added to m.zarr before" in refusal(line)


def test_a_fit_goes_on_from_its_own_model_and_says_what_changed(rpdask):
    arrive(1)
    rpdask("cluster days -k 5 --scale robust --init m.zarr -o m.zarr")
    numbers = load("m.zarr").predict(MIDDLES[:5] * UNITS).tolist()
    arrive(1, (100, 100, 100, 300, 100, 100))
    summary = rpdask("cluster days -k 6 --init m.zarr -o m.zarr")
    assert load("m.zarr").predict(MIDDLES[:6] * UNITS).tolist() == [*numbers, 5]
    changes = [summary[name] for name in ("moved", "grew", "shrank", "emptied", "new")]
    assert changes == [[], [numbers[3]], [], [], [5]]
    assert zarr.open("m.zarr").attrs["settings"]["scale"] == "robust"


@pytest.mark.parametrize("replacement", [0, 100], ids=["gone", "replaced"])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_number_never_passes_to_another_group_in_silence(method, replacement):
    first = RPHash(5, half_life=20, random_state=0).fit(rows(0))
    (lost,) = first.predict(MIDDLES[:1])
    later = first if method == "partial_fit" else RPHash(5, init=first, random_state=0)
    getattr(later, method)(batch := rows(1, (0, 100, 100, 100, 100, replacement)))
    assert lost in later.changes_["moved"] + later.changes_["emptied"]
    np.testing.assert_array_equal(later.labels_, later.predict(batch))


def test_only_a_model_is_gone_on_from(rpdask, refusal, blobs):
    shutil.copytree("data.zarr", "copy.zarr")
    assert "holds rows" in refusal("cluster data.zarr -k 5 --init copy.zarr -o copy.zarr")
    assert "is the input" in refusal("cluster data.zarr -k 5 --init data.zarr -o data.zarr")
    remote = "memory://models/m.zarr"
    assert "at a URL" in refusal(f"stream data.zarr -k 5 --model {remote} -o {remote}")


@pytest.mark.parametrize(
    ("written", "value", "read"),
    [
        ("${X}", "007", "007"),
        ("${X}", "12", 12),
        ("'${X}'", "12", "12"),
        ("a/${X}-${X}", "2027-01-04", "a/2027-01-04-2027-01-04"),
        ("${X}", "a: [b, #c", "a: [b, #c"),
        ("$${X}/${X}", "${Y}", "${X}/${Y}"),
    ],
)
def test_a_name_is_filled_in_and_never_parsed(tmp_path, written, value, read):
    step = f"generate: {{output: o.zarr, storage_options: {{key: {written}}}}}"
    (tmp_path / "job.yaml").write_text(f"steps: # ${{UNSET}}\n- {step}")
    (step,) = read_batch(tmp_path / "job.yaml", [f"X={value}"]).steps
    assert step.storage_options == {"key": read}


@pytest.mark.parametrize(
    ("written", "flags", "message"),
    [
        ("${DAY}", "", "line 1: ${DAY} is unset or empty"),
        ("${DAY}", "--set DAY=", "${DAY} is unset or empty"),
        ("${DAY:-1}", "", "a name of letters"),
        ("1", "--set DAY=1", "the file has no ${DAY}"),
    ],
)
def test_a_name_without_a_value_is_refused(refusal, monkeypatch, written, flags, message):
    monkeypatch.delenv("DAY", raising=False)
    Path("job.yaml").write_text(f"steps: [generate: {{output: {written}/o.zarr}}]")
    assert message in refusal(f"run job.yaml {flags}")


@pytest.mark.parametrize(
    ("nights", "again"), [(["1", "2"], "*"), (["2", "3"], "[12]"), (["[12]"], "2")]
)
def test_files_that_come_again_in_other_company_are_refused(rpdask, refusal, nights, again):
    line = "stream days/{}.csv -k 5 --scale standard --model m.zarr -o m.zarr -o l.csv --overwrite"
    for day in (1, 2, 3):
        arrive(day)
    for night in nights:
        rpdask(line.format(night))
    assert "2.csv was added to m.zarr before" in refusal(line.format(again))
    assert load("m.zarr").cluster_sizes_.sum() == weight() == 1000
