"""The steps that find clusters, or label rows with them."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from rpdask.clustering.settings import Lattice, Metric, Scale, Settings
from rpdask.fields import OnInvalid, listed, option, require_at_least, shared_values
from rpdask.jobs.steps.base import (
    TABLES,
    Facts,
    Job,
    Reading,
    Step,
    described,
    output_option,
    require_centres,
    suffix_of,
)

if TYPE_CHECKING:
    import dask.array as da

    from rpdask.operations.clustering import Clustering
    from rpdask.operations.running import Needs
    from rpdask.operations.storing import Destination

Count = int | Literal["auto"]
# Each k of a list has a search, an output and a read of its own.
_MOST_KS = 200
_MODELS = (".zarr", ".html")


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

    def settings(self, earlier: Any = None) -> Settings:
        """For the largest k, where there are several."""
        return Settings.of(vars(self) | {"n_clusters": max(self.ks)}, earlier)


@dataclass(frozen=True, kw_only=True)
class Fitting(Searching, Reading):
    metric: Metric | None = option("else that of the model it goes on from, or euclidean", None)
    scale: Scale | None = option("divide each column by its spread, for mixed units", None)
    on_invalid: OnInvalid = option("refuse or skip rows with NaN or inf", Settings.on_invalid)
    lattice: Lattice = option("the lattice whose cells are the buckets", Settings.lattice)
    n_projections: int | Literal["log"] = option(
        "projections of each row; log is log2(rows)", Settings.n_projections
    )

    @property
    def reads(self) -> int:
        return 2

    def needs(self, rows: da.Array) -> Needs:
        from rpdask.operations.summaries import summary_needs

        return summary_needs(rows, self.settings())


@dataclass(frozen=True, kw_only=True)
class Storing(Step):
    output: str | list[str] = output_option(  # type: ignore[assignment]
        "a .zarr model, labels (.parquet, .csv, .tif) or an .html report; it can be given again"
    )
    centers: str | None = option("also write the centres to this .csv or .parquet table", None)

    suffixes: ClassVar[tuple[str, ...]] = (*_MODELS, *TABLES, ".tif", ".tiff")
    also_writes = "centers", TABLES

    def writes(self, *suffixes: str) -> bool:
        return any(suffix_of(path) in suffixes for path in listed(self.output))

    @property
    def _labels_rows(self) -> bool:
        return self.writes(*set(self.suffixes) - set(_MODELS))

    def destination(self, outputs: list[Any], history: Any = dict) -> Destination:
        """`outputs` are those of `paths`, claimed."""
        from rpdask.operations.storing import Destination

        count = len(listed(self.output))
        places = {"centers": next(iter(outputs[count:]), None), "history": history}
        return Destination(outputs[:count], **shared_values(self, Destination) | places)


@dataclass(frozen=True, kw_only=True)
class Labelling(Storing, Reading):
    codes: bool = option("also store each row's bucket codes", False)
    density: bool = option("also store how many rows share each row's buckets", False)
    partition: bool = option("write the rows grouped by cluster", False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.codes and not self.writes(".zarr"):
            raise ValueError("bucket codes need a .zarr output")
        if self.partition and not self.writes(*TABLES):
            raise ValueError("partition needs a .parquet or .csv output")


@dataclass(frozen=True, kw_only=True)
class Cluster(Labelling, Fitting):
    """Find k centres, and label every row with the nearest."""

    k: Count | list[int] = option(  # type: ignore[assignment]
        "the number of clusters, auto, or a list such as 10,20 with {k} in the output"
    )
    init: str | None = option(
        "start from these centres or this model, which may be the output", None, is_input=True
    )
    outliers: bool = option("label as -1 the rows that belong to no cluster", False)
    rare: bool = option("spend one more read on finding very small clusters", False)
    labels: bool = option("label the rows; without it, stop at the centres", True)
    exact_labels: bool = option("without it, thousands of centres label faster", True)

    goes_on_from = "init", "clusters"

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.ks) > 1 and not all("{k}" in path for path in super().paths()):
            raise ValueError("several k need {k} in the output, as in clusters-{k}.zarr")
        if len(self.ks) > 1 and self.init:
            raise ValueError("init cannot be used with several k")
        if not self.labels and (self.codes or self.density or self._labels_rows):
            raise ValueError("without labels, write a .zarr model, an .html report or centers")

    @property
    def reads(self) -> int:
        return 2 + self.rare + self._reads_after_the_fit

    @property
    def _reads_after_the_fit(self) -> int:
        """Labels for each k, and the sample that compares them."""
        return self.labels * len(self.ks) + (len(self.ks) > 1)

    def paths(self) -> list[str]:
        paths = super().paths()
        return [path.replace("{k}", str(k)) for k in self.ks for path in paths]

    def needs(self, rows: da.Array) -> Needs:
        from rpdask.operations.clustering import fit_needs

        return fit_needs(rows, self.settings(), self.ks, self.destination([]))

    def run(self, job: Job) -> Facts:
        from rpdask.operations.clustering import fit
        from rpdask.operations.continuing import start_of

        data, count = self.open(), len(job.outputs) // len(self.ks)
        start = start_of(self.earlier(), data.columns)
        outputs = (job.outputs[i : i + count] for i in range(0, len(job.outputs), count))
        into = [self.destination(each, job.history) for each in outputs]
        settings = self.settings(start)
        found = fit(data, settings, self.ks, start=start, into=into, checkpoint=job.checkpoint)
        facts, each = described(data), list(map(_found, found))
        facts["reads"] = found[0].model.reads + self._reads_after_the_fit
        if len(found) == 1:
            return facts | each[0] | (found[0].model.changes or {})
        facts |= {name: [one[name] for one in each] for name in each[0]}
        return facts | {"comparison": list(map(_compared, found))}


@dataclass(frozen=True, kw_only=True)
class Predict(Labelling):
    """Label rows with the nearest centre of a model."""

    model: str = option("a stored clustering", positional="MODEL", is_input=True)
    on_invalid: OnInvalid | None = option("refuse or skip NaN and inf; else as fitted", None)
    outliers: bool | None = option("label outliers as -1; else as fitted", None)
    exact_labels: bool | None = option("find the very nearest centre; else as fitted", None)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_centres(self.model)

    def needs(self, rows: da.Array) -> Needs:
        from rpdask.operations.clustering import predict_needs
        from rpdask.results.clusters import load_model

        if not (stored := self.locate(self.model)).exists():  # An earlier step is yet to write it.
            return super().needs(rows)
        return predict_needs(rows, load_model(stored), self.destination([]))

    def run(self, job: Job) -> Facts:
        from rpdask.operations.clustering import predict
        from rpdask.results.clusters import load_model

        model, data = load_model(self.locate(self.model)), self.open()
        changes = {key: v for key, v in shared_values(self, Settings).items() if v is not None}
        model = replace(model, settings=replace(model.settings, **changes))
        found = predict(data, model, self.destination(job.outputs, job.history))
        return described(data) | _found(found)


@dataclass(frozen=True, kw_only=True)
class Stream(Storing, Fitting):
    """Add a batch of rows to a stream's model, or begin one."""

    model: str | None = option("the model so far, which may be the output", None, is_input=True)
    half_life: float | None = option("old rows lose half their weight in this many rows", None)

    goes_on_from = "model", "clusters"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, self, "half_life")
        require_centres(self.model or "")
        if not self.writes(".zarr"):
            raise ValueError("a stream needs a .zarr output, to go on from")

    @property
    def reads(self) -> int:
        return 2 + self._labels_rows + bool(self.own_output())

    def run(self, job: Job) -> Facts:
        from rpdask.operations.clustering import Clustering, predict
        from rpdask.operations.summaries import stream
        from rpdask.results.clusters import load_model

        model = load_model(earlier) if (earlier := self.earlier()) else None
        batch, history, facts = self.unseen(data := self.open(), job)
        if batch:
            model = stream(batch, self.settings(model), model, self.half_life)
        assert model
        into = self.destination(job.outputs, history)
        if self._labels_rows:
            predict(data, model, into)
        else:
            into.store(model)
        return facts | _found(Clustering(model)) | ((batch and model.changes) or {})


