"""The labels of a fit, kept where its last read left them."""

from typing import Any

import numpy as np

from rpdask.clustering.model import Model, Totals
from rpdask.clustering.passes.labels import assign, labels_and_totals
from rpdask.graphs.executor import active_client
from rpdask.graphs.run import compute, fetch, persist
from rpdask.io import Dataset

# Fewer labels than this are kept as they are read, which saves a task for each block.
_MANY_ROWS = 2**24


class KeptLabels:
    """Once the cluster that holds them is gone, `rebuilt` labels the rows again."""

    def __init__(self, kept: Any, rebuilt: Any = None) -> None:
        self._kept, self._rebuilt = kept, rebuilt
        self._client = None if rebuilt is None else active_client()

    @classmethod
    def compute(cls, model: Model, data: Dataset, rows: Any) -> tuple[Totals, "KeptLabels"]:
        """`rows` are those of `data`, perhaps cached."""
        count = len(rows)
        if data.in_memory:
            lazy = labels_and_totals(rows, model, data.weights, np.int32)
            labels, totals = compute("labels", *lazy, rows=count)
            return totals.item(), cls(data.unflatten(labels))
        # These few bytes a row are all that a fit leaves on the workers.
        dtype = np.min_scalar_type(-len(model.centers)) if count > _MANY_ROWS else np.int32
        lazy = labels_and_totals(rows, model, data.weights, dtype)
        labels, totals = persist("labels", *lazy, rows=count)
        rebuilt = data.unflatten(assign(data.rows, model).labels)
        return fetch(totals).item(), cls(data.unflatten(labels.astype(np.int32)), rebuilt)

    def get(self) -> Any:
        is_gone = self._client and (
            self._client is not active_client() or self._client.status != "running"
        )
        return self._rebuilt if is_gone else self._kept

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._rebuilt if self._client else self._kept,)
