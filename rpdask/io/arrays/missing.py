"""Values that are not data: chunks that were never written, and what attributes mark as missing.

The attributes are those of netCDF, the CF conventions and GDAL. They are read here for every
format: the marks and ranges as netCDF4 reads them, and the packing by xarray.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import filterfalse, islice, product
from math import inf, prod
from typing import Any

import dask.array as da
import numpy as np

from rpdask.io.arrays.dtypes import widened_type
from rpdask.io.chunking import chunk_counts, require_within_limits
from rpdask.io.extras import require

Index = tuple[int, ...]

HINT = "a half-written array looks like this; to read them as the fill value, set fill_missing"
RANGES = ("valid_range", "valid_min", "valid_max")
_MARKS = ("_FillValue", "missing_value", "nodata", "nodatavals")
# What netCDF leaves where nothing was written. Its user guide has readers take any byte for data.
_DEFAULT_FILLS = {
    "i2": -32767, "i4": -(2**31) + 1, "i8": -(2**63) + 2, "f4": 9.969209968386869e36,
    "u2": 65535, "u4": 2**32 - 1, "u8": 2**64 - 2, "f8": 9.969209968386869e36,
}  # fmt: skip
# Programs mark no data with the ends of a float type, and print them rounded in many ways.
_ENDS = [0.99 * float(np.finfo(kind).max) for kind in (np.float32, np.float64)]
_NO_PACKING = {"scale_factor": 1, "add_offset": 0}
# The search stops here, so that it costs what is stored and not what the shape claims.
_MOST_RUNS_COUNTED = 10
# Bounds past this are seldom met, which is quick to check.
_HUGE = np.float64(1e30)


def refuse_absent_rows(
    name: str,
    shape: tuple[int, ...],
    chunk: tuple[int, ...],
    feature_axis: int | None,
    is_written: Callable[[Index], bool],
    fault: str = "no chunks are stored",
) -> None:
    """`is_written` takes the index of a run of rows: that of its first chunk."""
    require_within_limits(name, shape, feature_axis)
    axis = axis_across(shape, feature_axis)
    runs = [1 if i == axis else count for i, count in enumerate(chunk_counts(shape, chunk))]
    # One at a time: itertools.product would first list every axis.
    strides = [(prod(runs[i + 1 :]), count) for i, count in enumerate(runs)]
    indices = (tuple(i // stride % count for stride, count in strides) for i in range(prod(runs)))
    if absent := list(islice(filterfalse(is_written, indices), _MOST_RUNS_COUNTED)):
        count = f"{len(absent) - 1}{' or' * (len(absent) == _MOST_RUNS_COUNTED)}"
        more = f" and {count} more such runs" if len(absent) > 1 else ""
        rows = rows_of_chunk(absent[0], shape, chunk, axis)
        raise ValueError(f"{name}: {fault} for rows {rows}{more}; {HINT}")


def axis_across(shape: tuple[int, ...], feature_axis: int | None) -> int | None:
    """The axis along which chunks belong to the same rows."""
    return None if feature_axis is None or len(shape) < 2 else feature_axis % len(shape)


def chunks_per_run(stored: Iterable[Sequence[int]], axis: int | None) -> Counter[Index]:
    return Counter(tuple(0 if i == axis else n for i, n in enumerate(index)) for index in stored)


def rows_of_chunk(
    index: Iterable[int], shape: tuple[int, ...], chunk: tuple[int, ...], feature_axis: int | None
) -> str:
    return " x ".join(
        f"{i * step} to {min(length, (i + 1) * step) - 1}"
        for axis, (i, length, step) in enumerate(zip(index, shape, chunk, strict=True))
        if axis != feature_axis
    )


@dataclass(frozen=True)
class Decoder:
    """From stored values to what they mean, with NaN for the missing ones."""

    # As stored, but with the sign that _Unsigned gives. The marks and bounds have this type too.
    dtype: np.dtype
    marks: tuple[Any, ...] = ()
    low: Any = None
    high: Any = None
    packing: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, attrs: Mapping[str, Any], stored: np.dtype, is_netcdf: bool = False) -> Decoder:
        if (stored := widened_type(stored)).kind not in "biuf":
            return cls(stored)
        flag = np.ravel(attrs.get("_Unsigned", "")).astype(str)[0].lower()
        kind = {("i", "true"): "u", ("u", "false"): "i"}.get((stored.kind, flag))
        dtype = np.dtype(f"{kind}{stored.itemsize}") if kind else stored.newbyteorder("=")

        def typed(value: Any, exactly: bool = True) -> list[Any]:
            numbers = [_as_stored(number, stored, dtype, exactly) for number in _numbers(value)]
            return [number for number in numbers if number is not None]

        marks = [attrs.get(key) for key in _MARKS]
        if is_netcdf and "_FillValue" not in attrs and not kind:
            marks.append(_DEFAULT_FILLS.get(stored.str[1:]))
        both, lows, highs = (typed(attrs.get(key)) for key in RANGES)
        low, high = both if len(both) == 2 else ((lows or [None])[0], (highs or [None])[0])
        ends = _ENDS[: dtype.itemsize // 4] if dtype.kind == "f" else []
        for mark, end in product((n for value in marks for n in _numbers(value)), ends):
            # -1.8e308 is rounded past the end, and reads as infinity.
            if 1 <= abs(float(mark)) / end <= (inf if end == ends[-1] else 1.02):
                low = dtype.type(-end) if low is None and mark < 0 else low
                high = dtype.type(end) if high is None and mark > 0 else high
        # A mark is rounded to a float type, since files give -3.4e38 for its nearest float32.
        rounded = (mark for value in marks for mark in typed(value, stored.kind != "f"))
        return cls(dtype, tuple(dict.fromkeys(rounded)), low, high, _packing(attrs))

    def marking(self, nodata: float | None) -> Decoder:
        """With the user's mark, which for packed values may be the number as it is stored."""
        marks = Decoder.of({"nodata": nodata}, self.dtype).marks if self.packing else ()
        return replace(self, marks=self.marks + marks)

    def for_raster(self) -> Decoder:
        """No pixel measures 3e38. It is the usual mark of no data, whose tag is easily lost."""
        if self.dtype.kind != "f" or self.dtype.itemsize < 4:
            return self
        end = self.dtype.type(_ENDS[0])
        low, high = -end if self.low is None else self.low, end if self.high is None else self.high
        return replace(self, low=low, high=high)

    def for_unpacked_values(self, dtype: np.dtype) -> Decoder:
        """For values that xarray has unpacked, but whose ranges and GDAL marks it has left."""

        def unpacked(value: Any) -> Any:
            return None if value is None else self._unpacked(np.array([value]))[0]

        low, high = (self.low, self.high)[:: -1 if self.packing.get("scale_factor", 1) < 0 else 1]
        marks = tuple(map(unpacked, self.marks))
        return Decoder(dtype.newbyteorder("="), marks, unpacked(low), unpacked(high))

    def changes(self, stored: np.dtype) -> bool:
        return self != Decoder(self.dtype) or self.dtype.kind != stored.kind

    def apply(self, stored: da.Array) -> da.Array:
        if not self.changes(stored.dtype):
            return stored
        meta = self.decode(np.empty((0,) * stored.ndim, stored.dtype))
        return stored.map_blocks(self.decode, meta=meta)

    def decode(self, block: np.ndarray) -> np.ndarray:
        block = block.astype(self.dtype, copy=False)
        values = self._unpacked(block)
        if replace(self, packing={}) == Decoder(self.dtype):
            return values
        values = values.astype(np.result_type(values, np.float32), copy=False)
        for missing in self.masks(block):
            values = values.copy(order="K") if values is block else values
            np.copyto(values, np.nan, where=missing)
        return values

    def masks(self, block: np.ndarray) -> Iterator[np.ndarray]:
        """Where stored values are missing: a mask for each mark and bound that finds any."""
        tests: list[Any] = [(np.equal, mark) for mark in self.marks]
        is_bounded = self.low is not None and self.high is not None
        if not (is_bounded and self.low < -_HUGE and self.high > _HUGE and _is_moderate(block)):
            tests += (np.less, self.low), (np.greater, self.high)
        for test, value in tests:
            if value is not None and (missing := test(block, value)).any():
                yield missing

    def _unpacked(self, block: np.ndarray) -> np.ndarray:
        if not self.packing:
            return block
        xarray = require("xarray")
        packed = xarray.Variable([f"axis_{i}" for i in range(block.ndim)], block, self.packing)
        return xarray.decode_cf(xarray.Dataset({"values": packed}))["values"].to_numpy()


