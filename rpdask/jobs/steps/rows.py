"""The steps that write rows."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from rpdask.jobs.fields import option, shared_values
from rpdask.jobs.mixture import WORKLOADS, Mixture, Workload
from rpdask.jobs.steps.base import Reading, Step, output_option

if TYPE_CHECKING:
    pass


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


@dataclass(frozen=True, kw_only=True)
class Convert(Reading):
    """Copy any input to well-chunked Zarr."""

    output: str = output_option("a .zarr folder, or a tinyBLAS .mat file")

    suffixes = (".zarr", ".mat")
