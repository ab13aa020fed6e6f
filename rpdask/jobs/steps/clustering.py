"""The steps that find clusters, or label rows with them."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from rpdask.clustering.settings import Lattice, Metric, OnInvalid, Settings
from rpdask.jobs.fields import listed, option, require_at_least, shared_values
from rpdask.jobs.steps.base import (
    Facts,
    Job,
    Reading,
    Step,
    described,
    output_option,
    require_centres,
)

if TYPE_CHECKING:
    import dask.array as da

    from rpdask.clustering.model import Model
    from rpdask.io.location import Location
    from rpdask.operations.clustering import Clustering, Destination
    from rpdask.operations.needs import Needs

Count = int | Literal["auto"]
# Each k of a list has a search, an output and a read of its own.
_MOST_KS = 200


@dataclass(frozen=True, kw_only=True)
class Searching(Step):
    k: Count = option("the number of clusters, or auto")
    max_iter: int = option(
        "the most refinement rounds; 0 only splits and merges", Settings.max_iter
    )
    seed: int = option("the seed of every random choice", Settings.seed)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.ks or len(set(self.ks)) < len(self.ks):
            raise ValueError("k must list one or more different numbers")
        if len(self.ks) > _MOST_KS:
            raise ValueError(f"k lists {len(self.ks):,} numbers, above the limit of {_MOST_KS}")
        for k in self.ks:
            if k != "auto" and k < 1:
                raise ValueError(f"k must be at least 1, not {k}")
        self.settings()

    @property
    def ks(self) -> list[Count]:
        return listed(self.k)

    def settings(self) -> Settings:
        """For the largest k, where there are several."""
        return Settings(n_clusters=max(self.ks), **shared_values(self, Settings))


@dataclass(frozen=True, kw_only=True)
class Fitting(Searching, Reading):
    metric: Metric = option("cosine gives spherical clusters", Settings.metric)
    on_invalid: OnInvalid = option("refuse or skip rows with NaN or inf", Settings.on_invalid)
    lattice: Lattice = option("the lattice whose cells are the buckets", Settings.lattice)
    n_projections: int | Literal["log"] = option(
        "projections of each row; log is log2(rows)", Settings.n_projections
    )

    @property
    def reads(self) -> int:
        return 2

    def needs(self, rows: "da.Array") -> "Needs":
        from rpdask.operations.summaries import summary_needs

        return summary_needs(rows, self.settings())


@dataclass(frozen=True, kw_only=True)
class Labelling(Reading):
    output: str = output_option(
        "the result: .zarr, a table of labels (.parquet, .csv) or their map (.tif)"
    )
    codes: bool = option("also store each row's bucket codes", False)
    partition: bool = option("write the rows grouped by cluster", False)

    suffixes = (".zarr", ".parquet", ".csv", ".tif", ".tiff")

    def destination(self, output: Any = None, history: Any = dict) -> "Destination":
        from rpdask.operations.clustering import Destination

        return Destination(output, self.codes, self.partition, history)


@dataclass(frozen=True, kw_only=True)
class Cluster(Labelling, Fitting):
    """Find k centres, and label every row with the nearest."""

    k: Count | list[int] = option(  # type: ignore[assignment]
        "the number of clusters, auto, or a list such as 10,20 with {k} in the output"
    )
    init: str | None = option("start from these centres or this model", None, is_input=True)
    outliers: bool = option("label as -1 the rows that belong to no cluster", False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.ks) > 1 and "{k}" not in self.output:
            raise ValueError("several k need {k} in the output, as in clusters-{k}.zarr")
        if len(self.ks) > 1 and self.init:
            raise ValueError("init cannot be used with several k")

    @property
    def reads(self) -> int:
        return 2 + len(self.ks)

    def targets(self) -> list["Location"]:
        return [self.locate(self.output.replace("{k}", str(k))) for k in self.ks]

    def needs(self, rows: "da.Array") -> "Needs":
        from rpdask.operations.clustering import fit_needs

        return fit_needs(rows, self.settings(), self.ks, self.destination())

    def run(self, job: Job) -> Facts:
        from rpdask.operations.clustering import fit

        init, data = self.locate(self.init) if self.init else None, self.open()
        into = [self.destination(output, job.history) for output in job.outputs]
        found = fit(data, self.settings(), self.ks, init=init, into=into, checkpoint=job.checkpoint)
        each = list(map(_labelled, found))
        several = {name: [facts[name] for facts in each] for name in each[0]}
        return described(data) | (several if len(each) > 1 else each[0])


@dataclass(frozen=True, kw_only=True)
class Predict(Labelling):
    """Label rows with the nearest centre of a model."""

    model: str = option("a stored clustering", positional="MODEL", is_input=True)
    on_invalid: OnInvalid | None = option("refuse or skip NaN and inf; else as fitted", None)
    outliers: bool | None = option("label outliers as -1; else as fitted", None)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_centres(self.model)

    def run(self, job: Job) -> Facts:
        from rpdask.operations.clustering import predict
        from rpdask.results.clusters import load_model

        model, data = load_model(self.locate(self.model)), self.open()
        changes = {key: v for key, v in shared_values(self, Settings).items() if v is not None}
        model = replace(model, settings=replace(model.settings, **changes))
        found = predict(data, model, self.destination(job.output, job.history))
        return described(data) | _labelled(found)


@dataclass(frozen=True, kw_only=True)
class Stream(Fitting):
    """Add a batch of rows to a stream's model, or begin one."""

    model: str | None = option("the model so far; none for the first batch", None, is_input=True)
    half_life: float | None = option("old rows lose half their weight in this many rows", None)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, self, "half_life")
        require_centres(self.model or "")

    def run(self, job: Job) -> Facts:
        from rpdask.operations.summaries import merge, stream
        from rpdask.results.clusters import load_model

        earlier, data = load_model(self.locate(self.model)) if self.model else None, self.open()
        state = stream(data, self.settings(), earlier, self.half_life)
        return described(data) | _saved(merge([state], self.settings(), stream=state), job)


