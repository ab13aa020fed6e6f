"""The labels that an estimator keeps. Their pickle holds values, and no way back to the input."""

from contextlib import suppress
from typing import Any

import dask.array as da
import numpy as np

from rpdask.clustering.model import Model, Totals
from rpdask.clustering.passes.labels import assign, labels_and_totals
from rpdask.graphs.executor import active_client
from rpdask.graphs.internals import is_client_busy_here
from rpdask.graphs.run import compute, fetch, persist
from rpdask.io import Dataset
from rpdask.io.fingerprints import guarded, require_unchanged

# Up to here, labels are kept as they are read, which saves a task a block, and a pickle has them.
_FEW_ROWS = 2**24


class KeptLabels:
    """`reread` gives the labels from files, wherever `kept` is absent or its cluster has gone."""

    def __init__(self, kept: Any = None, reread: Any = None) -> None:
        self._kept, self._reread = kept, reread
        self._client = None if kept is None or reread is None else active_client()

    @classmethod
    def compute(cls, model: Model, data: Dataset, rows: Any) -> tuple[Totals, KeptLabels]:
        """`rows` are those of `data`, perhaps cached."""
        count = len(rows)
        is_plain = data.in_memory or count <= _FEW_ROWS
        dtype = np.int32 if is_plain else np.min_scalar_type(-len(model.centers))
        lazy = labels_and_totals(rows, model, data.weights, dtype)
        if data.in_memory:
            labels, totals = compute("labels", *lazy, rows=count)
            return totals.item(), cls(data.unflatten(labels))
        # These few bytes a row are all that a fit leaves on the workers.
        labels, totals = persist("labels", *lazy, rows=count)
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
        if self._reread is not None and not is_client_busy_here():
            with suppress(Exception):  # The model is worth keeping without them.
                self._take_values()
        labels: Any = self._kept if self._reread is None else None
        if hasattr(labels, "coords"):  # They may refer to the open file, and name its URL.
            coords = labels.coords.to_dataset().compute(scheduler="sync").drop_encoding().coords
            labels = labels.assign_coords(coords)
        return type(self), (labels,)

    def _take_values(self) -> None:
        if (lazy := self.get()).size <= _FEW_ROWS:
            blocks = getattr(lazy, "data", lazy)
            values = da.from_array(compute("labels", blocks)[0], blocks.chunks, name=False)
            self._kept = values if blocks is lazy else lazy.copy(data=values)
            self._reread = self._client = None
