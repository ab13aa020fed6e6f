"""safetensors, bfloat16 and its kin, and torch, whose tests skip where it is not installed."""

import json

import dask.array as da
import ml_dtypes
import numpy as np
import pytest
import scipy.sparse as sp
import xarray as xr
import zarr
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from rpdask import RPHash
from rpdask.io import open_array, open_dataset

ROWS = np.random.default_rng(0).normal(size=(100, 6)).astype(np.float32)
HALVED = ROWS.astype(ml_dtypes.bfloat16)


def shares_memory(rows, array):
    (held,) = (layer for name, layer in rows.dask.layers.items() if name.startswith("rpdask-rows"))
    return all(np.shares_memory(node.value, array) for node in held.values())


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int4"])
@pytest.mark.parametrize("wrap", [np.asarray, np.asfortranarray, da.from_array, xr.DataArray])
def test_narrow_types_become_float32(name, wrap, small_blocks):
    narrow = ROWS.astype(getattr(ml_dtypes, name))
    rows = open_array(wrap(narrow))
    assert rows.dtype == rows.blocks[0].compute().dtype == np.float32
    np.testing.assert_array_equal(rows, narrow.astype(np.float32))


def test_bfloat16_is_not_copied_and_reaches_workers(client, small_blocks):
    for held in (HALVED, HALVED.view("V2")):
        dataset = open_dataset(held, weights=np.abs(HALVED[:, 0]))
        assert shares_memory(dataset.rows, HALVED)
        np.testing.assert_array_equal(dataset.rows, HALVED.astype(np.float32))
        np.testing.assert_array_equal(dataset.weights, np.abs(HALVED[:, 0]).astype(float))


@pytest.mark.parametrize("fill", [1.5, "NaN", "0x3fc0"])
@pytest.mark.parametrize(("version", "file"), [(2, ".zarray"), (3, "zarr.json")])
def test_bfloat16_in_zarr_has_its_fill_value(tmp_path, version, file, fill):
    array = zarr.create_array(
        tmp_path, shape=(4, 6), chunks=(2, 6), dtype="u2", zarr_format=version
    )
    array[:2] = HALVED[:2].view("u2")
    changes = {"dtype" if version == 2 else "data_type": "bfloat16", "fill_value": fill}
    (tmp_path / file).write_text(json.dumps(json.loads((tmp_path / file).read_text()) | changes))
    expected = np.vstack(
        [HALVED[:2].astype("f4"), np.full((2, 6), np.nan if fill == "NaN" else 1.5)]
    )
    np.testing.assert_array_equal(open_array(tmp_path, fill_missing=True), expected)
    with pytest.raises(ValueError, match="rows 2 to 3"):
        open_array(tmp_path)


def test_the_shards_of_a_model(tmp_path):
    save_file({"wpe": ROWS[:5], "mass": ROWS[:, 0].copy()}, tmp_path / "model-1-of-2.safetensors")
    save_file({"wte": HALVED}, tmp_path / "model-2-of-2.safetensors", {"format": "pt"})
    (tmp_path / "model.safetensors.index.json").write_text("{}")
    with pytest.raises(ValueError, match="set array to one of: wpe, wte"):
        open_array(tmp_path)
    dataset = open_dataset(tmp_path, array="wte", weights="mass")
    np.testing.assert_array_equal(dataset.rows, HALVED.astype(np.float32))
    np.testing.assert_array_equal(dataset.weights, ROWS[:, 0])


def test_a_part_without_the_tensor_is_refused(tmp_path):
    for number, key in enumerate("aab"):
        save_file({key: ROWS}, tmp_path / f"{number}.safetensors")
    with pytest.raises(ValueError, match=r"2\.safetensors has no array 'a'"):
        open_array(tmp_path, array="a")


def test_other_objects_are_told_what_to_pass(tmp_path):
    save_file({"rows": ROWS}, path := tmp_path / "a.safetensors")
    file = safe_open(path, "np")
    for source in (load_file(path), file, file.get_slice("rows"), [[1, 2], [3]]):
        with pytest.raises(ValueError, match="; pass "):
            open_array(source)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("name", ["float32", "float16", "bfloat16", "float8_e4m3fn", "int8"])
def test_a_torch_tensor_is_not_copied(torch, name, small_blocks):
    tensor = torch.tensor(ROWS).to(getattr(torch, name))
    tensor.requires_grad_(tensor.is_floating_point())
    for view in (tensor, tensor.T, tensor[::2, 1::2]):
        rows = open_array(view)
        assert shares_memory(rows, tensor.detach().view(torch.uint8).numpy())
        np.testing.assert_array_equal(rows, view.detach().float().numpy())


@pytest.mark.parametrize("layout", ["to_sparse", "to_sparse_csr", "to_sparse_csc"])
def test_a_sparse_torch_tensor_stays_sparse(torch, layout):
    tensor = torch.tensor(ROWS).relu().bfloat16()
    rows = open_array(getattr(tensor, layout)()).compute()
    assert sp.issparse(rows)
    np.testing.assert_array_equal(rows.toarray(), tensor.float().numpy())


def test_torch_tensors_as_every_argument(torch):
    tensor = torch.nn.Parameter(torch.tensor(ROWS).bfloat16())
    plain = tensor.detach().float().numpy()
    ours, theirs = (
        RPHash(3, init=X[:3], random_state=0).fit(X, sample_weight=abs(X[:, 0]))
        for X in (tensor, plain)
    )
    np.testing.assert_array_equal(ours.cluster_centers_, theirs.cluster_centers_)
    np.testing.assert_array_equal(ours.predict(tensor), theirs.labels_)


def test_other_torch_objects_are_told_what_to_pass(torch):
    tensor, layer = torch.tensor(ROWS), torch.nn.Embedding(3, 2)
    for source in (
        layer,
        layer.state_dict(),
        list(layer.weight),
        torch.utils.data.TensorDataset(tensor),
        tensor.to("meta"),
        tensor.to_sparse_bsr((2, 2)),
        torch.nested.nested_tensor([tensor[0], tensor[1, 1:]], layout=torch.jagged),
    ):
        with pytest.raises(ValueError, match="; pass "):
            open_array(source)
