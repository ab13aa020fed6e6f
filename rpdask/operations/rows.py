"""Writing rows out again."""

from typing import Any

import numpy as np

from rpdask.io import Dataset
from rpdask.operations.needs import Needs
from rpdask.operations.running import running
from rpdask.results.rows import write_rows


def convert(data: Dataset, path: Any, beside: dict[str, np.ndarray] | None = None) -> None:
    with running("convert", data, Needs()):
        write_rows(path, data, beside=beside)
