"""From untyped keys and values, whether flags or YAML, to a checked dataclass or its schema."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import MISSING, Field, fields
from difflib import get_close_matches
from functools import cache
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from rpdask.fields import is_required, listed

_CONFIG = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)


def build[T](definition: type[T], given: Any) -> T:
    """An instance of the dataclass `definition`, or a one-line ValueError."""
    known = {f.name: f for f in fields(definition)}  # type: ignore[arg-type]
    require_known_keys(given, known)
    for name, field in known.items():
        if is_required(field) and name not in given:
            raise ValueError(f"{name} is required")
    return definition(**{name: _converted(known[name], value) for name, value in given.items()})


def require_known_keys(given: Any, known: Collection[str], what: str = "key") -> None:
    if not isinstance(given, Mapping):
        raise ValueError(f"expected keys and values, not {type(given).__name__}")
    for key in given:
        if key not in known:
            likely = get_close_matches(str(key), known, n=1)
            hint = f"did you mean {likely[0]!r}?" if likely else f"choose from {', '.join(known)}"
            raise ValueError(f"unknown {what} {key!r}; {hint}")


@contextmanager
def blaming(place: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None


@cache
def _adapter(field: Field) -> TypeAdapter:
    # What Python may give as any object, a file or a flag can only name.
    hint: Any = str | None if field.type is Any else field.type
    return TypeAdapter(hint, config=_CONFIG)


def _converted(field: Field, value: Any) -> Any:
    if field.type is str and isinstance(value, list):
        raise ValueError(f"{field.name} takes one value here, not {len(value)}")
    try:
        # YAML reads a bare yes or no as a Boolean, which must not pass for 1 or 0.
        strict = any(isinstance(each, bool) for each in listed(value))
        return _adapter(field).validate_python(value, strict=strict)
    except ValidationError as error:
        # The value itself is left out: it may be a credential.
        messages = (each["msg"].removeprefix("Input should be ") for each in error.errors())
        wanted = (message.split(", unable")[0] for message in messages)
        raise ValueError(f"{field.name} should be {' or '.join(dict.fromkeys(wanted))}") from None


def schema_of(definition: type) -> dict[str, Any]:
    required = [f.name for f in fields(definition) if is_required(f)]
    schema = object_schema({f.name: _field_schema(f) for f in fields(definition)})
    return {"description": definition.__doc__, **schema, "required": required}


def object_schema(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _field_schema(field: Field) -> dict[str, Any]:
    schema = {"description": field.metadata["help"], **_adapter(field).json_schema()}
    return schema if field.default is MISSING else schema | {"default": field.default}
