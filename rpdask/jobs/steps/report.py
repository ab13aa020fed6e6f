"""The step that describes a result."""

from dataclasses import dataclass

from rpdask.fields import option
from rpdask.jobs.steps.base import TABLES, Facts, Job, Step, output_option, suffix_of


@dataclass(frozen=True, kw_only=True)
class Report(Step):
    """Describe a result in one HTML file."""

    result: str = option(
        "a .zarr result of cluster, dedup or select", positional="RESULT", is_input=True
    )
    output: str = output_option("the .html file; else beside the result", "")

    image_shape: list[int] | None = option(
        "draw the centres as pictures of this shape, such as 28,28 or 32,32,3", None
    )

    suffixes = (".html",)
    uses_cluster = False

    def __post_init__(self) -> None:
        if (suffix := suffix_of(self.result)) in TABLES:
            raise ValueError(
                f"a {suffix} result holds too little for a report; give a .zarr output"
            )
        if (shape := self.image_shape) is not None and (len(shape) not in (2, 3) or min(shape) < 1):
            raise ValueError("image_shape must be a height and a width, and any channels: 32,32,3")
        beside = self.result.rstrip("/").removesuffix(".zarr") + ".html"
        object.__setattr__(self, "output", self.output or beside)
        super().__post_init__()

    def run(self, job: Job) -> Facts:
        from rpdask.monitor.report import write_report

        write_report(self.locate(self.result), job.output, image_shape=self.image_shape)
        return {}
