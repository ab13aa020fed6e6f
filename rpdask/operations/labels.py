"""The labels that an estimator keeps. Their pickle holds values, and no way back to the input."""

from contextlib import suppress
from typing import Any

import dask.array as da
import numpy as np

from rpdask.clustering.model import Model, Totals
from rpdask.clustering.passes.labels import assign, labels_and_totals
from rpdask.graphs.executor import active_client
from rpdask.graphs.run import compute, fetch, persist
from rpdask.io import Dataset
from rpdask.io.arrays.in_memory import held
from rpdask.io.fingerprints import guarded, require_unchanged

# Labels up to this size come to this process. Dask warns of graphs that carry over 10 MB.
_FEW_BYTES = 2**23


class KeptLabels:
    """`reread` gives the labels from files, wherever `kept` is absent or its cluster has gone."""

    def __init__(self, kept: Any = None, reread: Any = None) -> None:
        self._kept, self._reread = kept, reread
        self._client = None if kept is None or reread is None else active_client()

    @classmethod
    def compute(cls, model: Model, data: Dataset, rows: Any) -> tuple[Totals, "KeptLabels"]:
        """`rows` are those of `data`, perhaps cached."""
        dtype = np.dtype(np.int32 if data.in_memory else np.min_scalar_type(-len(model.centers)))
        lazy = labels_and_totals(rows, model, data.weights, dtype)
        if data.in_memory or len(rows) * dtype.itemsize <= _FEW_BYTES:
            labels, totals = compute("labels", *lazy, rows=len(rows))
            labels = labels if data.in_memory else held(labels, rows.chunks[0]).astype(np.int32)
            return totals.item(), cls(data.unflatten(labels))
        labels, totals = persist("labels", *lazy, rows=len(rows))
        kept, reread = data.unflatten(labels.astype(np.int32)), None
        if active_client():
            reread = data.unflatten(guarded(assign(data.rows, model).labels))
        return fetch(totals).item(), cls(kept, reread)

    def get(self) -> Any:
        client = self._client
        is_there = client and client is active_client() and client.status == "running"
        if self._reread is None or is_there:
            return self._kept
        require_unchanged(getattr(self._reread, "data", self._reread))
        return self._reread

    def __reduce__(self) -> tuple[Any, ...]:
        labels: Any = self._kept if self._reread is None else None
        if self._kept is None and self._reread is not None and self._reread.size <= _FEW_BYTES:
            with suppress(OSError, ValueError):  # The model is worth keeping without them.
                values = self._reread.compute(scheduler="sync")
                labels = da.from_array(values, self._reread.chunks, name=False)
        if hasattr(labels, "coords"):  # They may refer to the open file, and name its URL.
            coords = labels.coords.to_dataset().compute(scheduler="sync").drop_encoding().coords
            labels = labels.assign_coords(coords)
        return type(self), (labels,)
