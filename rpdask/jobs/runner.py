"""The one runner behind the command line and YAML."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace

from rpdask.graphs.events import emit
from rpdask.graphs.tasks import NO_ROOM
from rpdask.io.fingerprints import Fingerprint
from rpdask.jobs.placement import Placement
from rpdask.jobs.preflight import check_files, foretell, heading, may_replace
from rpdask.jobs.startup import connect, threads_per_worker
from rpdask.jobs.steps.base import Job, Step
from rpdask.monitor.state import Run
from rpdask.monitor.watch import Mode, announce_dashboard, displayed, progress
from rpdask.results.staging import claim


def run_steps(
    steps: Sequence[Step],
    placement: Placement,
    *,
    display: Mode = "text",
    dry_run: bool = False,
    batch: bool = False,
) -> None:
    """Run the steps in order on one cluster. A `batch` skips those that are unchanged."""
    due = check_files(steps, batch)
    if dry_run:
        with progress(display):
            foretell(steps, due, threads_per_worker(placement))
        return
    uses_cluster = any(s.uses_cluster and is_due for s, is_due in zip(steps, due, strict=True))
    dashboard = uses_cluster and (placement.dashboard_page or not placement.scheduler)
    with connect(placement) if uses_cluster else nullcontext():
        for number, (step, is_due) in enumerate(zip(steps, due, strict=True)):
            with displayed(display, dashboard and is_due) as run:
                if is_due and not any(due[:number]):
                    announce_dashboard(dashboard)
                emit("step" if is_due else "skipped", **heading(step))
                if is_due:
                    _run(step, run, batch)


def _run(step: Step, run: Run, batch: bool) -> None:
    start = time.perf_counter()
    sources, targets = step.files(), step.targets()
    with ExitStack() as claims:
        outputs = [
            claims.enter_context(claim(at, overwrite=may_replace(step, at, batch), inputs=sources))
            for at in targets
        ]
        digest = step.digest(outputs[0].inputs)
        outputs = [replace(output, step=digest if batch else None) for output in outputs]
        if (own := step.own_output()) and own.exists():  # Passes also depend on where they began.
            digest += Fingerprint.of([own]).digest()
        job = Job(outputs, outputs[0].checkpoint(digest), lambda: {"seconds": run.seconds})
        try:
            summary = step.run(job)
        except OSError as error:
            if error.errno in NO_ROOM:  # It would name no file, or one in the work folder.
                error.filename = heading(step)["output"]
            raise
    emit("result", **summary, seconds=time.perf_counter() - start)
