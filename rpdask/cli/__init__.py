"""The `rpdask` command. Nothing heavy is imported until the arguments have been checked."""

import json
from argparse import Namespace
from collections.abc import Sequence
from contextlib import chdir

from rpdask.cli.parser import given_values, make_parser
from rpdask.jobs.placement import Placement
from rpdask.jobs.process import exit_status, run_process
from rpdask.jobs.steps import STEPS


def main() -> None:
    run_process(run)


def run(argv: Sequence[str]) -> int:
    """Run one command and return its exit status."""
    args = make_parser().parse_args(argv)
    command = {"run": _run_batch, "schema": _print_schema}.get(args.command, _run_step)
    return exit_status("rpdask", lambda: command(args), debug=getattr(args, "debug", False))


def _run_step(args: Namespace) -> None:
    from rpdask.jobs.validation import build

    definition = STEPS[args.command]
    step = build(definition, given_values(definition, args))
    placement = build(Placement, given_values(Placement, args))

    from rpdask.jobs.runner import run_steps

    run_steps([step], placement, display=args.display, dry_run=args.dry_run)


def _run_batch(args: Namespace) -> None:
    from rpdask.jobs.batch import read_batch

    batch = read_batch(args.config, args.set, overwrite=args.overwrite)

    from rpdask.jobs.runner import run_steps

    with chdir(batch.folder):
        options = {"display": args.display, "dry_run": args.dry_run}
        run_steps(batch.steps, batch.placement, batch=True, **options)


def _print_schema(args: Namespace) -> None:
    from rpdask.jobs.batch import json_schema

    print(json.dumps(json_schema(), indent=2))
