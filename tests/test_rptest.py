from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from rpdask import rptest


@pytest.fixture
def printed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(rptest, "_ORIGINAL", replace(rptest._ORIGINAL, rows=2000, columns=100))

    def printed(*words):
        assert rptest.run(words) == 0
        return capsys.readouterr().out.splitlines()

    return printed


def parts(lines):
    """The buckets, their counts, and the fields of each centre's line."""
    assert len(lines) == 41 and float(lines[0]) > 0
    buckets, counts = np.array([line.split(":") for line in lines[1:21]], int).T
    return buckets, counts, [line.split(" : ") for line in lines[21:]]


def test_without_arguments_it_finds_every_center(printed):
    _, counts, centers = parts(printed())
    assert list(counts) == sorted(counts, reverse=True)
    assert [int(fields[0]) for fields in centers] == list(range(20))
    assert sorted(int(fields[1]) for fields in centers) == list(range(20))
    assert max(float(fields[2]) for fields in centers) < 0.5


def test_files_out_and_in(printed):
    assert printed("10") == []
    assert Path("TEMPOUT.mat").read_text().split()[:2] == ["200", "100"]
    truth = np.loadtxt("ORIGDATA.mat")[2:].reshape(20, 100)

    buckets, _, centers = parts(printed("TEMPOUT.mat", "20", "ORIGDATA.mat", "97"))
    assert buckets.max() < 97
    for _, nearest, _, values in centers:
        np.testing.assert_allclose(
            np.array(values.split(), float), truth[int(nearest), :5], atol=0.5
        )

    buckets, _, centers = parts(printed("TEMPOUT.mat", "20", "97"))
    assert buckets.max() < 97
    assert {len(fields) for fields in centers} == {2}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("3", "ORIGDATA.mat exists"),
        ("in.mat", "N must be an integer"),
        ("in.mat 0", "K must be an integer"),
        ("in.mat 2", "in.mat: no such file"),
        ("in.mat 5 3", "HASHMOD must be at least K"),
    ],
)
def test_refusals(printed, capsys, words, message):
    Path("ORIGDATA.mat").write_text("1\n1\n5\n")
    assert rptest.run(words.split()) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert [path.name for path in Path().iterdir()] == ["ORIGDATA.mat"]
