import runpy
import sys
from pathlib import Path

import faiss
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from PIL import Image
from sklearn.datasets import load_sample_images

TRUTH = np.arange(1200) % 4
RNG = np.random.default_rng(0)
ROWS = (RNG.normal(size=(4, 8))[TRUTH] + RNG.normal(0, 0.05, (1200, 8))).astype(np.float32)


@pytest.fixture
def run(cluster, tmp_path, monkeypatch, capsys):
    def run(command):
        script, *arguments = command.split()
        monkeypatch.setattr(
            sys, "argv", [script, *arguments, "--scheduler", cluster.scheduler_address]
        )
        runpy.run_path(str(Path(__file__).parents[2] / "pipelines" / script), run_name="__main__")
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    return run


def same_partition(labels, truth):
    return len(set(zip(labels, truth, strict=True))) == len(set(labels)) == len(set(truth))


def test_embeddings_to_clusters_with_ids(run):
    ids = [f"doc{i}" for i in range(1200)]
    pd.DataFrame({"doc_id": ids, "embedding": [None, *ROWS[1:]]}).to_parquet("docs.parquet")
    printed = run("cluster_embeddings.py docs.parquet clusters -k 4")
    table = pd.read_parquet("clusters")
    assert table.id.tolist() == ids and table.cluster[0] == -1
    assert same_partition(table.cluster[1:], TRUTH[1:])
    assert "299 rows, such as ['doc4', 'doc8', 'doc12']" in printed


def test_image_to_label_map(run):
    coords = {"y": np.arange(30) * 10.0, "x": np.arange(40) + 0.5}
    bands = ROWS.T.reshape(8, 30, 40).copy()
    bands[2, 0, 0] = -9999
    image = xr.DataArray(bands, coords, ("band", "y", "x"), "scene", {"nodata": -9999})
    image.to_zarr("scene.zarr", consolidated=False)
    run("segment_image.py scene.zarr labels.zarr -k 4")
    labels = xr.open_zarr("labels.zarr", consolidated=False).labels
    assert labels.coords.equals(image.coords) and labels[0, 0] == -1
    assert same_partition(labels.values.ravel()[1:], TRUTH[1:])


def test_centres_to_a_faiss_index(run):
    np.save("vectors.npy", ROWS)
    table = run("faiss_index.py vectors.npy vectors.index --lists 16").splitlines()[2:]
    recall = {(row[1], row[5]): float(row[7]) for row in map(str.split, table)}
    assert recall["rpdask", "16"] == 1 and recall["rpdask", "1"] >= recall["faiss", "1"] - 0.05
    index = faiss.read_index("vectors.index")
    assert index.ntotal == 1200 and index.search(ROWS[7:8], 1)[1].item() == 7


def test_a_photograph_is_denoised_and_filled_in(run):
    for name, photograph in zip(("a.png", "b.png"), load_sample_images().images, strict=True):
        Image.fromarray(photograph[150:200, 250:310]).save(name)
    printed = run("denoise_photograph.py both.png --learn-from a.png --photograph b.png --atoms 30")
    noisy, denoised, _, filled = (float(line.split()[-2]) for line in printed.splitlines())
    assert denoised > noisy + 3 and filled > denoised
    assert np.asarray(Image.open("both.png")).std() > 30
