"""The steps that cluster by way of summaries: separate sites, and streams."""

from dataclasses import replace

from rpdask.clustering.memory import cached
from rpdask.clustering.model import Model
from rpdask.clustering.summaries import sites as summary
from rpdask.clustering.summaries.streams import absorb, state_of
from rpdask.jobs.actions.job import Facts, Job, described, found, open_input, require_same_columns
from rpdask.jobs.steps.clustering import Merge, Stream, Summarize
from rpdask.results.clusters import load_model, save_model
from rpdask.results.summaries import load_summary, save_summary


def summarize(step: Summarize, job: Job) -> Facts:
    dataset = open_input(step)
    groups = summary.summarize(
        cached(dataset.rows), step.settings(), min_rows=step.min_rows, weights=dataset.weights
    )
    save_summary(job.output, replace(groups, columns=dataset.columns), run=job.history)
    return {**described(dataset), "groups": len(groups.masses)}


def merge(step: Merge, job: Job) -> Facts:
    # A site that two globs name must not count twice.
    sites = {at.path: at for source in step.sources() for at in source.matches()}
    summaries = [load_summary(at) for at in sites.values()]
    model = summary.merge(summaries, replace(step.settings(), metric=summaries[0].metric))
    return {"summaries": len(summaries), **_saved(model, job)}


def stream(step: Stream, job: Job) -> Facts:
    earlier = load_model(step.locate(step.model)) if step.model else None
    dataset, settings = open_input(step), step.settings()
    state, columns = None, dataset.columns
    if earlier:
        require_same_columns(dataset, earlier)
        state, columns = state_of(earlier), earlier.columns or columns
    state = absorb(state, dataset.rows, settings, weights=dataset.weights, half_life=step.half_life)
    state = replace(state, columns=columns)
    return described(dataset) | _saved(summary.merge([state], settings, stream=state), job)


def _saved(model: Model, job: Job) -> Facts:
    save_model(job.output, model, run=job.history)
    return found(model, model.masses)
