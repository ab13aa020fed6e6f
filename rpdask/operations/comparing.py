"""The figures that compare the clusterings of a list of k."""

from collections.abc import Sequence

import numpy as np

from rpdask.clustering.columns.measuring import sample_graph
from rpdask.clustering.columns.scale import divided
from rpdask.clustering.model import Model
from rpdask.clustering.passes.labels import Labeller
from rpdask.graphs.run import compute
from rpdask.io import Dataset
from rpdask.nearest.scaling import Scaler
from rpdask.nearest.tiles import tile_of, valid_rows

# A silhouette compares every pair of the sample, and needs a few rows of each cluster.
_LEAST_ROWS, _ROWS_PER_CLUSTER, _MOST_ROWS = 2048, 8, 8192


def silhouettes(data: Dataset, models: Sequence[Model]) -> list[float | None]:
    """Rousseeuw's (1987), on one uniform sample. None for one cluster, or for one for each row."""
    from sklearn.metrics import silhouette_score

    first, k = models[0], max(len(model.centers) for model in models)
    count = min(max(_LEAST_ROWS, _ROWS_PER_CLUSTER * k), _MOST_ROWS)
    graph = sample_graph(data.rows, data.weights, count)
    rows, _ = compute("sample", graph, rows=len(data.rows))[0].item()
    points, valid = valid_rows(divided(rows, first.divisors), first.settings.metric == "cosine")
    if not valid.any():
        return [None] * len(models)
    # In standard coordinates, since the pairs' distances come from products.
    rows, points = rows[valid], tile_of(points[valid], Scaler.around(points[valid])).standard
    scores: list[float | None] = []
    for model in models:
        labels = Labeller(model).label(0, rows)[0]
        labels = labels[kept := labels >= 0]
        is_defined = 1 < len(np.unique(labels)) < len(labels)
        scores.append(float(silhouette_score(points[kept], labels)) if is_defined else None)
    return scores
