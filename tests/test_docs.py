"""The manual is true: its examples run, its links lead somewhere, and its options exist."""

import re
import shlex
import shutil
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rpdask
from rpdask import cli
from rpdask.io.options import ReadOptions

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```([^\n]*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def blocks(page, language):
    return [code for marked, code in FENCE.findall(page.read_text()) if marked == language]


def prose(page):
    return FENCE.sub("", page.read_text())


def commands(page):
    lines = "".join(blocks(page, "sh")).splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("rpdask ")]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def each_page(having=bool):
    return pytest.mark.parametrize("page", [*filter(having, PAGES)], ids=lambda page: page.name)


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def example_inputs(empty_folder):
    """The files that the manual's commands take for granted."""
    rng = np.random.default_rng(0)
    np.save("patches.npy", rng.normal(0, 0.1, (300, 16)))
    shutil.copy(ROOT / "configs/customers/monday.csv", "customers.csv")
    Path("embeddings").mkdir()
    for name in "monday", "tuesday", "north", "south", "embeddings/part":
        pd.DataFrame({"vector": list(rng.normal(size=(1200, 4)))}).to_parquet(f"{name}.parquet")


@each_page(lambda page: blocks(page, "python"))
def test_python_examples_run(page, empty_folder):
    exec(compile("\n".join(blocks(page, "python")), page.name, "exec"), {})


@each_page(commands)
def test_commands_run(page, example_inputs):
    for command in commands(page):
        assert cli.run(command) == 0, command


def test_the_batch_example_runs(example_inputs):
    Path("batch.yaml").write_text(blocks(ROOT / "docs/commands.md", "yaml")[0])
    in_this_process = "--set", "dask.workers=null", "--set", "dask.memory_limit=null"
    assert cli.run(["run", "batch.yaml", *in_this_process]) == 0
    assert Path("out/k1000.html").exists()


@each_page()
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    readme = prose(ROOT / "README.md")
    assert [page.name for page in ROOT.glob("docs/*.md") if page.name not in readme] == []


def test_ci_runs_the_readmes_test_command():
    (command,) = [code for code in blocks(ROOT / "README.md", "sh no-run") if "pytest" in code]
    assert command.replace(" && ", "\n") in (ROOT / ".ci/run").read_text()


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("python.md", rpdask.__all__),
        ("python.md", rpdask.RPHash().get_params()),
        ("python.md", [name for name in vars(rpdask.RPHash) if re.fullmatch("[a-z].*_", name)]),
        ("sparse-coding.md", rpdask.DictionaryLearning().get_params()),
        ("formats.md", [field.name for field in fields(ReadOptions)]),
    ],
)
def test_every_public_name_is_described(page, names):
    text = prose(ROOT / "docs" / page)
    assert [name for name in names if not re.search(rf"[`.]{name}`", text)] == []
