"""An explicit float32 vector for numba, so that accumulators stay in registers.

A vector spans two of the processor's registers. LLVM splits it, which makes one source serve
SSE, AVX2, AVX-512 and NEON. Every function here can be called only from compiled code.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

from rpdask.kernels.simd import VECTOR

LANES = 2 * VECTOR

# Untyped, since callers leave out the first parameter, which is numba's own.
intrinsic: Any = extending.intrinsic

_INDEX = ir.IntType(32)
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_QUAD = ir.VectorType(ir.FloatType(), 4)


class Vector(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Vector) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_vector = Vector()


def _pointer(context: Any, builder: Any, kind: Any, array: Any, offset: Any, to: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), to.as_pointer())


def _shuffle(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_INDEX, len(lanes)), lanes))


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """LANES values from a flat offset in a C-ordered float32 array."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, array, *args, _VECTOR), align=4)

    return _vector(array, types.intp), build


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _pointer(context, builder, array, *args[:2], _VECTOR), align=4)

    return types.void(array, types.intp, _vector), build


@intrinsic
def splat(_: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(_VECTOR(ir.Undefined), args[0], _INDEX(0))
        return _shuffle(builder, first, first, [0] * LANES)

    return _vector(types.float32), build


def _lanewise(operation: Callable[..., Any], arity: int) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return operation(builder, *args)

    return _vector(*[_vector] * arity), build


@intrinsic
def subtract(_: Any, a: Any, b: Any) -> Any:
    return _lanewise(lambda builder, a, b: builder.fsub(a, b), 2)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, fused where the processor can."""

    def operation(builder: Any, *args: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        name = f"llvm.fmuladd.v{LANES}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return _lanewise(operation, 3)


@intrinsic
def where_less(_: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
    """`yes` in the lanes where a < b, else `no`."""

    def operation(builder: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), yes, no)

    return _lanewise(operation, 4)


@intrinsic
def load_four_columns(_: Any, array: Any, offsets: Any, column: Any) -> Any:
    """Four neighbouring columns of the LANES rows that start at the flat `offsets`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def every_fourth_row(lanes: range) -> Any:
            if len(lanes) > 1:
                half = len(lanes) // 2
                halves = every_fourth_row(lanes[:half]), every_fourth_row(lanes[half:])
                return _shuffle(builder, *halves, list(range(4 * len(lanes))))
            lane = context.get_constant(types.intp, lanes[0])
            start = builder.load(_pointer(context, builder, offsets, args[1], lane, lane.type))
            at = builder.add(start, args[2])
            return builder.load(_pointer(context, builder, array, args[0], at, _QUAD), align=4)

        def mix(a: Any, b: Any, pattern: tuple[int, ...]) -> Any:
            lanes = [i + p % 4 + p // 4 * LANES for i in range(0, LANES, 4) for p in pattern]
            return _shuffle(builder, a, b, lanes)

        # A 4 x 4 transposition inside every 128 bits, where shuffles are cheapest.
        a, b, c, d = (every_fourth_row(range(i, LANES, 4)) for i in range(4))
        columns = [
            mix(mix(a, b, singles), mix(c, d, singles), pairs)
            for singles in ((0, 4, 1, 5), (2, 6, 3, 7))
            for pairs in ((0, 1, 4, 5), (2, 3, 6, 7))
        ]
        return context.make_tuple(builder, signature.return_type, columns)

    return types.UniTuple(_vector, 4)(array, offsets, types.intp), build
