"""What a job writes: a clustering to a model, labels, centres or a report; and rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np

from rpdask.clustering.model import Model, Totals
from rpdask.clustering.passes.buckets import bucket_codes, density
from rpdask.clustering.passes.labels import assign
from rpdask.clustering.settings import Settings
from rpdask.clustering.sizes import Sizes
from rpdask.io import Dataset
from rpdask.operations.running import Needs, running

# A label, a distance and a score.
LABEL_BYTES = 12
CODE_BYTES = DENSITY_BYTES = 8


@dataclass(frozen=True)
class Destination:
    """Where a clustering is stored, and what is stored with it."""

    # Claimed. The suffix of each says what it gets.
    outputs: Sequence[Any] = ()
    centers: Any = None
    labels: bool = True
    codes: bool = False
    density: bool = False
    partition: bool = False
    # Asked when the writing begins, for what the result keeps of the run so far.
    history: Callable[[], dict[str, Any]] = dict

    def needs(self, rows: da.Array, settings: Settings) -> Needs:
        """Of labelling `rows` with a model that has these settings."""
        count, width = map(int, rows.shape)
        projections = Sizes(count, width, settings).projections
        per_row = LABEL_BYTES + self.codes * CODE_BYTES * projections + self.density * DENSITY_BYTES
        held = min(settings.nominal_k, count) * width * max(4, rows.dtype.itemsize)
        blocks = int(bool(settings.scale))
        if self.partition:
            from rpdask.results.partitions import BLOCKS_HELD

            blocks += BLOCKS_HELD
        return Needs(held=held, per_row=per_row, blocks=blocks)

    def store(self, model: Model, data: Dataset | None = None) -> Totals | None:
        """Labels the rows of `data` in one read, however many outputs there are."""
        from rpdask.results import clusters

        reports = [output for output in self.outputs if output.target.suffix == ".html"]
        others = [output for output in self.outputs if output not in reports]
        groups = [output for output in others if output.target.suffix == ".zarr"]
        if reports and not groups:  # A report is drawn from a stored result.
            name = data.name if data else reports[0].target.name
            others += (groups := [replace(reports[0].scratch / "result.zarr", name=name)])
        totals = None
        if data and self.labels:
            labelled = clusters.Labelled(
                model,
                data,
                assign(data.rows, model, data.weights),
                codes=bucket_codes(data.rows, model) if self.codes else None,
                density=density(data.rows, model) if self.density else None,
                partition=self.partition,
                run=self.history(),
            )
            totals = clusters.write_clustering(others, labelled)
        for group in () if totals else groups:
            clusters.save_model(group, model, run=self.history())
        if self.centers:
            from rpdask.results.tables import write_centres

            write_centres(self.centers, model, totals.sizes if totals else model.masses)
        for report in reports:
            from rpdask.monitor.report import write_report

            write_report(getattr(groups[0], "target", groups[0]), report)
        return totals


def convert(data: Dataset, path: Any, beside: dict[str, np.ndarray] | None = None) -> None:
    from rpdask.results.rows import write_rows

    with running("convert", data, Needs()):
        write_rows(path, data, beside)
