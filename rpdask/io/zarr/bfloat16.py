"""Teaches zarr the bfloat16 of TensorStore and of Zarr's registered extensions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from zarr.dtype import Float16, data_type_registry

from rpdask.io.arrays.dtypes import bfloat16

_NAME = "bfloat16"


@dataclass(frozen=True, kw_only=True)
class BFloat16(Float16):
    # Never matched: naming the real class would load its library for every store.
    dtype_cls = type(None)  # type: ignore[assignment]
    _zarr_v3_name = _NAME
    _zarr_v2_names = (_NAME,)  # type: ignore[assignment]

    @classmethod
    def from_native_dtype(cls, dtype: Any) -> BFloat16:
        return cls() if dtype.name == _NAME else super().from_native_dtype(dtype)

    @classmethod
    def from_json(cls, data: Any, *, zarr_format: Any) -> BFloat16:
        is_ours = data == cls().to_json(zarr_format)
        return cls() if is_ours else super().from_json(data, zarr_format=zarr_format)

    def to_native_dtype(self) -> Any:
        if self.endianness != "little":
            raise ValueError("big-endian bfloat16 cannot be read")
        return np.dtype(bfloat16())

    def to_json(self, zarr_format: Any) -> Any:
        return {"name": _NAME, "object_codec_id": None} if zarr_format == 2 else _NAME

    def cast_scalar(self, data: Any) -> Any:
        return bfloat16()(float(data))

    def from_json_scalar(self, data: Any, *, zarr_format: Any) -> Any:
        if str(data).startswith("0x"):
            return np.uint16(int(data, 16)).view(bfloat16())
        return self.cast_scalar(data)


if _NAME not in data_type_registry.contents:
    data_type_registry.register(_NAME, BFloat16)
