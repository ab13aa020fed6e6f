import json
from typing import NamedTuple

import pytest

from rpdask import cli
from rpdask.jobs.made import made_rows
from rpdask.jobs.mixture import Mixture
from rpdask.results.rows import write_rows

BLOBS = Mixture(rows=3000, columns=12, k=5, sd=0.05)


class Outcome(NamedTuple):
    status: int
    events: list
    errors: list

    def of_kind(self, kind):
        return [event for event in self.events if event["kind"] == kind]


@pytest.fixture
def attempt(tmp_path, monkeypatch, capfd):
    """Runs a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def attempt(line, *more):
        capfd.readouterr()
        try:
            status = cli.run([*line.split(), *map(str, more), "--json"])
        except SystemExit as exit:
            status = exit.code
        out, err = capfd.readouterr()
        return Outcome(status, [json.loads(line) for line in out.splitlines()], err.splitlines())

    return attempt


@pytest.fixture
def rpdask(attempt):
    """Runs a command line that must succeed in silence, and returns its last summary."""

    def rpdask(*args):
        outcome = attempt(*args)
        assert (outcome.status, outcome.errors) == (0, [])
        return outcome.of_kind("result")[-1]

    return rpdask


@pytest.fixture
def refusal(attempt, tmp_path):
    """Runs a command line that must fail and touch no file, and returns its one line."""

    def refusal(*args):
        before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*") if path.is_file()}
        names = set(tmp_path.rglob("*"))
        outcome = attempt(*args)
        assert outcome.status != 0
        assert set(tmp_path.rglob("*")) == names
        assert {path: path.stat().st_mtime_ns for path in before} == before
        (line,) = outcome.errors
        return line

    return refusal


@pytest.fixture
def blobs(tmp_path):
    """The recipe of data.zarr."""
    write_rows(tmp_path / "data.zarr", made_rows(BLOBS))
    return BLOBS
