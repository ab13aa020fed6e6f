"""A YAML file of steps: reading it, overriding it, and its JSON Schema."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import filterfalse
from pathlib import Path
from typing import Any

from rpdask.jobs.placement import Placement
from rpdask.jobs.steps import STEPS
from rpdask.jobs.steps.base import Step
from rpdask.jobs.validation import blaming, build, object_schema, require_known_keys, schema_of
from rpdask.jobs.yaml_text import MOST_BYTES, MOST_DEPTH, parse, require_within

# Each step is checked against all that come before it.
MOST_STEPS = 1000
_SETS_A_NAME = re.compile(r"\w+=")


@dataclass(frozen=True)
class Batch:
    # Paths in the steps are relative to this folder.
    folder: Path
    placement: Placement
    steps: list[Step]


@dataclass
class _Names:
    """The value of each ${NAME}: from --set, or else from the environment."""

    given: dict[str, str]
    used: set[str] = field(default_factory=set)

    def __call__(self, name: str) -> str:
        if not re.fullmatch(r"\w+", name):
            raise ValueError("between ${ and } goes a name of letters, digits and underscores")
        self.used.add(name)
        # An empty one is most often a shell command that failed.
        if value := self.given.get(name, os.environ.get(name)):
            return value
        raise ValueError(f"${{{name}}} is unset or empty; export it, or give --set {name}=VALUE")


def read_batch(path: str | Path, overrides: Sequence[str] = (), overwrite: bool = False) -> Batch:
    """The validated file, after `overrides` such as "DAY=monday" or "cluster.k=30"."""
    names = _Names(dict(each.split("=", 1) for each in overrides if _SETS_A_NAME.match(each)))
    with blaming(str(path)), open(path, "rb") as file:
        document = parse(file.read(MOST_BYTES + 1), names)
        require_known_keys(document, ("dask", "steps"))
        sections = [("dask", document.get("dask") or {}), *_step_sections(document.get("steps"))]
        for override in filterfalse(_SETS_A_NAME.match, overrides):
            _override(sections, override, names)
        for name in sorted(names.given.keys() - names.used):
            raise ValueError(
                f"--set {name}: the file has no ${{{name}}}; a key is set as STEP.{name}"
            )
        with blaming("dask"):
            placement = build(Placement, sections[0][1])
        steps = []
        for number, (name, keys) in enumerate(sections[1:], 1):
            with blaming(f"step {number} ({name})"):
                step = build(STEPS[name], keys)
            steps.append(replace(step, overwrite=True) if overwrite else step)
    return Batch(Path(path).absolute().parent, placement, steps)


def json_schema() -> dict[str, Any]:
    step = object_schema({name: schema_of(definition) for name, definition in STEPS.items()})
    steps = {
        "type": "array",
        "minItems": 1,
        "items": step | {"minProperties": 1, "maxProperties": 1},
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "rpdask batch run",
        **object_schema({"dask": schema_of(Placement), "steps": steps}),
        "required": ["steps"],
    }


def _step_sections(steps: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(steps, list) or not steps:
        raise ValueError("steps must be a list of one or more steps")
    require_within("steps", len(steps), MOST_STEPS, "steps")
    for number, step in enumerate(steps, 1):
        with blaming(f"step {number}"):
            if not isinstance(step, dict) or len(step) != 1:
                raise ValueError("write it as `- name:` with its keys indented below the name")
            require_known_keys(step, STEPS, "step")
        yield from step.items()


def _override(sections: list[tuple[str, Any]], override: str, names: _Names) -> None:
    target, equals, value = override.partition("=")
    section, dot, key = target.removeprefix("steps.").partition(".")
    with blaming(f"--set {target}"):
        if not (section and dot and equals):
            raise ValueError(
                "write NAME=VALUE, dask.KEY=VALUE, STEP.KEY=VALUE or steps.N.KEY=VALUE"
            )
        chosen = [i for i, (name, _) in enumerate(sections) if section in (name, str(i))]
        if not chosen:
            raise ValueError(f"the file has no step {section}")
        require_within("too deep", key.count(".") + 1, MOST_DEPTH, "levels")
        for i in chosen:
            name, keys = sections[i]
            sections[i] = name, _with_value(keys, key.split("."), parse(value, names))


def _with_value(keys: Any, path: list[str], value: Any) -> Any:
    """A copy, since YAML anchors can make several steps share one mapping."""
    if not path:
        return value
    keys = keys if isinstance(keys, dict) else {}
    return keys | {path[0]: _with_value(keys.get(path[0]), path[1:], value)}
