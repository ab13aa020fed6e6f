"""Checks of the values that users give, for every dataclass of settings."""

from numbers import Integral
from typing import Any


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
