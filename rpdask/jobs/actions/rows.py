"""The steps that write rows."""

from rpdask.io import Dataset
from rpdask.jobs.actions.job import Facts, Job, described, open_input
from rpdask.jobs.made import made_rows, true_centers, true_sizes
from rpdask.jobs.memory import require_memory
from rpdask.jobs.steps.rows import Convert, Generate
from rpdask.results.rows import write_rows


def generate(step: Generate, job: Job) -> Facts:
    mixture = step.mixture()
    dataset = Dataset(made_rows(mixture))
    require_memory(step, dataset.rows)
    truth = {"centers": true_centers(mixture), "sizes": true_sizes(mixture)}
    write_rows(job.output, dataset, beside=truth)
    return {**described(dataset), "clusters": mixture.k}


def convert(step: Convert, job: Job) -> Facts:
    dataset = open_input(step)
    write_rows(job.output, dataset)
    return described(dataset)
