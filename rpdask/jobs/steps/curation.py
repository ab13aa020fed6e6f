"""The steps that keep some rows and drop the others."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from rpdask.clustering.settings import Metric
from rpdask.curation.settings import DuplicateSettings, SubsetSettings, Take
from rpdask.fields import OnInvalid, listed, option, shared_values
from rpdask.io.options import ReadOptions
from rpdask.jobs.steps.base import (
    TABLES,
    Facts,
    Job,
    Reading,
    described,
    output_option,
    require_centres,
    suffix_of,
)

if TYPE_CHECKING:
    import dask.array as da

    from rpdask.io import Dataset
    from rpdask.operations.curation import Outputs
    from rpdask.operations.running import Needs

_ROWS = (*TABLES, ".zarr")


@dataclass(frozen=True, kw_only=True)
class Curating(Reading):
    output: str | list[str] = output_option(  # type: ignore[assignment]
        "a .parquet or .csv table, a .zarr result or an .html report; it can be given again"
    )
    survivors: str | None = option("write the rows that stay to .parquet, .csv or .zarr", None)
    on_invalid: OnInvalid = option("refuse or pass over rows with NaN or inf", "raise")

    suffixes = (*_ROWS, ".html")
    also_writes = "survivors", _ROWS

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weights is not None:
            raise ValueError(f"{self.name} takes no weights; to carry their column along, set keep")

    def outputs(self, job: Job, data: Dataset) -> Outputs:
        from rpdask.operations.curation import Outputs

        count = len(listed(self.output))
        outputs = Outputs(job.outputs[:count], next(iter(job.outputs[count:]), None), job.history)
        outputs.check(data)
        return outputs

    def counts(self, kept: int, invalid: int) -> Facts:
        return {"kept": kept} | ({"invalid_rows": invalid} if self.on_invalid == "skip" else {})


@dataclass(frozen=True, kw_only=True)
class Dedup(Curating):
    """Find the rows that nearly repeat another."""

    threshold: float = option("the least cosine of a pair, or its greatest distance")
    metric: Metric = option("what the threshold measures", DuplicateSettings.metric)
    recall: float = option("the share of duplicates to find; 1 is exact", DuplicateSettings.recall)
    prefer: str | None = option("keep rows with a higher value in this column or file", None)
    against: str | None = option("mark only the rows that match this set", None, is_input=True)

    column_or_file = "prefer"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.settings()

    @property
    def reads(self) -> int:
        """A sample and a sweep, twice over, and the survivors."""
        return 4 + bool(self.survivors)

    def settings(self) -> DuplicateSettings:
        return DuplicateSettings(**shared_values(self, DuplicateSettings))

    def needs(self, rows: da.Array) -> Needs:
        from rpdask.operations.curation import duplicate_needs

        return duplicate_needs(rows)

    def run(self, job: Job) -> Facts:
        from rpdask.operations import curation

        options = shared_values(self, ReadOptions)
        data, order = curation.open_preferring(self.input, self.prefer, **options)
        outputs = self.outputs(job, data)
        dedup = curation.Dedup(data, self.settings(), order, self._open_against(data))
        trials = dedup.trials(found := dedup.find())
        outputs.store_duplicates(dedup, found, trials)
        dropped = int((found.duplicate_of >= 0).sum())
        return described(data) | {
            "dropped": dropped,
            **self.counts(len(data.rows) - dropped, found.invalid),
            "recall": found.recall,
            "recall_measured_on": found.recall_rows or "all pairs",
            **{f"at_{trial.threshold}": dedup.in_words(trial) for trial in trials},
        }

    def _open_against(self, data: Dataset) -> Dataset | None:
        """A file of the input's kind is read as the input is."""
        from rpdask.io import open_dataset

        if self.against is None:
            return None
        if suffix_of(self.against) != suffix_of(self.input):
            return open_dataset(self.against, storage_options=self.storage_options)
        columns = data.columns if self.keep or self.text_column else self.columns
        options = shared_values(self, ReadOptions) | {"keep": None, "columns": columns}
        return open_dataset(self.against, **options)


@dataclass(frozen=True, kw_only=True)
class Select(Curating):
    """Pick rows evenly over their space, so that rare kinds stay in."""

    size: int | float = option("the number of rows, or a share such as 0.1")
    metric: Metric = option("cosine looks at directions only", SubsetSettings.metric)
    clusters: str | None = option("take a quota from each of these clusters", None, is_input=True)
    take: Take = option("which rows of each cluster", SubsetSettings.take)
    seed: int = option("the seed of every random choice", SubsetSettings.seed)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_centres(self.clusters or "")
        self.settings()

    @property
    def reads(self) -> int:
        return 1 + (not self.clusters) + bool(self.survivors)

    def settings(self) -> SubsetSettings:
        return SubsetSettings(**shared_values(self, SubsetSettings))

    def needs(self, rows: da.Array) -> Needs:
        from rpdask.operations.curation import subset_needs

        return subset_needs()

    def run(self, job: Job) -> Facts:
        from rpdask.operations.curation import select
        from rpdask.results.clusters import load_model

        model = load_model(self.locate(self.clusters)) if self.clusters else None
        outputs = self.outputs(job, data := self.open())
        subset = select(data, self.settings(), model)
        clusters = self.clusters and self.locate(self.clusters).name
        facts = {"settings": asdict(self.settings()), "clusters": clusters}
        outputs.store_subset(data, subset, facts)
        return described(data) | self.counts(len(subset.rows), subset.invalid)