@np.errstate(all="ignore")
def _is_moderate(block: np.ndarray) -> bool:
    """True only if all values lie within _HUGE. One pass, where comparing takes four."""
    values = block.ravel("K")
    return bool(np.vecdot(values, values) < _HUGE**2)


def _numbers(attribute: Any) -> list[Any]:
    """The numbers in an attribute, which may also hold them as text."""
    numbers = []
    for value in np.ravel([] if attribute is None else attribute):
        with suppress(TypeError, ValueError):
            numbers.append(value if isinstance(value, np.integer | np.floating) else float(value))
    return numbers


@np.errstate(all="ignore")
def _as_stored(number: Any, stored: np.dtype, meant: np.dtype, exactly: bool) -> Any:
    """None for NaN, and for a number that the type cannot hold."""
    for dtype in (stored, meant):
        cast = np.array(number).astype(dtype)
        if cast.item() == np.array(number).item() or not (exactly or np.isnan(number)):
            return cast.astype(meant)[()]
    return None


def _packing(attrs: Mapping[str, Any]) -> dict[str, Any]:
    packing = {}
    for key in _NO_PACKING:
        if len(numbers := _numbers(attrs.get(key))) > 1:
            raise ValueError(f"its {key} has {len(numbers)} values; the CF conventions allow one")
        if numbers:
            packing[key] = float(numbers[0]) if isinstance(numbers[0], np.integer) else numbers[0]
    return {} if packing.items() <= _NO_PACKING.items() else packing
