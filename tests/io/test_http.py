import threading
import traceback

import flask
import numpy as np
import pytest
from werkzeug.serving import make_server

from rpdask.io import open_array, open_dataset
from tests.io.forms import FORMS

ROWS = np.random.default_rng(0).integers(0, 256, (100, 6)).astype(np.float32)
QUERY = "?signature=" + "dummy-secret"


@pytest.fixture
def site(tmp_path):
    """Serves byte ranges of tmp_path's files, and no listings."""
    app = flask.Flask("site", static_folder=tmp_path, static_url_path="")
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield f"http://127.0.0.1:{server.port}"
    server.shutdown()


@pytest.mark.parametrize(
    "name", ["half.npy", "bfloat16.safetensors", "rows.tif", "list.parquet", "german.csv"]
)
def test_a_signed_url_is_read_and_its_signature_never_shown(tmp_path, site, name):
    FORMS[name](tmp_path / name, ROWS)
    dataset = open_dataset(f"{site}/{name}{QUERY}")
    np.testing.assert_array_equal(dataset.rows, ROWS)
    assert dataset.name == f"{site}/{name}"


def test_an_error_does_not_show_the_signature(tmp_path, site):
    np.save(tmp_path / "rows.npy", ROWS)
    rows = open_array(url := f"{site}/rows.npy{QUERY}")
    (tmp_path / "rows.npy").unlink()
    for attempt in (rows.compute, lambda: open_array(url)):
        with pytest.raises(OSError, match=r"rows\.npy") as failure:
            attempt()
        assert "dummy-secret" not in "".join(traceback.format_exception(failure.value))


def test_zarr_without_listings(tmp_path, site):
    FORMS["v3.zarr"](tmp_path / "rows.zarr", ROWS)
    np.testing.assert_array_equal(open_array(f"{site}/rows.zarr"), ROWS)
    for chunk in (tmp_path / "rows.zarr/c/1").iterdir():
        chunk.unlink()
    with pytest.raises(ValueError, match="rows 30 to 59"):
        open_array(f"{site}/rows.zarr")
