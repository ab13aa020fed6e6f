"""One self-contained HTML file that describes a stored clustering."""

from dataclasses import asdict
from typing import Any

import numpy as np
import zarr
from markupsafe import Markup

from rpdask.clustering.model import Model
from rpdask.monitor.charts import bubbles, render
from rpdask.monitor.geometry import neighbours, principal_plane
from rpdask.results.examples import Examples
from rpdask.results.marks import HTML_MARK
from rpdask.results.records import read_record
from rpdask.results.staging import location_of, staged
from rpdask.results.stores import open_result, read_array

NEIGHBOURS = 3
TYPICAL_ROWS = 3
WORST_ROWS = 15


def write_report(result: Any, path: Any, overwrite: bool = False) -> None:
    """Describe the clustering or saved model at `result`. The input data is not read."""
    if (target := location_of(path)).suffix != ".html":
        raise ValueError(f"{target}: end a report's name with .html")
    group = open_result(result, "clusters")
    with staged(path, overwrite=overwrite, inputs=[result]) as new:
        page = render("report.html", name=location_of(result).name, **_contents(group))
        with new.open("wb") as file:
            file.write(page.encode(errors="backslashreplace"))


def _contents(group: zarr.Group) -> dict[str, Any]:
    model: Model = read_record(group, Model)
    facts: dict[str, Any] = dict(group.attrs)
    # A saved model has no labelling pass behind it, so its figures are the fit's.
    labelled = "labels" in group
    sizes = read_array(group, "sizes") if labelled else model.masses
    errors = read_array(group, "errors") if labelled else model.masses * model.radii**2
    spreads = np.sqrt(errors / np.where(sizes > 0, sizes, 1))
    others, gaps = neighbours(model.centers, NEIGHBOURS)
    clusters = {"sizes": sizes.tolist(), "spreads": _rounded(spreads), "gaps": _rounded(gaps)}
    clusters["neighbours"] = others.tolist()
    worst = []
    if labelled:
        examples: Examples = read_record(group, Examples)
        clusters["typical"] = _typical_rows(group, examples)
        rows = _names(group, examples.worst_rows[:WORST_ROWS])
        worst = list(zip(rows, examples.worst_labels, examples.worst_distances, strict=False))
    return {
        "mark": Markup(HTML_MARK),
        "model": model,
        "facts": facts,
        "settings": asdict(model.settings),
        "seconds": facts.get("run", {}).get("seconds", {}),
        "rows": facts.get("rows", sizes.sum()),
        "error": errors.sum() / (sizes.sum() or 1),
        "spreads": spreads,
        "clusters": clusters,
        "worst": worst,
        "map": _map(model.centers, sizes, spreads, facts.get("columns")),
    }


def _map(
    centers: np.ndarray, sizes: np.ndarray, spreads: np.ndarray, columns: list[str] | None
) -> Markup:
    if centers.shape[1] == 2:
        places, labels = centers.astype(float), columns or ["column 0", "column 1"]
    else:
        places, shares = principal_plane(centers)
        labels = [f"principal axis {i}: {s:.0%} of the variance" for i, s in enumerate(shares, 1)]
    # Relative to the typical spread, so that clusters which are alike look alike.
    ratios = spreads / (np.median(spreads) or spreads.max() or 1)
    return bubbles(places, sizes, np.interp(ratios, (2 / 3, 1, 3 / 2), (0, 0.5, 1)), labels)


def _typical_rows(group: zarr.Group, examples: Examples) -> list[str]:
    rows = examples.nearest_rows[:, :TYPICAL_ROWS]
    names = iter(_names(group, rows[rows >= 0]))
    return [", ".join(next(names) for _ in range(count)) for count in (rows >= 0).sum(axis=1)]


def _names(group: Any, rows: np.ndarray) -> list[str]:
    """The rows' ids, or else their positions in the input."""
    positions = np.unravel_index(rows, group["labels"].shape)
    if "ids" in group and len(rows):
        return [str(name) for name in group["ids"].vindex[positions]]
    form = "{}" if len(positions) == 1 else "({})"
    return [form.format(", ".join(map(str, at))) for at in zip(*positions, strict=True)]


def _rounded(values: np.ndarray) -> list[Any]:
    """Four digits keep the file small."""
    return np.char.mod("%.4g", values).astype(float).reshape(values.shape).tolist()
