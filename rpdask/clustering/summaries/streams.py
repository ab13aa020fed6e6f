"""A stream's state is a summary of bounded size, into which each batch is folded."""

import dask.array as da
import numpy as np

from rpdask.clustering.memory import cached
from rpdask.clustering.model import Model, Summary
from rpdask.clustering.passes.validity import (
    invalid_row,
    nothing_to_cluster,
    require_width,
    tile_weights,
)
from rpdask.clustering.search.groups import Groups
from rpdask.clustering.search.swaps import Search
from rpdask.clustering.settings import Settings
from rpdask.clustering.sizes import UNSKETCHED_VALUES
from rpdask.clustering.summaries.sites import fine_groups, summary_size
from rpdask.graphs.executor import threads
from rpdask.graphs.run import compute
from rpdask.nearest.scaling import Scaler, as_floats

# The state grows to this many times a summary's size before it is condensed.
_SLACK = 4


def state_of(model: Model) -> Summary:
    """Where a stream stood, or the clusters of a model that was no stream."""
    if model.stream is not None:
        return model.stream
    groups = Groups(model.centers.astype(np.float64), model.masses, model.masses * model.radii**2)
    return Summary(**vars(groups[model.masses > 0]), metric=model.settings.metric)


def absorb(
    state: Summary | None,
    rows: da.Array,
    settings: Settings,
    *,
    weights: da.Array | None = None,
    half_life: float | None = None,
) -> Summary:
    """The state after one more batch. Older rows lose half their weight every `half_life` rows."""
    if half_life is not None and not half_life > 0:
        raise ValueError(f"half_life must be a number of rows above zero, not {half_life!r}")
    if state is not None:
        require_width(int(rows.shape[1]), state.means.shape[1])
    if state is not None and state.metric != settings.metric:
        raise ValueError(f"the stream began with metric {state.metric!r}, not {settings.metric!r}")
    size = summary_size(settings)
    if rows.size > UNSKETCHED_VALUES:
        count = min(size, rows.shape[0])
        groups = fine_groups(cached(rows), settings, count, weights)[0]
    else:
        batch = _rows_as_groups(rows, weights, settings)
        groups = _condensed(batch, max(size // 4, 32), settings)
    if state is not None:
        kept = 0.5 ** (rows.shape[0] / half_life) if half_life else 1
        groups = Groups.stack(
            [Groups(state.means, state.masses * kept, state.errors * kept), groups]
        )
        groups = groups[groups.masses > 1e-12 * groups.masses.sum()] if half_life else groups
    if not len(groups):
        raise nothing_to_cluster(0)
    if len(groups) > _SLACK * max(size, 64):
        groups = _condensed(groups, max(size, 64), settings)
    return Summary(
        groups.means.astype(np.float64, copy=False),
        groups.masses,
        groups.errors,
        settings.metric,
        half_life=half_life,
    )


def _rows_as_groups(rows: da.Array, weights: da.Array | None, settings: Settings) -> Groups:
    block, given = compute("read", rows, weights, rows=rows.shape[0])
    cosine = settings.metric == "cosine"
    block = as_floats(block if isinstance(block, np.ndarray) else block.toarray(), cosine)
    valid = np.isfinite(block).all(axis=1)
    if not valid.all() and settings.on_invalid == "raise":
        raise invalid_row(int(valid.argmin()), cosine)
    masses = tile_weights(0, slice(0, len(block)), given, np.where(valid, 0, np.nan))
    return Groups.of_rows(block, masses)[masses > 0]


def _condensed(groups: Groups, count: int, settings: Settings) -> Groups:
    if len(groups) <= count:
        return groups
    points = groups.as_points(Scaler.around(groups.means))
    with threads():
        return groups.pooled(Search(settings.seed, 0).roughly(points, count).labels)