@dataclass(frozen=True, kw_only=True)
class Summarize(Fitting):
    """Boil one site's rows down to sums over groups, for merge."""

    min_rows: int = option("the fewest rows in a group", 10)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, self, "min_rows")

    def run(self, job: Job) -> Facts:
        from rpdask.operations.summaries import save_summary, summarize

        summary = summarize(data := self.open(), self.settings(), self.min_rows)
        save_summary(job.output, summary, run=job.history())
        return described(data) | {"groups": len(summary.masses)}


@dataclass(frozen=True, kw_only=True)
class Merge(Storing, Searching):
    """Turn the summaries of several sites into one model."""

    summaries: list[str] = option("results of summarize", positional="SUMMARY", is_input=True)
    output: str | list[str] = output_option(  # type: ignore[assignment]
        "a .zarr model or an .html report; it can be given again"
    )

    suffixes = _MODELS
    uses_cluster = False

    def run(self, job: Job) -> Facts:
        from rpdask.operations.clustering import Clustering
        from rpdask.operations.summaries import load_summaries, merge

        summaries = load_summaries(self.sources())
        model = merge(summaries, self.settings(summaries[0]))
        self.destination(job.outputs, job.history).store(model)
        return {"summaries": len(summaries), **_found(Clustering(model))}


def _found(found: Clustering) -> Facts:
    model, totals, settings = found.model, found.totals, found.model.settings
    sizes = totals.sizes if totals else model.masses
    facts = {"clusters": len(sizes), "smallest": sizes.min().item(), "largest": sizes.max().item()}
    if settings.n_clusters == "auto":
        facts["clear_k"] = model.clear_k
    if totals:
        facts["inertia"] = totals.inertia
    if totals and settings.on_invalid == "skip":
        facts["invalid_rows"] = int(totals.invalid)
    if totals and settings.outliers:
        facts["outliers"] = int(totals.outliers)
    if totals and not settings.exact_labels:
        facts["label_agreement"] = totals.agreement
    return facts


def _compared(found: Clustering) -> Facts:
    model, facts = found.model, _found(found)
    inertia = facts.get("inertia", model.masses @ model.radii**2)
    return {
        "k": facts["clusters"],
        "error": float(inertia / model.masses.sum()),
        "silhouette": found.silhouette,
        "smallest": facts["smallest"],
    }
