"""How a report names rows."""

from typing import Any

import numpy as np


def row_names(group: Any, rows: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The rows' ids, or else their positions in an input of `shape`; None for a row of -1."""
    names = np.full(rows.shape, None)
    positions = np.unravel_index(rows[rows >= 0], shape)
    if "ids" in group and len(positions[0]):
        found = group["ids"].vindex[positions]
        names[rows >= 0] = [
            n.decode(errors="replace") if isinstance(n, bytes) else str(n) for n in found
        ]
    else:
        form = "{}" if len(shape) == 1 else "({})"
        names[rows >= 0] = [
            form.format(", ".join(map(str, at))) for at in zip(*positions, strict=True)
        ]
    return names
