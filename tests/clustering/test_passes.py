"""What a fit reads, what travels, and what cannot change its result."""

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from distributed import Client
from zarr.storage import LocalStore, WrapperStore

from rpdask import RPHash, open_array
from rpdask.clustering.fit import fit, fit_many
from rpdask.clustering.passes import labels as labelling
from rpdask.clustering.passes.count import count_graph
from rpdask.clustering.passes.pilot import plan_from, taken_graph
from rpdask.clustering.passes.sums import Assigner, sums_graph
from rpdask.clustering.settings import Settings
from rpdask.clustering.sizes import Sizes
from rpdask.graphs.blocks import shared
from rpdask.graphs.events import listening
from tests.clustering.data import blobs, missed
from tests.conftest import LOOPBACK


class CountingStore(WrapperStore):
    """Appends to a file, which workers in other processes can do too."""

    async def get(self, key, *args, **kwargs):
        if key.startswith("c/"):
            with open(self._store.root.with_suffix(".log"), "a") as log:
                log.write(key + "\n")
        return await super().get(key, *args, **kwargs)


def counted(path, rows, chunk):
    zarr.create_array(path, data=rows, chunks=(chunk, rows.shape[1]))
    log = path.with_suffix(".log")
    log.touch()
    array = zarr.open_array(CountingStore(LocalStore(path)))
    return array, lambda: len(log.read_text().split())


@pytest.fixture
def too_large_to_keep(monkeypatch):
    monkeypatch.setattr("rpdask.io.chunking.BLOCK_VALUES", 8000)
    monkeypatch.setattr("rpdask.clustering.sizes.SMALL_VALUES", 0)
    monkeypatch.setattr("rpdask.clustering.memory.SMALL_VALUES", 0)
    monkeypatch.setattr("rpdask.clustering.memory._CACHE", 0)


def use_everything(model):
    return np.asarray(model.labels_), model.inertia_, model.cluster_sizes_


def test_large_data_is_read_three_times_and_a_few_chunks(tmp_path, client, too_large_to_keep):
    array, reads = counted(tmp_path / "x.zarr", blobs(40_000, 8, 5)[0], 1000)
    use_everything(RPHash(5).fit(array))
    assert 3 * 40 < reads() <= 3 * 40 + 12


def test_small_data_is_read_once(tmp_path, client):
    array, reads = counted(tmp_path / "x.zarr", blobs(4000, 8, 5)[0], 400)
    use_everything(RPHash(5).fit(array))
    assert reads() == 10


def test_a_list_of_k_shares_its_reads(tmp_path, too_large_to_keep):
    rows, _, centres = blobs(40_000, 8, 5, sd=0.05)
    array, reads = counted(tmp_path / "x.zarr", rows, 1000)
    models = fit_many(open_array(array), Settings(), [2, 5, "auto"])
    assert reads() <= 2 * 40 + 12
    assert [len(model.centers) for model in models] == [2, 5, 5]
    assert missed(centres, models[1].centers) == 0


def test_building_a_graph_computes_nothing():
    rows, settings = blobs(900, 4, 3)[0], Settings(3)
    model = RPHash(3).fit(rows)
    lazy, sizes = da.from_array(rows, chunks=(100, 4)), Sizes(900, 4, settings)
    taken = taken_graph(lazy, None, sizes.pilot_rows)
    plan = plan_from(taken.compute().item(), settings, sizes)

    def refuse(*args, **kwargs):
        raise AssertionError("computed")

    with dask.config.set(scheduler=refuse):
        graphs = [
            taken,
            count_graph(lazy, None, plan),
            sums_graph(lazy, None, shared(Assigner(plan, []), "assigner"), sizes),
            labelling.assign(lazy, model.model_).totals,
            model.predict(lazy),
            model.transform(lazy),
            model.score(lazy),
            model.bucket_codes(lazy),
            model.outlier_scores(lazy),
        ]
    assert all(isinstance(graph, da.Array) for graph in graphs)


def transfers(client):
    """Bytes that workers have sent so far: to each other, and towards the client."""
    logs = client.run(lambda dask_worker: list(dask_worker.transfer_outgoing_log))
    sent = [entry for log in logs.values() for entry in log]
    between = sum(entry["total"] for entry in sent if entry["who"] in logs)
    return np.array([between, sum(entry["total"] for entry in sent) - between])


def noise(n):
    return da.random.default_rng(0).random((n, 64), np.float32, chunks=(2**16, 64))


@pytest.mark.parametrize("kept", [True, False])
def test_traffic_does_not_grow_with_n(client, monkeypatch, kept):
    if not kept:
        monkeypatch.setattr("rpdask.operations.clustering.cached", lambda rows: rows)
    moved = []
    for n in (2**17, 2**20):
        before = transfers(client)
        RPHash(4, max_iter=2, random_state=0).fit(noise(n))
        moved.append(transfers(client) - before)
    one_block = 2**16 * 64 * 4
    assert 0 < moved[1][0] < one_block
    assert 0 < moved[1][1] < 1.1 * moved[0][1] < 2**18


def test_the_result_depends_on_neither_workers_nor_chunks(client, monkeypatch):
    # Without clusters to fall into, any difference in rounding would grow.
    rows = np.random.default_rng(0).standard_normal((40_000, 140), np.float32)
    model = RPHash(12, max_iter=20, random_state=5)

    def result(source):
        model.fit(source)
        return np.asarray(model.labels_), model.cluster_centers_, model.bucket_counts_

    with dask.config.set(num_workers=1):
        results = [result(rows)]
    monkeypatch.setattr("rpdask.io.chunking.BLOCK_VALUES", 2**19)
    lazy = da.from_array(rows, chunks=(3331, 50))
    results += [result(rows), result(lazy)]
    with Client(processes=False, n_workers=4, threads_per_worker=1, **LOOPBACK):
        results.append(result(lazy))
    for other in results[1:]:
        assert all(map(np.array_equal, results[0], other, strict=True))


@pytest.mark.parametrize(
    "awkward",
    [
        lambda x: x.rechunk((300, 3)),
        lambda x: x.rechunk(((0, 400, 0, 500, 0), -1)),
        lambda x: x[x[:, 0] > -1e9],
        lambda x: x.rechunk((7, -1)),
    ],
    ids=["split features", "empty chunks", "unknown sizes", "chunks smaller than k"],
)
def test_awkward_chunks_give_labels_in_row_order(awkward):
    rows = blobs(900, 8, 10)[0]
    model = RPHash(10, random_state=0)
    labels = model.fit(awkward(da.from_array(rows, chunks=300))).labels_
    assert np.array_equal(labels.compute(), model.fit(rows).labels_)


def test_a_checkpoint_skips_finished_passes():
    rows, checkpoint, events = open_array(blobs(900, 8, 5)[0]), {}, []
    first = fit(rows, Settings(5), checkpoint=checkpoint)
    del checkpoint["sums-0"]
    with listening(events.append):
        second = fit(rows, Settings(5), checkpoint=checkpoint)
    assert [event["phase"] for event in events if event["kind"] == "phase"] == ["pilot", "sums"]
    assert np.array_equal(first.centers, second.centers)


def test_labels_outlive_their_client(cluster):
    rows = blobs(900, 8, 5)[0]
    with Client(cluster):
        model = RPHash(5, random_state=0).fit(da.from_array(rows))
    assert np.array_equal(model.labels_.compute(), model.predict(rows))
