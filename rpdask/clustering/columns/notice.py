"""The warning that one column of a table decides the clusters alone."""

import warnings

import dask.array as da
import numpy as np

from rpdask.clustering.columns.measuring import guessed, is_at_hand, measure_graph
from rpdask.clustering.model import Model, Summary
from rpdask.clustering.passes.pilot import taken_graph
from rpdask.clustering.settings import Settings
from rpdask.clustering.sizes import Sizes
from rpdask.graphs.run import compute

_DOMINANT = 0.9
# Centres spread along such a column too. Below this share of their spread, no row is looked at.
_SUSPECT = 0.5


def warn_of_units(
    rows: da.Array, weights: da.Array | None, found: Model | Summary, names: list[str] | None
) -> None:
    if found.scale or not names or len(names) < 2:
        return
    means = (found.centers if isinstance(found, Model) else found.means).astype(np.float64)
    shares = found.masses / found.masses.sum()
    if found.geometry["metric"] != "cosine":  # There, such a column is most of each centre.
        means -= shares @ means
    spreads = shares @ np.square(means / (np.abs(means).max() or 1))
    if spreads.max() < _SUSPECT * spreads.sum():
        return
    if is_at_hand(rows):
        graph = measure_graph(rows, weights, "standard")
    else:
        graph = taken_graph(rows, weights, Sizes.of(rows, [Settings()]).pilot_rows, guessed)
    deviations = compute("scale", graph)[0].item().deviations
    variances = np.square(deviations / (deviations.max() or 1))
    if variances.max() > _DOMINANT * variances.sum():
        warnings.warn(
            f"column {names[variances.argmax()]!r} holds {1 / variances.sum():.1%} of the "
            "variance, so the others hardly count; if their units differ, set scale to 'standard' "
            "or 'robust' (--scale)",
            stacklevel=2,
        )
