import dask.array as da
import numpy as np
import pytest

from rpdask.coding.learning.batches import (
    batch_sizes,
    batches,
    draw_sample,
    sample_size,
    stop_short,
)
from rpdask.coding.settings import LearningSettings


def rows_of(source, which):
    starts = np.cumsum([0, *source.chunks[0][:-1]])
    blocks = da.compute(*source.partitions)
    return np.concatenate([b[which(s, len(b))] for s, b in zip(starts, blocks, strict=True)])[:, 0]


@pytest.mark.parametrize(("atoms", "is_drawn_again"), [(4, False), (100, True)])
def test_batches_come_evenly_from_a_bounded_sample(monkeypatch, atoms, is_drawn_again):
    monkeypatch.setattr("rpdask.coding.learning.batches._SAMPLE_VALUES", 3000)
    rows = da.arange(10_000.0, chunks=777)[:, None]
    settings = LearningSettings(n_components=atoms, max_iter=21)
    sizes = batch_sizes(rows.shape, settings, done=None)
    sample = draw_sample(rows, settings, sample_size(rows.shape, settings, sizes))
    assert len(np.unique(sample.compute())) == len(sample) == sizes[-1] == 3000

    steps = list(batches(rows, sample, settings, sizes))
    taken = [rows_of(source, which) for source, which, _ in steps]
    for batch, size in zip(taken, sizes, strict=True):
        assert len(np.unique(batch)) == len(batch) == size
        assert np.histogram(batch, 4, (0, 10_000))[0].min() > size / 5
    assert len(np.intersect1d(*taken[:2])) <= 8
    assert (len(np.unique(np.concatenate(taken))) > 6000) == is_drawn_again


@pytest.mark.parametrize("rows", [1, 1023, 5000, 100_001])
def test_a_stream_takes_as_many_rows_as_it_is_given(rows):
    sizes = batch_sizes((rows, 8), LearningSettings(n_components=4), done=0)
    assert sum(sizes) == rows and len(sizes) <= 40


def test_a_streams_batches_grow_as_a_fits_do():
    settings = LearningSettings(n_components=4)
    counts = [len(batch_sizes((8192, 8), settings, done)) for done in (0, 10, 20, 10**6)]
    assert counts == [8, 4, 2, 1]


def test_batches_of_wide_rows_stop_growing():
    sizes = batch_sizes((250_000, 768), LearningSettings(n_components=1024), done=None)
    assert sizes[0] == 2048 and max(sizes) == 2**23 // 768 and stop_short(sizes, 250_000)
    for shape in (250_000, 64), (5000, 768):
        assert not stop_short(
            batch_sizes(shape, LearningSettings(n_components=256), None), shape[0]
        )
