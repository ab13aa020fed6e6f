"""A model's centres as a table, in the rows' own units and under their column names."""

from typing import Any

import numpy as np

from rpdask.clustering.model import Model
from rpdask.results.marks import new_mark
from rpdask.results.records import apart_from
from rpdask.results.staging import staged
from rpdask.results.tables import as_table, write_tables

KIND = "centers"


def write_centres(path: Any, model: Model, sizes: np.ndarray) -> None:
    count, width = model.centers.shape
    names = model.columns or [f"x{i}" for i in range(width)]
    names = [*apart_from(names, "label", "size"), *names]
    table = as_table(names, [np.arange(count, dtype=np.int32), sizes, *model.centers.T])
    with staged(path) as new:
        write_tables(new, iter([table]), new_mark(KIND))