@dataclass(frozen=True, kw_only=True)
class Summarize(Fitting):
    """Boil one site's rows down to sums over groups, for merge."""

    min_rows: int = option("the fewest rows in a group", 10)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(2, self, "min_rows")

    def run(self, job: Job) -> Facts:
        from rpdask.operations.summaries import save_summary, summarize

        summary = summarize(data := self.open(), self.settings(), self.min_rows)
        save_summary(job.output, summary, run=job.history())
        return described(data) | {"groups": len(summary.masses)}


@dataclass(frozen=True, kw_only=True)
class Merge(Searching):
    """Turn the summaries of several sites into one model."""

    summaries: list[str] = option("results of summarize", positional="SUMMARY", is_input=True)

    uses_cluster = False

    def run(self, job: Job) -> Facts:
        from rpdask.operations.summaries import load_summaries, merge

        summaries = load_summaries(self.sources())
        model = merge(summaries, replace(self.settings(), metric=summaries[0].metric))
        return {"summaries": len(summaries), **_saved(model, job)}


def _saved(model: "Model", job: Job) -> Facts:
    from rpdask.results.clusters import save_model

    save_model(job.output, model, run=job.history())
    return _found(model, model.masses)


def _labelled(found: "Clustering") -> Facts:
    model, totals, _ = found
    facts = {**_found(model, totals.sizes), "inertia": totals.inertia}
    if model.settings.on_invalid == "skip":
        facts["invalid_rows"] = int(totals.invalid)
    if model.settings.outliers:
        facts["outliers"] = int(totals.outliers)
    return facts


def _found(model: "Model", sizes: Any) -> Facts:
    facts = {"clusters": len(sizes), "smallest": sizes.min().item(), "largest": sizes.max().item()}
    return facts | ({"clear_k": model.clear_k} if model.settings.n_clusters == "auto" else {})
