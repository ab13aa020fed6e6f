"""Made clusters, and the slow references that results are held to."""

import numpy as np
from scipy.spatial.distance import cdist


def blobs(n, d, k, sd=0.3, skew=0.0, seed=0):
    """Rows sorted by cluster, their true labels and the true centres."""
    rng = np.random.default_rng(seed)
    centres = rng.uniform(-1, 1, (k, d))
    shares = np.cumsum(np.arange(1, k + 1) ** -skew)
    labels = np.searchsorted(shares / shares[-1] * n, np.arange(n), side="right")
    rows = centres[labels].astype(np.float32) + sd * rng.standard_normal((n, d), np.float32)
    return rows, labels, centres


def missed(true_centres, found):
    """The true clusters to which no found centre is nearest."""
    return len(true_centres) - len(set(cdist(found, true_centres).argmin(axis=1)))


def mean_squared_error(rows, centres):
    return cdist(rows, centres, "sqeuclidean").min(axis=1).mean()


def same_partition(a, b):
    a, b = np.asarray(a).tolist(), np.asarray(b).tolist()
    return len(set(zip(a, b, strict=True))) == len(set(a)) == len(set(b))
