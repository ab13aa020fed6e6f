import dask.array as da
import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from rpdask import RPHash
from tests.io.forms import FORMS

pytestmark = pytest.mark.filterwarnings("ignore:Writing zarr v2 data")
# Without clear clusters, so that any difference in the fit shows.
ROWS = np.random.default_rng(0).integers(0, 256, (400, 6)).astype(np.float32)
HELD = {
    "frame": pd.DataFrame,
    "sparse": sp.coo_array,
    "bfloat16": lambda rows: rows.astype(ml_dtypes.bfloat16),
    "dask": lambda rows: da.from_array(rows, (70, 4)),
}


@pytest.fixture(scope="module")
def expected():
    return RPHash(5, random_state=0).fit(ROWS)


@pytest.mark.parametrize("form", [*HELD, *FORMS])
def test_every_form_gives_the_same_clusters(tmp_path, form, expected, monkeypatch):
    monkeypatch.setattr("rpdask.io.chunking.BLOCK_VALUES", 900)
    if form in HELD:
        source = HELD[form](ROWS)
    else:
        FORMS[form](source := tmp_path / form, ROWS)
    model = RPHash(5, random_state=0).fit(source)
    np.testing.assert_array_equal(np.ravel(model.labels_), expected.labels_)
    np.testing.assert_allclose(model.cluster_centers_, expected.cluster_centers_, rtol=1e-6)
