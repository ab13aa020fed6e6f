"""Input and output at s3:// URLs, against moto's server on loopback."""

import json
import logging
import os
import pickle
from uuid import uuid4

import dask.array as da
import fsspec
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr
from moto.server import ThreadedMotoServer

from rpdask import RPHash, cli, load
from rpdask.clustering.fit import fit
from rpdask.clustering.passes.labels import assign
from rpdask.clustering.settings import Settings
from rpdask.io import open_array, open_dataset
from rpdask.io.fingerprints import Fingerprint
from rpdask.io.location import Location, printable
from rpdask.results.clusters import Labelled, load_model, write_clustering
from rpdask.results.rows import write_rows
from rpdask.results.staging import claim
from tests.io.forms import FORMS

ROWS = np.random.default_rng(0).integers(0, 256, (100, 6)).astype(np.float32)
SECRET = "dummy-secret-4f7a"
QUICK = ["v3.zarr", "parquet-parts", "german.csv"]
ON_S3 = [*QUICK, "half.npy", "sparse.h5ad", "rows.nc", "rows.fvecs", "rows.mat"]


@pytest.fixture(scope="module")
def options():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        yield {
            "key": "dummy-key",
            "secret": SECRET,
            "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
            "client_kwargs": {"region_name": "us-east-1"},
        }
        server.stop()


@pytest.fixture
def s3(options):
    return fsspec.filesystem("s3", use_listings_cache=False, **options)


@pytest.fixture
def bucket(s3):
    s3.call_s3("create_bucket", Bucket=(name := uuid4().hex))
    return f"s3://{name}"


@pytest.mark.parametrize(
    "name",
    [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in ON_S3],
)
def test_workers_read_from_s3(tmp_path, s3, bucket, options, name, client):
    FORMS[name](tmp_path / name, ROWS)
    s3.put(str(tmp_path / name), f"{bucket}/{name}", recursive=True)
    client.run(lambda: os.environ.update(AWS_EC2_METADATA_DISABLED="true"))
    rows = open_array(f"{bucket}/{name}", storage_options=options).compute()
    np.testing.assert_array_equal(rows.toarray() if sp.issparse(rows) else rows, ROWS)


def test_absent_chunks_globs_and_fingerprints(tmp_path, s3, bucket, options):
    for i in (2, 10):
        zarr.create_array(
            f"{bucket}/p{i}.zarr", data=ROWS + i, chunks=(50, 6), storage_options=options
        )
    glob = f"{bucket}/p*.zarr"
    np.testing.assert_array_equal(
        open_array(glob, storage_options=options), [*ROWS + 2, *ROWS + 10]
    )
    stores = Location.of(glob, options).matches()
    before = Fingerprint.of(stores).digest()
    assert Fingerprint.of(stores).digest() == before
    s3.rm_file(f"{bucket}/p10.zarr/c/1/0")
    assert Fingerprint.of(stores).digest() != before
    with pytest.raises(ValueError, match=r"p10\.zarr: no chunks are stored for rows 50 to 99"):
        open_array(glob, storage_options=options)


def test_results_at_a_url_hold_no_credentials(s3, bucket, options, caplog):
    caplog.set_level(logging.INFO)
    with claim(Location.of(f"{bucket}/rows.zarr", options)) as output:
        write_rows(output, ROWS)
    dataset = open_dataset(f"{bucket}/rows.zarr", storage_options=options)
    model = fit(open_array(ROWS), Settings(n_clusters=3))
    assignment = assign(dataset.rows, model)
    for name in ("out.zarr", "out.parquet", "out.parquet"):
        with claim(Location.of(f"{bucket}/{name}", options), overwrite=True) as output:
            write_clustering([output], Labelled(model, dataset, assignment))

    np.testing.assert_array_equal(
        load_model(Location.of(f"{bucket}/out.zarr", options)).centers, model.centers
    )
    table = pd.read_parquet(s3.open(f"{bucket}/out.parquet"))
    np.testing.assert_array_equal(table.label, assignment.labels)
    assert len(s3.ls(bucket)) == 3
    stored = b"".join(s3.cat(s3.find(bucket)).values())
    assert SECRET not in f"{stored} {caplog.text} {dataset} {output!r} {dict(dataset.rows.dask)}"
    with (
        pytest.raises(FileExistsError, match="cannot be replaced safely"),
        claim(Location.of(f"{bucket}/out.zarr", options), overwrite=True),
    ):
        pass


def test_a_url_output_is_locked_and_a_failure_leaves_nothing(s3, bucket, options):
    url = f"{bucket}/out.zarr"
    failing = da.ones((4, 2)).map_blocks(lambda block: 1 // 0, meta=np.empty((0, 0)))
    with pytest.raises(ZeroDivisionError), claim(Location.of(url, options)) as output:
        with (
            pytest.raises(FileExistsError, match="another run"),
            claim(Location.of(url, options)),
        ):
            pass
        write_rows(output, failing)
    assert not s3.find(bucket)


@pytest.mark.parametrize(
    "url",
    [
        "https://user:p@ss@host/a.npy",
        "https://user:pa/ss@host/a.npy",
        "https://host/a.npy?X-Amz-Signature=a/b&c=d",
        "https://host/a.npy?token",
    ],
)
def test_a_printed_url_has_no_credentials(url):
    assert printable(url) == "https://host/a.npy"


@pytest.mark.slow
def test_no_receipt_or_line_holds_a_credential(s3, bucket, options, tmp_path, capfd):
    with claim(Location.of(f"{bucket}/rows.zarr", options)) as output:
        write_rows(output, ROWS)
    keys = {"input": f"{bucket}/rows.zarr", "k": 2, "storage_options": options}
    steps = [{"cluster": {**keys, "output": f"{bucket}/{name}"}} for name in ("o.zarr", "o.csv")]
    steps.append({"convert": {**keys, "output": f"{bucket}/o.mat"}})
    del steps[-1]["convert"]["k"]
    (tmp_path / "job.yaml").write_text(json.dumps({"steps": steps}))
    for skipped in (0, 3):
        assert cli.run(["run", str(tmp_path / "job.yaml")]) == 0
        said = capfd.readouterr().err
        assert SECRET not in said and said.count("skipped") == skipped
    assert SECRET.encode() not in b"".join(s3.cat(s3.find(bucket)).values())
    assert SECRET.encode() not in pickle.dumps(load(f"{bucket}/o.zarr", options))


def test_no_pickle_holds_a_credential(bucket, options, client):
    with claim(Location.of(f"{bucket}/rows.mat", options)) as output:
        write_rows(output, ROWS)
    client.run(lambda: os.environ.update(AWS_EC2_METADATA_DISABLED="true"))
    rows = open_array(f"{bucket}/rows.mat", storage_options=options)
    np.testing.assert_array_equal(rows, ROWS)
    for model in (RPHash(2).fit(rows), RPHash(2, init=rows[:2]).fit(ROWS)):
        pickled = pickle.dumps(model)
        assert SECRET.encode() not in pickled
        np.testing.assert_array_equal(pickle.loads(pickled).labels_, model.labels_)
