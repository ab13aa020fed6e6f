"""Dataclass fields that carry what a flag, a YAML key and the JSON Schema each need."""

from dataclasses import MISSING, Field, field, fields
from typing import Any, TypeVar

T = TypeVar("T")


def option(help: str, default: Any = MISSING, **traits: Any) -> Any:
    """A field, required unless it has a default.

    Traits: `short` is a one-letter flag, `positional` is the argument's name in the usage line,
    `repeats` makes a list of a flag that is given again, and `is_input` marks a path that is read.
    """
    return field(default=default, metadata={"help": help, **traits})


def is_required(field: Field) -> bool:
    return field.default is MISSING and field.default_factory is MISSING


def require_at_least(least: int, owner: Any, *names: str) -> None:
    """For the types that `validation` has checked already."""
    for name in names:
        value = getattr(owner, name)
        if value is not None and not value >= least:
            raise ValueError(f"{name} must be at least {least}, not {value}")


def shared_values(source: Any, target: Any) -> dict[str, Any]:
    """The values in `source` of the fields that the dataclass `target` has too."""
    return {f.name: getattr(source, f.name) for f in fields(target) if hasattr(source, f.name)}


def listed(value: T | list[T]) -> list[T]:
    return value if isinstance(value, list) else [value]
