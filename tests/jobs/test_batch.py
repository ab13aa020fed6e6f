import json
import os
import shutil
from pathlib import Path

import jsonschema
import pytest
import yaml
import zarr

from rpdask import cli
from rpdask.jobs.batch import read_batch

CONFIGS = sorted((Path(__file__).parents[2] / "configs").glob("*.yaml"))
GENERATE = "- generate: {rows: 600, columns: 8, k: 3, sd: 0.05, output: made.zarr}\n"
CHAIN = f"""steps:
{GENERATE}- convert: {{input: made.zarr, output: copy.zarr}}
- cluster: {{input: copy.zarr, k: 3, output: found.zarr}}
"""


@pytest.fixture
def config(tmp_path):
    path = tmp_path / "job" / "run.yaml"
    path.parent.mkdir()
    path.write_text(CHAIN)
    return path


@pytest.fixture
def steps_run(attempt, config):
    def steps_run(*flags):
        outcome = attempt("run", config, *flags)
        assert (outcome.status, outcome.errors) == (0, [])
        return [event["step"] for event in outcome.of_kind("step")]

    return steps_run


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("cluster: {input: made.zarr, k: 3, output: o.zarr, metrik: cosine}",
         "step 2 (cluster): unknown key 'metrik'; did you mean 'metric'?"),
        ("clustre: {}", "step 2: unknown step 'clustre'; did you mean 'cluster'?"),
        ("cluster:\n  k: 3", "with its keys indented"),
        ("cluster:", "expected keys and values"),
        ("cluster: {input: made.zarr, output: o.zarr}", "k is required"),
        ("cluster: {input: made.zarr, k: 0, output: o.zarr}", "k must be at least 1"),
        ("cluster: {input: made.zarr, k: yes, output: o.zarr}", "k should be a valid integer"),
        ("cluster: {input: made.zarr, k: 2, k: 3, output: o.zarr}", "line 3: k is given twice"),
        ("cluster: {input: made.zarr, k: [2, 3], output: o.zarr}", "need {k} in the output"),
        ("cluster: {input: made.zarr, k: 3, output: o.txt}", "output must end in .zarr"),
        ("cluster: {input: made.zarr, k: 3, output: o.csv, codes: true}", "need a .zarr output"),
        ("cluster: {input: mad.zarr, k: 3, output: o.zarr}", "mad.zarr: no such file"),
        ("encode: {input: made.zarr, dictionary: made.zarr, alpha: -1, output: o.zarr}", "alpha"),
        ("generate: {output: made.zarr}", "made.zarr is the output of two steps"),
        ("generate: {output: o.zarr, rows: 5}", "rows must be at least 20"),
        ("generate: {storage_options: {secret: hunter2}", "line 4: expected"),
        ("generate: {output: o.zarr, storage_options: hunter2}", "should be a valid dictionary"),
    ],
)  # fmt: skip
def test_a_fault_in_a_later_step_is_refused_before_any_work(refusal, config, step, message):
    config.write_text(f"steps:\n{GENERATE}- {step}\n")
    line = refusal("run", config)
    assert message in line
    assert "hunter2" not in line


def test_overrides(config):
    overrides = [
        "dask.workers=4",
        "cluster.k=[2,5]",
        "steps.3.output=k{k}.zarr",
        "generate.sd=1e-3",
    ]
    batch = read_batch(config, [*overrides, "convert.storage_options.anon=true"])
    assert batch.placement.workers == 4
    assert [target.name for target in batch.steps[2].targets()] == ["k2.zarr", "k5.zarr"]
    assert batch.steps[0].sd == 0.001
    assert batch.steps[1].storage_options == {"anon": True}


@pytest.mark.parametrize(
    "override", ["k=3", "learn.alpha=1", "steps.4.k=3", "cluster.kk=3", ".k=3"]
)
def test_an_override_that_would_change_nothing_is_refused(config, override):
    with pytest.raises(ValueError, match=r"--set|'kk'"):
        read_batch(config, [override])


def test_only_changed_steps_run_again(steps_run, config):
    assert steps_run() == ["generate", "convert", "cluster"]
    assert zarr.open(config.with_name("found.zarr"))["centers"].shape == (3, 8)
    assert steps_run() == []
    assert steps_run("--set", "cluster.k=2") == ["cluster"]
    assert zarr.open(config.with_name("found.zarr"))["centers"].shape == (2, 8)
    assert steps_run("--set", "generate.seed=1", "--dry-run") == ["generate", "convert", "cluster"]


