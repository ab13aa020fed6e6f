"""Dataclasses in Zarr groups. A field that names its dimensions is an array, one that holds
another such record is a subgroup, and any other is an attribute.
"""

from collections.abc import Collection
from dataclasses import asdict, fields, is_dataclass
from typing import Any, get_args, get_type_hints

import numpy as np
import zarr

from rpdask.io.location import Location
from rpdask.results.stores import open_result, read_array, seal, staged_group, write_array


def save_record(
    kind: str, path: Any, record: Any, *, overwrite: bool = False, run: dict[str, Any] | None = None
) -> None:
    with staged_group(path, overwrite=overwrite) as group:
        seal(group, kind, {**write_record(group, record), "run": run or {}})


def load_record[Record](kind: str, cls: type[Record], path: Any) -> Record:
    return read_record(open_result(path, kind), cls)


def write_record(group: Location, record: Any, taken: Collection[str] = ()) -> dict[str, Any]:
    """Write the arrays and subgroups, and return the attributes."""
    attributes = {}
    for field in fields(record):
        value, at = getattr(record, field.name), group / field.name
        if value is not None and "dimensions" in field.metadata:
            write_array(at, np.asarray(value), apart_from(taken, *field.metadata["dimensions"]))
        elif _has_arrays(type(value)):
            zarr.create_group(at.store(), attributes=write_record(at, value))
        elif is_dataclass(value):
            attributes[field.name] = asdict(value)  # type: ignore[arg-type]
        else:
            attributes[field.name] = value.item() if isinstance(value, np.generic) else value
    return attributes


def apart_from(taken: Collection[str], *names: str) -> list[str]:
    """The names, with an underscore after any that the user's data has `taken`."""
    return [f"{name}_" if name in taken else name for name in names]


def read_record(group: zarr.Group, cls: Any) -> Any:
    """Fields that an older result lacks take their defaults."""
    hints, values = get_type_hints(cls), {}
    for field in fields(cls):
        name = field.name
        inner: Any = next(filter(is_dataclass, (hints[name], *get_args(hints[name]))), None)
        if name in group.attrs:
            value: Any = group.attrs[name]
            values[name] = inner(**value) if inner and value is not None else value
        elif name in group:
            node: Any = group[name]
            values[name] = read_record(node, inner) if inner else read_array(group, name)
    return cls(**values)


def _has_arrays(cls: type) -> bool:
    return is_dataclass(cls) and any("dimensions" in field.metadata for field in fields(cls))
