"""The length that a classic NetCDF file should have. Past its end, netCDF's library reads zeros."""

from collections.abc import Callable
from math import prod
from typing import IO, Any

SIGNATURE = b"CDF"
# The bytes of a value, by the format's number for its type.
_SIZES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), 1))


def stated_bytes(stream: IO[bytes]) -> int:
    """Where the last value ends, by a header that the library has already accepted."""
    version = stream.read(4)[3]

    def number(size: int = 8 if version == 5 else 4) -> int:
        return int.from_bytes(stream.read(size), "big")

    def named_list(read: Callable[[], Any]) -> list[Any]:
        number(4)
        return [stream.read(_padded(number())) and read() for _ in range(number())]

    def attribute() -> None:
        stream.read(_padded(_SIZES[number(4)] * number()))

    def variable() -> tuple[int, int, bool]:
        shape = [lengths[number()] for _ in range(number())]
        named_list(attribute)
        size = _SIZES[number(4)] * prod(filter(None, shape))
        number()
        return number(4 if version == 1 else 8), size, 0 in shape

    records, lengths = number(), named_list(number)
    named_list(attribute)
    variables = named_list(variable)
    # A record holds a slice of each variable on the unlimited dimension, whose length is 0 here.
    slices = [size for _, size, is_unlimited in variables if is_unlimited]
    step = sum(map(_padded, slices) if len(slices) > 1 else slices)
    ends = (at + size + is_unlimited * (records - 1) * step for at, size, is_unlimited in variables)
    return max(ends, default=0)


def _padded(size: int) -> int:
    return size + -size % 4
