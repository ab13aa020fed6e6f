"""The steps that find clusters, or label rows with them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from rpdask.clustering.settings import Lattice, Metric, OnInvalid, Settings
from rpdask.jobs.fields import listed, option, require_at_least, shared_values
from rpdask.jobs.steps.base import Reading, Step, output_option, require_centres

if TYPE_CHECKING:
    from rpdask.io.location import Location

Count = int | Literal["auto"]


@dataclass(frozen=True, kw_only=True)
class Searching(Step):
    k: Count = option("the number of clusters, or auto")
    max_iter: int = option("the most refinement rounds; 0 is plain RPHash", Settings.max_iter)
    seed: int = option("the seed of every random choice", Settings.seed)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.ks or len(set(self.ks)) < len(self.ks):
            raise ValueError("k must list one or more different numbers")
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


@dataclass(frozen=True, kw_only=True)
class Labelling(Reading):
    output: str = output_option("the result: .zarr, or .parquet or .csv for id, label and distance")
    codes: bool = option("also store each row's bucket codes", False)
    partition: bool = option("write the rows grouped by cluster", False)

    suffixes = (".zarr", ".parquet", ".csv")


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


@dataclass(frozen=True, kw_only=True)
class Predict(Labelling):
    """Label rows with the nearest centre of a model."""

    model: str = option("a stored clustering", positional="MODEL", is_input=True)
    on_invalid: OnInvalid | None = option("refuse or skip NaN and inf; else as fitted", None)
    outliers: bool | None = option("label outliers as -1; else as fitted", None)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_centres(self.model)


@dataclass(frozen=True, kw_only=True)
class Stream(Fitting):
    """Add a batch of rows to a stream's model, or begin one."""

    model: str | None = option("the model so far; none for the first batch", None, is_input=True)
    half_life: float | None = option("old rows lose half their weight in this many rows", None)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, self, "half_life")
        require_centres(self.model or "")


@dataclass(frozen=True, kw_only=True)
class Summarize(Fitting):
    """Boil one site's rows down to sums over groups, for merge."""

    min_rows: int = option("the fewest rows in a group", 10)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(2, self, "min_rows")


@dataclass(frozen=True, kw_only=True)
class Merge(Searching):
    """Turn the summaries of several sites into one model."""

    summaries: list[str] = option("results of summarize", positional="SUMMARY", is_input=True)

    uses_cluster = False
