"""The steps. Their fields are the command line's flags, the YAML keys and the JSON Schema."""

from dataclasses import dataclass, fields, replace
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from rpdask.clustering.settings import Lattice, Metric, OnInvalid, Settings
from rpdask.coding.settings import LearningSettings, Penalty
from rpdask.io.options import ReadOptions
from rpdask.jobs.fields import listed, option, require_at_least, shared_values
from rpdask.jobs.mixture import WORKLOADS, Mixture, Workload

if TYPE_CHECKING:
    from rpdask.io.location import Location

Count = int | Literal["auto"]


def _output(text: str, *default: Any) -> Any:
    return option(text, *default, short="o")


def _require_centres(clustering: str) -> None:
    if (suffix := PurePath(clustering).suffix.lower()) in (".parquet", ".csv"):
        raise ValueError(f"a {suffix} result holds no centres; cluster to a .zarr output instead")


@dataclass(frozen=True, kw_only=True)
class Step:
    output: str = _output("the result, a .zarr folder")
    overwrite: bool = option("replace an earlier result of rpdask", False)
    storage_options: dict[str, Any] | None = option("fsspec options for URLs", None)

    suffixes: ClassVar[tuple[str, ...]] = (".zarr",)
    uses_cluster: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if PurePath(self.output).suffix.lower() not in self.suffixes:
            raise ValueError(f"output must end in {' or '.join(self.suffixes)}")

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def locate(self, path: str) -> "Location":
        from rpdask.io.location import Location  # fsspec is too slow an import for --help.

        return Location.of(path, self.storage_options)

    def sources(self) -> list["Location"]:
        named = (getattr(self, f.name) for f in fields(self) if f.metadata.get("is_input"))
        return [self.locate(path) for value in named for path in listed(value) if path is not None]

    def targets(self) -> list["Location"]:
        return [self.locate(self.output)]


@dataclass(frozen=True, kw_only=True)
class Reading(ReadOptions, Step):
    input: str = option("a file, folder, quoted glob or URL", positional="IN", is_input=True)

    @property
    def reads(self) -> int:
        """How often the input is read from end to end, at most."""
        return 1

    @property
    def read_options(self) -> dict[str, Any]:
        return shared_values(self, ReadOptions)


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
    output: str = _output("the result: .zarr, or .parquet or .csv for id, label and distance")
    codes: bool = option("also store each row's bucket codes", False)
    partition: bool = option("write the rows grouped by cluster", False)

    suffixes = (".zarr", ".parquet", ".csv")


@dataclass(frozen=True, kw_only=True)
class Coding(Reading):
    alpha: float = option("the weight of the L1 penalty")
    l2: float = option("the weight of the L2 penalty", Penalty.l2)
    positive: bool = option("allow no negative coefficient", False)

    weights: ClassVar[None] = None  # type: ignore[misc]


@dataclass(frozen=True, kw_only=True)
class Generate(Step):
    """Make Gaussian clusters with known centres, at any size."""

    output: str = _output("a .zarr folder for the rows and true centres, or a .mat file")
    workload: Workload = option("the recipe that the next five keys change", "original")
    rows: int | None = option("the number of rows", None)
    columns: int | None = option("the number of columns", None)
    k: int | None = option("the number of clusters", None)
    sd: float | None = option("the standard deviation of the noise", None)
    skew: float | None = option("sizes are proportional to rank^-skew", None)
    seed: int = option("the seed of the centres and the noise", Mixture.seed)

    suffixes = (".zarr", ".mat")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.mixture()

    def mixture(self) -> Mixture:
        changes = {key: v for key, v in shared_values(self, Mixture).items() if v is not None}
        return replace(WORKLOADS[self.workload], **changes)


@dataclass(frozen=True, kw_only=True)
class Convert(Reading):
    """Copy any input to well-chunked Zarr."""

    output: str = _output("a .zarr folder, or a tinyBLAS .mat file")

    suffixes = (".zarr", ".mat")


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
        _require_centres(self.model)


@dataclass(frozen=True, kw_only=True)
class Stream(Fitting):
    """Add a batch of rows to a stream's model, or begin one."""

    model: str | None = option("the model so far; none for the first batch", None, is_input=True)
    half_life: float | None = option("old rows lose half their weight in this many rows", None)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, self, "half_life")
        _require_centres(self.model or "")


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


@dataclass(frozen=True, kw_only=True)
class Learn(Coding):
    """Learn a dictionary for sparse coding."""

    atoms: int = option("the number of atoms")
    init: str | None = option(
        "start from these atoms, not from RPHash centres", None, is_input=True
    )
    max_iter: int = option("updates, each from one batch of rows", LearningSettings.max_iter)
    seed: int = option("the seed of every random choice", LearningSettings.seed)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, self, "atoms")
        self.settings()

    def settings(self) -> LearningSettings:
        return LearningSettings(n_components=self.atoms, **shared_values(self, LearningSettings))


@dataclass(frozen=True, kw_only=True)
class Encode(Coding):
    """Write the lasso code of every row, as a CSR matrix."""

    dictionary: str = option("a learnt dictionary, a clustering or any array", is_input=True)
    tol: float = option("the largest relative duality gap", Penalty.tol)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.penalty()

    def penalty(self) -> Penalty:
        return Penalty(**shared_values(self, Penalty))


@dataclass(frozen=True, kw_only=True)
class Report(Step):
    """Describe a clustering in one HTML file."""

    result: str = option("a stored clustering", positional="RESULT", is_input=True)
    output: str = _output("the .html file; else beside the result", "")

    suffixes = (".html",)
    uses_cluster = False

    def __post_init__(self) -> None:
        _require_centres(self.result)
        beside = self.result.rstrip("/").removesuffix(".zarr") + ".html"
        object.__setattr__(self, "output", self.output or beside)
        super().__post_init__()


_ALL = (Cluster, Predict, Stream, Summarize, Merge, Report, Learn, Encode, Convert, Generate)
STEPS: dict[str, type[Step]] = {step.__name__.lower(): step for step in _ALL}
