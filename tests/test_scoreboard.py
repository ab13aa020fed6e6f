import subprocess
import sys

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from benchmarks.quality import mean_squared_error, missed
from benchmarks.workloads import made
from rpdask.jobs.mixture import Mixture


def test_made_workloads_are_stored_sorted_with_their_true_centers(tmp_path, monkeypatch):
    monkeypatch.setenv("RPDASK_BENCH_DATA", str(tmp_path))
    workload = made("skewed", Mixture(1100, 16, 3, sd=0.01, skew=1))
    labels = cdist(workload.rows(), workload.true_centers).argmin(axis=1)
    np.testing.assert_array_equal(labels, np.repeat([0, 1, 2], [599, 301, 200]))
    assert [path.name for path in tmp_path.iterdir()] == ["skewed.zarr"]


def test_the_error_is_to_the_nearest_center_whatever_the_labels():
    rows = np.random.default_rng(0).random((5000, 4), np.float32)
    squares = cdist(rows, rows[:7], "sqeuclidean")
    for labels in (squares.argmin(axis=1), squares.argmax(axis=1)):
        error = mean_squared_error(rows, rows[:7], labels)
        assert error == pytest.approx(squares.min(axis=1).mean(), rel=1e-12)


def test_two_centers_in_one_cluster_miss_another():
    truth = np.array([[0.0], [10], [20]])
    assert missed(truth, truth[::-1] + 1) == 0
    assert missed(truth, np.array([[0.0], [1], [19]])) == 1


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads and memory come from /proc")
def test_scoreboard_runs(tmp_path, monkeypatch, pytestconfig):
    pytest.importorskip("matplotlib")
    monkeypatch.setenv("RPDASK_BENCH_DATA", str(tmp_path))
    command = [sys.executable, "-m", "benchmarks.scoreboard", "--quick", "--tools", "rpdask"]
    table = subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True)
    row = next(line for line in table.splitlines() if line.startswith("| rpdask |")).split(" | ")
    assert float(row[3]) == pytest.approx(32 * 0.283**2, rel=0.02)
    assert row[5] == "0"


def test_the_judge_sees_through_labels_and_counts_the_rows_scanned():
    pytest.importorskip("faiss")
    from benchmarks.ivf import Judge

    centers, labels = 100 * np.eye(20, dtype=np.float32), np.arange(1000) % 20
    rows = centers[labels] + np.random.default_rng(0).random((1000, 20), np.float32)
    judge, wrong = Judge(rows), np.where(np.arange(1000) < 100, 19 - labels, labels)
    error = cdist(rows, centers, "sqeuclidean").min(axis=1).mean()
    assert judge.error(centers, wrong) == pytest.approx((error, 0.9))
    # One list of 50 rows holds all of a row's neighbours.
    assert judge.rows_scanned(centers, wrong) == pytest.approx(0.9 * 50)
