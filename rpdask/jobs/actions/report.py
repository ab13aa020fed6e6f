"""The step that describes a result."""

from rpdask.jobs.actions.job import Facts, Job
from rpdask.jobs.steps.report import Report
from rpdask.monitor.report import write_report


def report(step: Report, job: Job) -> Facts:
    write_report(step.locate(step.result), job.output)
    return {}
