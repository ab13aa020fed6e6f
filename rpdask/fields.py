"""Dataclass fields: what a flag, a YAML key and the JSON Schema need, and checks of values."""

from dataclasses import MISSING, Field, field, fields
from numbers import Integral
from types import NoneType
from typing import Any, Literal, Union, get_args, get_origin

OnInvalid = Literal["raise", "skip"]


def require_count(
    owner: Any, name: str, least: int, most: int | None = None, *, unless: tuple[Any, ...] = ()
) -> None:
    """Refuse a field that is no integer in range, nor one of `unless`. NumPy's become plain."""
    value = getattr(owner, name)
    if isinstance(value, str | None) and value in unless:
        return
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        words = "".join(f" or {word!r}" for word in unless if word)
        raise ValueError(f"{name} must be an integer of at least {least}{words}, not {value!r}")
    if most is not None and int(value) > most:
        raise ValueError(f"{name} is {int(value):,}, above the limit of {most:,}")
    object.__setattr__(owner, name, int(value))


def require_choice(owner: Any, name: str, choices: tuple[Any, ...]) -> None:
    value = getattr(owner, name)
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")
    object.__setattr__(owner, name, choices[choices.index(value)])


def require_choices(owner: Any) -> None:
    """`require_choice` for each field whose type lists its values: bool, or a Literal."""
    for each in fields(owner):
        kinds = alternatives(each.type)
        if each.type is bool:
            require_choice(owner, each.name, (False, True))
        elif [get_origin(kind) for kind in kinds] == [Literal]:
            none = () if each.type is kinds[0] else (None,)
            require_choice(owner, each.name, get_args(kinds[0]) + none)


def alternatives(hint: Any) -> list[Any]:
    members = get_args(hint) if get_origin(hint) is Union else [hint]
    return [member for member in members if member is not NoneType]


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


def listed[T](value: T | list[T]) -> list[T]:
    return value if isinstance(value, list) else [value]
