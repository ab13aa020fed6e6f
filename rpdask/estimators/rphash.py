"""RPHash clustering as a scikit-learn estimator."""

from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from rpdask.clustering import tree
from rpdask.clustering.model import Model, Summary, Totals
from rpdask.clustering.passes import buckets
from rpdask.clustering.passes import labels as labelling
from rpdask.clustering.settings import Settings
from rpdask.estimators.features import FeatureAware, seed_of
from rpdask.io import Dataset, open_dataset
from rpdask.io.location import Location
from rpdask.operations import clustering
from rpdask.operations.continuing import start_of
from rpdask.operations.labels import KeptLabels
from rpdask.operations.running import Needs, settled
from rpdask.operations.storing import LABEL_BYTES
from rpdask.operations.summaries import load_summaries, merge, save_summary, stream, summarize

_SET_AFTER_A_FIT = ("on_invalid", "exact_labels")


class RPHash(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, FeatureAware):
    """k-means clustering of any number of rows, in three reads.

    X is anything that `rpdask.open_array` takes. Results for each row are NumPy arrays if X is
    in memory, and lazy Dask arrays otherwise.

    Parameters
    ----------
    n_clusters : int or "auto"
    metric : "euclidean" or "cosine", optional
        By default that of the model which the fit goes on from, or else Euclidean.
    scale : "standard" or "robust", optional
        Divide each column by its standard deviation, or by its interquartile range over 1.349.
        It is inherited as `metric` is. Centres stay in the units of X.
    init : array, path or RPHash, optional
        Centres to start from. They keep their numbers, and any further clusters get new ones.
    max_iter : int
        The most refinement rounds. With 0, the buckets are only split and merged.
    lattice : "e8", "bw16", "leech" or "bw32"
    n_projections : int or "log"
    on_invalid : "raise" or "skip"
        What a row with NaN or inf does: stop the run, or get the label -1.
    outliers : bool
        Leave rows that belong to no cluster out of the fit, and label them -1.
    rare : bool
        Spend one more read on finding very small clusters that stand apart.
    exact_labels : bool
        If not, and there are thousands of centres, a row looks at nearby groups of them only.
    half_life : float, optional
        In `partial_fit`, the number of new rows that halves the weight of older ones.
    random_state : int, RandomState, Generator or None
    """

    def __init__(
        self,
        n_clusters: Any = Settings.n_clusters,
        *,
        metric: Any = None,
        scale: Any = None,
        init: Any = None,
        max_iter: int = Settings.max_iter,
        lattice: Any = Settings.lattice,
        n_projections: Any = Settings.n_projections,
        on_invalid: Any = Settings.on_invalid,
        outliers: bool = Settings.outliers,
        rare: bool = Settings.rare,
        exact_labels: bool = Settings.exact_labels,
        half_life: float | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.scale = scale
        self.init = init
        self.max_iter = max_iter
        self.lattice = lattice
        self.n_projections = n_projections
        self.on_invalid = on_invalid
        self.outliers = outliers
        self.rare = rare
        self.exact_labels = exact_labels
        self.half_life = half_life
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """`sample_weight` is an array, or the name of a column of X."""
        data = open_dataset(X, weights=sample_weight)
        start = start_of(self.init, data.columns)
        (found,) = clustering.fit(data, self._settings(start), start=start)
        return self._hold(found.model, found.totals, found.labels)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fold one more batch into a summary of bounded size. `labels_` are then those of X."""
        earlier = getattr(self, "_model", None)
        data = self._open(X, sample_weight) if earlier else open_dataset(X, weights=sample_weight)
        start = start_of(self.init, data.columns)
        self._hold(stream(data, self._settings(earlier or start), earlier, self.half_life, start))
        labels = self.predict(X if isinstance(X, np.ndarray) else data)
        self._labels = KeptLabels(labels) if data.in_memory else KeptLabels(reread=labels)
        return self

    def summarize(
        self, X: Any, sample_weight: Any = None, min_rows: int = 10, path: Any = None
    ) -> Summary:
        """What a site can share of X: sums over groups of at least `min_rows` rows.

        With `path`, the summary is also stored there, for `merge` at another site.
        """
        from rpdask.results.staging import check_output

        data = open_dataset(X, weights=sample_weight)
        if path is not None:
            check_output(path, False, data.locations)
        made = summarize(data, self._settings(None), min_rows)
        if path is not None:
            save_summary(path, made)
        return made

    def merge(self, summaries: Any) -> Self:
        """Fit to the summaries of several sites, given as objects or as paths."""
        if not (summaries := load_summaries(summaries)):
            raise ValueError("merge needs one or more summaries")
        start = start_of(self.init, summaries[0].columns)
        return self._hold(merge(summaries, self._settings(summaries[0]), start))

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self.fit(X, sample_weight=sample_weight).labels_

    def predict(self, X: Any) -> Any:
        """Each row's nearest centre."""
        labeller = self._labeller()
        if isinstance(X, np.ndarray) and labeller.takes(X):
            return labeller.label_here(X)
        data = self._open(X)
        labels = labelling.assign(data.rows, self.model_).labels
        return data.unflatten(self._settled(labels, data))

    def transform(self, X: Any) -> Any:
        """Each row's distance to every centre."""
        data = self._open(X)
        return self._settled(labelling.centre_distances(data.rows, self.model_), data)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Minus the weighted sum of squared distances to the nearest centres."""
        data = self._open(X, sample_weight)
        totals = labelling.assign(data.rows, self.model_, data.weights).totals
        return self._settled(totals.map_blocks(_minus_inertia, meta=np.empty((), np.float64)), data)

    def outlier_scores(self, X: Any) -> Any:
        """Each row's distance to its nearest centre, in radii of that cluster."""
        data = self._open(X)
        return data.unflatten(self._settled(labelling.assign(data.rows, self.model_).scores, data))

    def bucket_codes(self, X: Any) -> Any:
        """Each row's bucket under each projection."""
        data = self._open(X)
        return self._settled(buckets.bucket_codes(data.rows, self.model_), data)

    def density(self, X: Any) -> Any:
        """The weight of the fit's rows that share a bucket with each row."""
        data = self._open(X)
        return data.unflatten(self._settled(buckets.density(data.rows, self.model_), data))

    def save(self, path: Any, overwrite: bool = False) -> None:
        """Store the model as a Zarr group, for `rpdask.load`. A stream can go on from there."""
        from rpdask.results.clusters import save_model

        save_model(path, self.model_, overwrite=overwrite, totals=self._totals)

    @classmethod
    def load(cls, path: Any, storage_options: dict[str, Any] | None = None) -> Self:
        from rpdask.results.clusters import load_clustering

        model, totals, labels = load_clustering(Location.of(path, storage_options))
        names = cls._get_param_names()
        params = {name: value for name, value in asdict(model.settings).items() if name in names}
        half_life = model.stream.half_life if model.stream else None
        loaded = cls(**params, half_life=half_life, random_state=model.settings.seed)
        return loaded._hold(model, totals, KeptLabels(reread=labels))

    @property
    def model_(self) -> Model:
        """Everything that the fit found, as plain arrays."""
        if not hasattr(self, "_model"):  # The check alone would slow the prediction of one row.
            check_is_fitted(self)
        settings = self._model.settings
        given = {name: getattr(self, name) for name in _SET_AFTER_A_FIT}
        if given.items() <= vars(settings).items():
            return self._model
        return replace(self._model, settings=replace(settings, **given))

    @property
    def labels_(self) -> Any:
        check_is_fitted(self)
        if (labels := self._labels.get()) is None:
            raise AttributeError("this model has kept no labels_; call predict on the rows")
        return labels

    @property
    def cluster_centers_(self) -> np.ndarray:
        return self.model_.centers

    @property
    def n_clusters_(self) -> int:
        return len(self.model_.centers)

    @property
    def cluster_sizes_(self) -> np.ndarray:
        """Rows in each cluster. After `partial_fit` or `merge`, their weight."""
        masses = self.model_.masses
        return self._totals.sizes if self._totals else masses

    @property
    def inertia_(self) -> float:
        model = self.model_
        return self._totals.inertia if self._totals else float(model.masses @ model.radii**2)

    @property
    def label_agreement_(self) -> float:
        """The share of a sample of the fit's rows whose label is their very nearest centre."""
        check_is_fitted(self)
        if not self._totals:
            raise AttributeError("label_agreement_ is measured only by fit")
        return self._totals.agreement

    @property
    def scale_(self) -> np.ndarray | None:
        """What each column is divided by."""
        return self.model_.divisors if self.model_.scale else None

    @property
    def changes_(self) -> dict[str, list[int]] | None:
        """Since `init` or the batch before: the clusters that moved, grew, and so on."""
        return self.model_.changes

    @property
    def n_iter_(self) -> int:
        return self.model_.rounds

    @property
    def buckets_(self) -> np.ndarray:
        """The heaviest buckets, heaviest first."""
        return self.model_.buckets

    @property
    def bucket_counts_(self) -> np.ndarray:
        return self.model_.bucket_counts

    @property
    def linkage_(self) -> np.ndarray:
        """Ward's tree over the clusters, for SciPy's `dendrogram` and `fcluster`."""
        return tree.linkage(self.model_)

    @property
    def inertia_curve_(self) -> np.ndarray:
        """Entry k - 1 is the inertia of that tree cut at k clusters."""
        return tree.inertia_curve(self.model_)

    def _settings(self, earlier: Any) -> Settings:
        return Settings.of(vars(self) | {"seed": seed_of(self.random_state)}, earlier)

    def _hold(
        self, model: Model, totals: Totals | None = None, labels: KeptLabels | None = None
    ) -> Self:
        self._model, self._labels = model, labels or KeptLabels()
        self._totals = totals if model.stream is None else None  # A stream's are of one batch.
        # A list, so that filling it on first use changes no attribute.
        self._labellers: list[tuple[np.ndarray, labelling.Labeller]] = []
        self._set_features(model.centers.shape[1], model.columns)
        return self

    def _labeller(self) -> labelling.Labeller:
        """Made anew if a setting has changed, or the centres were edited in place."""
        model = self.model_
        for centers, labeller in self._labellers:
            if labeller.settings == model.settings and np.array_equal(centers, model.centers):
                return labeller
        labeller = labelling.Labeller(model)
        self._labellers[:] = [(model.centers.copy(), labeller)]
        return labeller

    def _open(self, X: Any, weights: Any = None) -> Dataset:
        check_is_fitted(self)
        data = open_dataset(X, weights=weights)
        self._require_features(data, self.n_features_in_)
        return data

    def _settled(self, lazy: Any, data: Dataset) -> Any:
        per_row = max(LABEL_BYTES, lazy.nbytes // len(data.rows))
        needs = Needs(held=self.model_.centers.nbytes, per_row=per_row)
        return settled("labels", lazy, data, needs)

    @property
    def _n_features_out(self) -> int:
        return self.n_clusters_

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {**state, "_labellers": []} if "_labellers" in state else state

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.on_invalid == "skip"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _minus_inertia(totals: np.ndarray) -> np.float64:
    return np.float64(-totals.item().inertia)
