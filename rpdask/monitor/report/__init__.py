"""One self-contained HTML file that describes a stored result. The input data is not read."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from markupsafe import Markup

from rpdask.monitor.charts import render
from rpdask.monitor.report.clusters import describe_clusters
from rpdask.monitor.report.curation import describe_duplicates, describe_subset
from rpdask.results.marks import HTML_MARK, KEY
from rpdask.results.staging import location_of, staged
from rpdask.results.stores import open_result


def write_report(result: Any, path: Any, image_shape: Sequence[int] | None = None) -> None:
    """With `image_shape`, each centre is drawn as a picture of that shape."""
    describers: dict[str, Any] = {"clusters": partial(describe_clusters, image_shape=image_shape)}
    if not image_shape:
        describers |= {"duplicates": describe_duplicates, "subset": describe_subset}
    group = open_result(result, *describers)
    facts: dict[str, Any] = dict(group.attrs)
    kind = facts[KEY]["kind"]
    with staged(path, inputs=[result]) as new:
        page = render(
            f"report/{kind}.html",
            name=location_of(result).name,
            mark=Markup(HTML_MARK),
            facts=facts,
            version=facts[KEY].get("version"),
            settings=facts["settings"],
            seconds=facts.get("run", {}).get("seconds", {}),
            **describers[kind](group),
        )
        with new.open("wb") as file:
            file.write(page.encode(errors="backslashreplace"))
