"""Flags from the step definitions. Values stay text here; `jobs.validation` checks them."""

import json
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from dataclasses import MISSING, Field, fields
from typing import Any, Literal, get_args, get_origin

from rpdask import __version__
from rpdask.fields import alternatives, is_required, shared_values
from rpdask.io.options import ReadOptions
from rpdask.jobs.placement import Placement
from rpdask.jobs.process import Parser
from rpdask.jobs.steps import STEPS


def make_parser() -> Parser:
    parser = Parser(prog="rpdask", description="Cluster and sparse-code arrays of any size.")
    parser.add_argument("--version", action="version", version=f"rpdask {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def add_command(name: str, summary: str | None) -> ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    for name, definition in STEPS.items():
        command = add_command(name, definition.__doc__)
        reading = command.add_argument_group("reading the input")
        for field in sorted(fields(definition), key=_importance):
            _add_flag(reading if field in fields(ReadOptions) else command, field)
        if definition.uses_cluster:
            placement = command.add_argument_group("Dask cluster", Placement.__doc__)
            for field in fields(Placement):
                _add_flag(placement, field)
        _add_run_flags(command)
    _add_batch_flags(add_command("run", "Run the steps of a YAML file."))
    add_command("schema", "Print the JSON Schema of the YAML files.")
    return parser


def given_values(definition: type, args: Namespace) -> dict[str, Any]:
    values = shared_values(args, definition)
    return values | ({"output": values["output"][0]} if len(values.get("output", ())) == 1 else {})


def _importance(field: Field) -> tuple[bool, bool]:
    """Required flags come first, and IN is the last positional argument."""
    return not is_required(field), field.name == "input"


def _add_batch_flags(command: ArgumentParser) -> None:
    command.add_argument("config", metavar="CONFIG.yaml", help="its paths are relative to it")
    command.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a value for ${NAME}, or a key: dask.workers=4, cluster.k=30, steps.2.k=30",
    )
    command.add_argument("--overwrite", action="store_true", help="set overwrite in every step")
    _add_run_flags(command)


def _add_run_flags(command: ArgumentParser) -> None:
    group = command.add_argument_group("display")
    group.add_argument("--dry-run", action="store_true", help="print shapes, reads and memory")
    modes = group.add_mutually_exclusive_group()
    for mode, text in ("quiet", "print only warnings and errors"), ("json", "print JSON events"):
        modes.add_argument(f"--{mode}", dest="display", action="store_const", const=mode, help=text)
    group.add_argument("--debug", action="store_true", help="show Dask's log and any traceback")
    command.set_defaults(display="text")


def _add_flag(group: Any, field: Field) -> None:
    traits = field.metadata
    kinds = alternatives(field.type)
    text = traits["help"].replace("%", "%%")
    if "positional" in traits:
        count = "+" if get_origin(field.type) is list else None
        group.add_argument(field.name, metavar=traits["positional"], nargs=count, help=text)
        return
    names = [f"-{traits['short']}"] if "short" in traits else []
    names.append("-" * min(2, len(field.name)) + field.name.replace("_", "-"))
    if kinds == [bool]:
        action = "store_true" if field.default is False else BooleanOptionalAction
        group.add_argument(*names, action=action, default=SUPPRESS, help=text)
        return
    if field.default not in (MISSING, None, ""):
        text += f" (default: {field.default})"
    choices = get_args(kinds[0]) if [get_origin(kind) for kind in kinds] == [Literal] else None
    group.add_argument(
        *names,
        action="append" if "repeats" in traits else "store",
        type=str if "repeats" in traits else lambda value: _split(kinds, value),
        metavar="|".join(choices) if choices else None,
        required=is_required(field),
        default=SUPPRESS,
        help=text,
    )


def _split(kinds: list[Any], value: str) -> Any:
    """A mapping is written as JSON, and a list with commas."""
    containers = {get_origin(kind) for kind in kinds}
    if dict in containers:
        try:
            return json.loads(value)
        except ValueError:
            # argparse's own message would repeat the value, which may be a credential.
            raise ArgumentTypeError('expected JSON, such as {"key": "value"}') from None
    if list in containers and ("," in value or len(kinds) == 1):
        return value.split(",")
    return int(value) if int in kinds and value.removeprefix("-").isdecimal() else value
