"""Refusals for rows and weights that cannot be clustered."""

from typing import Any

import numpy as np


def refuse_invalid(rows: Any, settings: Any, source: str = "") -> None:
    """For the numbers of the invalid rows. A job that labels none names its `source`."""
    if len(rows) and settings.on_invalid == "raise":
        fault = "is all zeros or " * (settings.metric == "cosine") + "holds NaN or inf"
        place, use = (
            (f" of {source}", "pass over such rows") if source else ("", "label such rows -1")
        )
        raise ValueError(f"row {min(rows)}{place} {fault}; set on_invalid to 'skip' to {use}")


def nothing_to_cluster(valid: int) -> ValueError:
    if valid:
        return ValueError("every sample weight is zero; at least one must be above zero")
    return ValueError("every row is invalid, so there is nothing to cluster")


def tile_weights(
    start: int, part: slice, weights: np.ndarray | None, norms: np.ndarray
) -> np.ndarray:
    """The float64 weights of a block's rows `part`, with zero for an invalid row."""
    valid = ~np.isnan(norms)
    if weights is None:
        return valid.astype(np.float64)
    chosen = np.where(valid, weights[part], 0).astype(np.float64)
    if len(bad := np.flatnonzero(~np.isfinite(chosen) | (chosen < 0))):
        row, value = start + part.start + bad[0], chosen[bad[0]]
        raise ValueError(f"the weight of row {row} is {value}; it must be finite and not negative")
    return chosen
