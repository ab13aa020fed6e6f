import dask.array as da
import numpy as np

from rpdask.coding.learning.batches import batch_sizes, batches, draw_sample
from rpdask.coding.settings import LearningSettings


def rows_of(source, which):
    starts = np.cumsum([0, *source.chunks[0][:-1]])
    blocks = da.compute(*source.partitions)
    return np.concatenate([b[which(s, len(b))] for s, b in zip(starts, blocks, strict=True)])[:, 0]


def test_batches_come_evenly_from_a_bounded_sample_and_then_from_all_rows(monkeypatch):
    monkeypatch.setattr("rpdask.coding.learning.batches._SAMPLE_VALUES", 3000)
    rows = da.arange(10_000.0, chunks=777)[:, None]
    settings = LearningSettings(4, 0.1, max_iter=36)
    sample = draw_sample(rows, settings).persist()
    assert len(np.unique(sample.compute())) == sample.shape[0] == 3000

    steps = list(batches(rows, sample, settings))
    assert [size for *_, size in steps] == batch_sizes(settings, 10_000)
    for source, which, size in steps[::5]:
        taken = rows_of(source, which)
        assert (source is sample) == (size <= 3000)
        assert len(np.unique(taken)) == len(taken) == size
        assert np.histogram(taken, 4, (0, 10_000))[0].min() > size / 5
    assert size == 10_000
    assert len(np.intersect1d(rows_of(*steps[0][:2]), rows_of(*steps[1][:2]))) <= 8
