"""Curation from Python."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np

from rpdask.curation.settings import DuplicateSettings, SubsetSettings
from rpdask.curation.thresholds import Trial
from rpdask.io import open_dataset
from rpdask.io.arrays.in_memory import held
from rpdask.operations import curation


@dataclass(frozen=True)
class Duplicates:
    """The two arrays have a value for each row, and are lazy if the rows were."""

    # The number of the kept row that this one repeats, or -1.
    duplicate_of: Any
    # Their cosine or, under the Euclidean metric, their distance. NaN for a row that is kept.
    similarity: Any
    # Measured by brute force on `recall_rows` kept rows; those are None if it is exact.
    recall: float
    recall_rows: int | None
    _trials: Callable[[], list[Trial]] | None = field(default=None, repr=False)

    def trials(self) -> list[Trial]:
        """The share that nearby thresholds would drop, with example pairs. It reads X again."""
        if self._trials is None:
            raise ValueError("a pickle does not hold the rows, so call find_duplicates again")
        return self._trials()

    def __reduce__(self) -> tuple[Any, ...]:
        return Duplicates, (self.duplicate_of, self.similarity, self.recall, self.recall_rows)


def find_duplicates(
    X: Any,
    threshold: float = 0.95,
    *,
    metric: Any = DuplicateSettings.metric,
    recall: float = DuplicateSettings.recall,
    prefer: Any = None,
    against: Any = None,
    on_invalid: Any = DuplicateSettings.on_invalid,
) -> Duplicates:
    """Mark each row of X that is within `threshold` of a kept row, or of a row of `against`.

    The threshold is a cosine, or under metric="euclidean" a distance. Earlier rows are kept
    first, or those with a higher value in `prefer`: a column of X, or a value for each row.
    """
    settings = DuplicateSettings(threshold, metric, recall, on_invalid)
    data, order = curation.open_preferring(X, prefer)
    others = None if against is None else curation.open_against(against)
    dedup = curation.Dedup(data, settings, order, others)
    found = dedup.find()
    duplicate_of, similarity = (
        data.unflatten(values if data.in_memory else held(values, data.rows.chunks[0]))
        for values in (found.duplicate_of, settings.measures(found.distances))
    )
    trials = cache(partial(dedup.trials, found))
    return Duplicates(duplicate_of, similarity, found.recall, found.recall_rows, trials)


def select(
    X: Any,
    size: int | float,
    *,
    metric: Any = SubsetSettings.metric,
    clusters: Any = None,
    take: Any = SubsetSettings.take,
    on_invalid: Any = SubsetSettings.on_invalid,
    random_state: Any = None,
) -> np.ndarray:
    """The numbers, in order, of `size` rows of X that cover its space evenly. A float is a share.

    With `clusters`, a fitted RPHash or a stored clustering, each cluster gives an equal quota of
    its "random", "typical" or "hardest" rows.
    """
    from rpdask.estimators.features import seed_of

    settings = SubsetSettings(size, metric, take, on_invalid, seed_of(random_state))
    return curation.select(open_dataset(X), settings, _model_of(clusters)).rows


def _model_of(clusters: Any) -> Any:
    from rpdask.estimators.rphash import RPHash
    from rpdask.io.opening import is_path
    from rpdask.results.clusters import load_model

    if isinstance(clusters, RPHash):
        return clusters.model_
    if clusters is not None and not is_path(clusters):
        kind = type(clusters).__name__
        raise TypeError(f"clusters takes a fitted RPHash or the path of a result, not {kind}")
    return clusters and load_model(clusters)
