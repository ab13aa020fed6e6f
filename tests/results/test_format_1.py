"""format_1.zip is a result as the first format stored it. Never write it again: it must load."""

import shutil
from pathlib import Path

import numpy as np

import rpdask

ROWS = np.array([[0, 0], [0, 2], [10, 10], [10, 12], [10, 14]], np.float32)


def test_a_result_of_format_1_loads_and_predicts(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format_1.zip"), tmp_path / "result.zarr")
    model = rpdask.load(tmp_path / "result.zarr")
    order = model.cluster_centers_[:, 0].argsort()
    assert model.cluster_centers_[order].tolist() == [[0, 1], [10, 12]]
    assert model.cluster_sizes_[order].tolist() == [2, 3] and model.inertia_ == 10
    np.testing.assert_array_equal(model.labels_, order[[0, 0, 1, 1, 1]])
    np.testing.assert_array_equal(model.predict(ROWS), model.labels_)
    assert model.bucket_codes(ROWS).shape == (5, 1)
