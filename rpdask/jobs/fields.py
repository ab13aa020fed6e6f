"""Dataclass fields that carry what a flag, a YAML key and the JSON Schema each need."""

from dataclasses import MISSING, field
from typing import Any


def option(help: str, default: Any = MISSING, **traits: Any) -> Any:
    """A field, required unless it has a default.

    Traits: `short` is a one-letter flag, `positional` is the argument's name in the usage line,
    and `path` is "read" or "written".
    """
    return field(default=default, metadata={"help": help, **traits})


def require_positive(owner: Any, *names: str) -> None:
    for name in names:
        value = getattr(owner, name)
        if value is not None and value < 1:
            raise ValueError(f"{name} must be at least 1, not {value}")