def test_a_changed_input_file_is_read_again(steps_run, config):
    config.write_text("steps:\n- convert: {input: in.csv, output: out.zarr}")
    for rows in (2, 3):
        config.with_name("in.csv").write_text("1,2\n" * rows)
        assert steps_run() == ["convert"]
        assert zarr.open(config.with_name("out.zarr"))["rows"].shape == (rows, 2)


def test_an_output_that_someone_changed_is_kept(steps_run, refusal, config):
    config.write_text(f"steps:\n{GENERATE}")
    steps_run()
    zarr.open(config.with_name("made.zarr"), mode="r+")["rows"][0] = 7
    assert "made.zarr exists" in refusal("run", config)
    assert steps_run("--overwrite") == ["generate"]


def test_dry_run_follows_rows_that_are_yet_to_be_made(attempt, config):
    outcome = attempt("run --dry-run --set generate.rows=1_000_000_000", config)
    plans = outcome.of_kind("result")
    assert [(plan["rows"], plan["columns"]) for plan in plans] == [(10**9, 8)] * 3
    assert [plan["most_reads"] for plan in plans] == [0, 1, 3]
    assert plans[2]["memory_per_worker"].endswith("iB")
    assert list(config.parent.iterdir()) == [config]


def test_the_schema_accepts_the_configs_and_no_misspelt_key(capsys):
    assert cli.run(["schema"]) == 0
    schema = json.loads(capsys.readouterr().out)
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    for path in CONFIGS:
        validator.validate(yaml.safe_load(path.read_text()))
    assert validator.is_valid(yaml.safe_load(CHAIN))
    assert not validator.is_valid(yaml.safe_load(CHAIN.replace("sd:", "sdd:")))


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.name)
def test_every_config_runs(steps_run, config, path, monkeypatch):
    monkeypatch.setenv("DAY", "monday")
    shutil.copytree(path.with_name("customers"), config.with_name("customers"))
    config.write_text(path.read_text())
    assert steps_run() == [step.name for step in read_batch(path).steps]
    assert steps_run() == []


def test_the_dashboard_is_announced_once(attempt, config):
    assert len(attempt("run", config).of_kind("dashboard")) == 1


def aliases(depth, width):
    levels = (f"&a{i + 1} [{', '.join([f'*a{i}'] * width)}]" for i in range(depth))
    return f"steps: [&a0 x, {', '.join(levels)}]"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (aliases(12, 9), "limit is 50,000 values"),
        (aliases(40, 1), "limit is 32 levels"),
        ("steps: " + "[" * 50_000, "limit is 32 levels"),
        ("steps: &a [*a]", "inside its own anchor"),
        ("#" * 2**21, "limit is 1,048,576 bytes"),
        ("steps: " + "1:" * 40_000 + "1", "limit is 65,536 characters"),
        (f"steps: [{'1,' * 1001}]", "limit is 1,000 steps"),
        ("steps: !!timestamp hunter2", "line 1: not a valid timestamp"),
        ("steps: *hunter2", "line 1: found undefined alias"),
        ("steps: !hunter2", "line 1: could not determine"),
        ("steps: [generate: {output: o.zarr, rows: 10_000_000_000_000}]", "limit is"),
        ("steps: [generate: {output: o.zarr, columns: 1_000_000_000}]", "limit of"),
    ],
    ids=lambda value: value[:30],
)
def test_a_file_past_a_limit_is_refused(refusal, config, text, message):
    config.write_text(text)
    assert message in (line := refusal("run", config))
    assert "hunter2" not in line


def test_an_output_of_a_batch_run_of_the_first_release_is_redone(steps_run, refusal, config):
    config.write_text(f"steps:\n{GENERATE}")
    steps_run()
    receipt, earlier = config.with_name(".made.zarr.rpdask-receipt"), '{"step": "a", "output": "b"}'
    receipt.write_text(earlier)
    assert steps_run() == ["generate"]
    receipt.write_text(earlier)
    os.utime(receipt, (1, 1))
    assert "made.zarr exists" in refusal("run", config)
