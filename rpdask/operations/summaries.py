"""Clustering by way of summaries: separate sites, and streams."""

from dataclasses import replace
from typing import Any

import dask.array as da

from rpdask.clustering.columns.measuring import warn_of_units
from rpdask.clustering.memory import cached
from rpdask.clustering.model import Model, Summary
from rpdask.clustering.settings import Settings
from rpdask.clustering.summaries import sites, streams
from rpdask.io import Dataset
from rpdask.io.location import Location
from rpdask.io.opening import is_path
from rpdask.operations.continuing import Start, centres_of, with_changes
from rpdask.operations.running import Needs, require_columns, running

KIND = "summary"


def summarize(data: Dataset, settings: Settings, min_rows: int) -> Summary:
    with running("summarize", data, summary_needs(data.rows, settings)):
        rows = cached(data.rows)
        made = sites.summarize(rows, settings, min_rows=min_rows, weights=data.weights)
        warn_of_units(rows, data.weights, made, data.columns)
    return replace(made, columns=data.columns)


def stream(
    data: Dataset,
    settings: Settings,
    earlier: Model | None,
    half_life: float | None,
    start: Start = None,
) -> Model:
    """The model of a stream after one more batch. It holds the state to go on from."""
    if earlier:
        require_columns(data, earlier.centers.shape[1], earlier.columns)
    with running("stream", data, summary_needs(data.rows, settings)):
        state = streams.state_of(earlier) if earlier else None
        state = streams.absorb(
            state, data.rows, settings, weights=data.weights, half_life=half_life
        )
        if not earlier:
            warn_of_units(data.rows, data.weights, state, data.columns)
    state = replace(state, columns=(earlier and earlier.columns) or data.columns)
    model = sites.merge([state], settings, centres_of(start), stream=state)
    return with_changes(model, earlier or start)


def summary_needs(rows: da.Array, settings: Settings) -> Needs:
    size = sites.summary_size(settings, rows.shape[1])
    return Needs(replace(settings, n_clusters=min(size, len(rows))))


def merge(summaries: list[Summary], settings: Settings, start: Start = None) -> Model:
    return with_changes(sites.merge(summaries, settings, centres_of(start)), start)


def load_summaries(sources: Any) -> list[Summary]:
    """From one or more objects, paths and globs. A site that two paths name counts once."""
    from rpdask.results.records import load_record

    if isinstance(sources, Summary) or is_path(sources):
        sources = [sources]
    found: dict[Any, Summary] = {}
    for number, source in enumerate(sources):
        if isinstance(source, Summary):
            found[number] = source
        else:
            for at in Location.of(source).matches():
                found[at.fs.unstrip_protocol(at.path)] = load_record(KIND, Summary, at)
    return list(found.values())


def save_summary(path: Any, summary: Summary, run: dict[str, Any] | None = None) -> None:
    from rpdask.results.records import save_record

    save_record(KIND, path, summary, run=run)
