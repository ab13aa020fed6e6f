"""A fitted clustering, as plain arrays."""

from dataclasses import dataclass, field

import numpy as np

from rpdask.clustering.settings import Settings


def _array(*dimensions: str) -> np.ndarray:
    return field(metadata={"dimensions": dimensions})


@dataclass(frozen=True)
class Model:
    """Array fields name their dimensions, so that a store can save them without knowing them."""

    settings: Settings
    centers: np.ndarray = _array("cluster", "feature")
    # The weight of the rows behind each centre, and their root mean square distance to it.
    masses: np.ndarray = _array("cluster")
    radii: np.ndarray = _array("cluster")
    # The heaviest buckets, heaviest first.
    buckets: np.ndarray = _array("bucket")
    bucket_counts: np.ndarray = _array("bucket")
    # A row's bucket under projection p is the lattice point nearest
    # hash_matrices[p] @ row + hash_offsets[p].
    hash_matrices: np.ndarray = _array("projection", "lattice_axis", "feature")
    hash_offsets: np.ndarray = _array("projection", "lattice_axis")
    # The summary's mean squared error after each refinement round.
    round_errors: np.ndarray = _array("round")
    # The summary's mean squared error for k = 1, 2, ...
    error_curve: np.ndarray = _array("k")
    # False when n_clusters="auto" saw no k that stood out.
    clear_k: bool = True


@dataclass(frozen=True)
class Totals:
    """What the labelling pass adds up."""

    sizes: np.ndarray
    # Weighted sums of squared distances, one for each cluster.
    errors: np.ndarray
    invalid: int
    outliers: int

    @property
    def inertia(self) -> float:
        return float(self.errors.sum())
