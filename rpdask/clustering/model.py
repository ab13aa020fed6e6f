"""A fitted clustering, as plain arrays.

Array fields name their dimensions, so that a store can save them without knowing them.
"""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rpdask.clustering.columns.scale import ColumnScale, divided, divisors_of
from rpdask.clustering.settings import Metric, Settings
from rpdask.nearest.scaling import as_floats, squared_lengths


def _array(*dimensions: str) -> Any:
    return field(metadata={"dimensions": dimensions})


def _optional_array(*dimensions: str) -> Any:
    empty = np.empty((0,) * len(dimensions))
    return field(default_factory=empty.copy, metadata={"dimensions": dimensions})


@dataclass(frozen=True)
class Summary:
    """Rows boiled down to groups: a site's summary, or the state of a stream."""

    means: np.ndarray = _array("group", "feature")
    masses: np.ndarray = _array("group")
    # Weighted sums of squared distances to the mean.
    errors: np.ndarray = _array("group")
    metric: Metric = "euclidean"
    # No group stands for fewer rows.
    min_rows: int = 1
    # The rows after which a stream has forgotten half of what came before.
    half_life: float | None = None
    # In a stream: each group's cluster, or -1 for noise; and whether one k stood out.
    labels: np.ndarray = _optional_array("group_label")
    clear_k: bool = True
    columns: list[str] | None = None
    # Means are in the rows' own units, and errors in those of this scale.
    scale: ColumnScale | None = None

    @property
    def geometry(self) -> dict[str, Any]:
        """The settings that define a distance."""
        return {"metric": self.metric, "scale": self.scale and self.scale.method}


@dataclass(frozen=True)
class Model:
    settings: Settings
    centers: np.ndarray = _array("cluster", "feature")
    # The weight of the rows behind each centre, and their root mean square distance to it.
    masses: np.ndarray = _array("cluster")
    radii: np.ndarray = _array("cluster")
    # Under settings.outliers, a row is labelled -1 past this many radii.
    outlier_limit: float = 0.0
    # Refinement rounds spent, and the sample's mean squared error as the last stage went on.
    rounds: int = 0
    round_errors: np.ndarray = _optional_array("round")
    # How often the fit read all rows, before any labelling.
    reads: int = 0
    # With n_clusters="auto": the sample's mean squared error for k = 1, 2, ...,
    error_curve: np.ndarray = _optional_array("k")
    # and whether one k stood out.
    clear_k: bool = True
    # The heaviest buckets, heaviest first. A model made from summaries has none, and no hash.
    buckets: np.ndarray = _optional_array("bucket")
    bucket_counts: np.ndarray = _optional_array("bucket")
    # Under projection p, a row's cell is the lattice point nearest
    # hash_matrices[p] @ x + hash_offsets[p], where x is
    # hash_basis @ ((row - hash_origin) * hash_scale).
    # An empty basis changes nothing, and a row that is too wide is folded. Under a scale, the row
    # is first divided by hash_divisors.
    hash_divisors: np.ndarray = _optional_array("hash_divisor")
    hash_origin: np.ndarray = _optional_array("hash_feature")
    hash_scale: float = 1.0
    hash_basis: np.ndarray = _optional_array("hash_direction", "hash_column")
    hash_matrices: np.ndarray = _optional_array("projection", "lattice_axis", "hash_axis")
    hash_offsets: np.ndarray = _optional_array("projection", "lattice_axis")
    hash_slots: int = 0
    # The weight in every bucket, in units of hash_unit.
    hash_counts: np.ndarray = _optional_array("hash_bucket")
    hash_unit: float = 1.0
    stream: Summary | None = None
    # The names of the features, where the input had any.
    columns: list[str] | None = None
    # Centres are in the rows' own units. Radii, errors and distances are in those of this scale.
    scale: ColumnScale | None = None
    # Where it went on from earlier centres: the clusters that moved, grew, and so on.
    changes: dict[str, list[int]] | None = None

    @property
    def geometry(self) -> dict[str, Any]:
        """The settings that define a distance."""
        return {"metric": self.settings.metric, "scale": self.settings.scale}

    @property
    def divisors(self) -> np.ndarray:
        return divisors_of(self.scale)

    @property
    def scaled_centers(self) -> np.ndarray:
        """The centres between which distances are measured."""
        centres = divided(self.centers, self.divisors)
        return as_floats(centres, self.settings.metric == "cosine") if self.scale else centres

    def in_units_of(self, scale: ColumnScale | None) -> Model:
        """For a model that was fitted to rows divided by `scale`."""
        if scale is None:
            return self
        centres = self.centers * scale.divisors.astype(self.centers.dtype)
        return replace(self, centers=centres, scale=scale)

    @classmethod
    def of(cls, settings: Settings, groups: Any, dtype: Any, **facts: Any) -> Model:
        """The model whose clusters are `groups`. Warns where it is not what was asked for."""
        centres, squares = groups.means, groups.errors / np.maximum(groups.masses, 1e-300)
        if settings.metric == "cosine":
            lengths = np.sqrt(squared_lengths(centres))
            centres = centres / np.where(lengths > 0, lengths, 1)[:, None]
            # Rows that cancel leave no direction, and any serves as well as another.
            centres[lengths == 0] = centres.shape[1] ** -0.5
            squares = squares + (1 - lengths) ** 2
        centres = centres.astype(dtype, copy=False)
        model = cls(settings, centres, groups.masses, np.sqrt(squares), **facts)
        k = len(centres)
        if settings.n_clusters != "auto" and k < settings.n_clusters:
            message = f"found only {k} distinct rows, so there are {k} centres"
            warnings.warn(f"{message}, not {settings.n_clusters}", stacklevel=2)
        if not model.clear_k:
            message = "the data has no clear number of clusters"
            warnings.warn(f"{message}; the error curve bends at k = {k}", stacklevel=2)
        return model


@dataclass(frozen=True)
class Totals:
    """What the labelling pass adds up. Invalid rows and outliers are in no cluster."""

    sizes: np.ndarray
    # Weighted sums of squared distances, one for each cluster.
    errors: np.ndarray
    invalid: int
    outliers: int
    # The share of a sample of the rows that got their exact label.
    agreement: float = 1.0

    @property
    def inertia(self) -> float:
        return float(self.errors.sum())
