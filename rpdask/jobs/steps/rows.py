"""The steps that write rows."""

from dataclasses import dataclass, replace

from rpdask.fields import option, shared_values
from rpdask.jobs.mixture import WORKLOADS, Mixture, Workload
from rpdask.jobs.steps.base import Facts, Job, Reading, Step, described, output_option


@dataclass(frozen=True, kw_only=True)
class Generate(Step):
    """Make Gaussian clusters with known centres, at any size."""

    output: str = output_option("a .zarr folder for the rows and true centres, or a .mat file")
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

    def run(self, job: Job) -> Facts:
        from rpdask.io import Dataset
        from rpdask.jobs.made import made_rows, true_centers, true_sizes
        from rpdask.operations.storing import convert

        data = Dataset(made_rows(mixture := self.mixture()))
        convert(data, job.output, {"centers": true_centers(mixture), "sizes": true_sizes(mixture)})
        return described(data) | {"clusters": mixture.k}


@dataclass(frozen=True, kw_only=True)
class Convert(Reading):
    """Copy any input to well-chunked Zarr."""

    output: str = output_option("a .zarr folder, a GeoTIFF (.tif) or a tinyBLAS .mat file")

    suffixes = (".zarr", ".mat", ".tif", ".tiff")

    def run(self, job: Job) -> Facts:
        from rpdask.operations.storing import convert

        convert(data := self.open(), job.output)
        return described(data)
