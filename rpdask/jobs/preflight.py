"""What can be checked or foretold before any work: the files of a run, and its dry run."""

from collections.abc import Sequence
from fnmatch import fnmatch

import dask.array as da
from dask.utils import format_bytes

from rpdask.graphs.events import emit
from rpdask.io.fingerprints import Fingerprint
from rpdask.io.location import Location
from rpdask.jobs.made import made_rows
from rpdask.jobs.steps.base import Reading, Step
from rpdask.jobs.steps.clustering import Storing
from rpdask.jobs.steps.rows import Convert, Generate
from rpdask.results.marks import read_receipt
from rpdask.results.staging import check_output


def may_replace(step: Step, output: Location, batch: bool) -> bool:
    """A step renews what it goes on from, and a batch run what a batch run left unchanged."""
    is_ours = output == step.own_output() or (batch and read_receipt(output).get("step"))
    return step.overwrite or bool(is_ours)


def is_current(step: Step) -> bool:
    makers = {read_receipt(output).get("step") for output in step.targets()}
    return None not in makers and makers == {step.digest(Fingerprint.of(step.files()))}


def check_files(steps: Sequence[Step], batch: bool) -> list[bool]:
    """Refuse a missing input or an unusable output. Returns which steps have work to do."""
    read: dict[Location, None] = {}
    written: list[Location] = []
    pending: list[Location] = []
    due = []
    for step in steps:
        inputs, outputs = step.sources(), step.targets()
        for source in inputs:
            if not _is_among(source, written):
                read |= dict.fromkeys(source.matches())
        if isinstance(step, Reading) and (beside := getattr(step, step.column_or_file)):
            inputs.append(step.locate(beside))  # A column, or perhaps an earlier output.
        waits = any(_is_among(source, pending) for source in inputs)
        due.append(waits or not (batch and is_current(step)))
        if (own := step.own_output()) and not own.local:
            raise ValueError(f"{own}: a store at a URL cannot be replaced safely, run after run")
        for output in outputs:
            if _is_among(output, written):
                twice = "given twice" if outputs.count(output) > 1 else "the output of two steps"
                raise ValueError(f"{output} is {twice}")
            written.append(output)
            if isinstance(step, Storing):
                from rpdask.results.clusters import check_clustering_output

                check_clustering_output(output, partition=getattr(step, "partition", False))
            if due[-1]:
                check_output(output, may_replace(step, output, batch), read)
                pending.append(output)
    return due


def _is_among(source: Location, outputs: list[Location]) -> bool:
    """Whether `source` is, holds, lies in or as a glob matches one of the outputs."""
    folder = f"{source.path}/"
    return any(
        folder.startswith(f"{output.path}/")
        or output.path.startswith(folder)
        or fnmatch(output.path, source.path)
        for output in outputs
    )


def foretell(steps: Sequence[Step], due: Sequence[bool], threads: int) -> None:
    """Emit each step's shape, reads and memory, following the rows through files yet to be made."""
    unwritten: list[Location] = []
    planned: dict[str, da.Array] = {}
    for step, is_due in zip(steps, due, strict=True):
        emit("step" if is_due else "skipped", **heading(step))
        if not is_due:
            continue
        rows = made_rows(step.mixture()) if isinstance(step, Generate) else None
        if isinstance(step, Reading):
            source = step.locate(step.input)
            waits = _is_among(source, unwritten)
            rows = planned.get(source.path) if waits else step.open().rows
        outputs = step.targets()
        unwritten += outputs
        if rows is None:
            continue
        if isinstance(step, Generate | Convert):
            planned[outputs[0].path] = rows
        emit(
            "result",
            rows=rows.shape[0],
            columns=rows.shape[1],
            dtype=str(rows.dtype),
            blocks=rows.npartitions,
            most_reads=step.reads if isinstance(step, Reading) else 0,
            threads_per_worker=threads,
            memory_per_worker=format_bytes(step.needs(rows).peak(rows, threads)),
        )


def heading(step: Step) -> dict[str, str]:
    # Whole paths, because a batch's own are relative to its file and not to the user's folder.
    outputs = (output.path if output.local else str(output) for output in step.targets())
    return {"step": step.name, "output": ", ".join(outputs)}
