"""Pointers, and vectors of any float type and length, for numba.

Explicit vectors keep sums in registers, and spare short loops the reference counts, index wrapping
and remainders that would cost more than their arithmetic. LLVM splits a vector to fit the
processor. Everything here can be called only from compiled code.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import models, overload, register_model

from rpdask.kernels.jit import cgutils

# Untyped, or mypy would count the typing context among the arguments of each call.
intrinsic: Any = extending.intrinsic

_INDEX = ir.IntType(32)
_FLAGS = ("contract",)


class Lanes(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(name=f"lanes({dtype}, {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.count))


@intrinsic
def pointers(_: Any, group: Any) -> Any:
    """The same tuple with a pointer in place of each array. The caller keeps the arrays alive."""
    kinds = [types.CPointer(m.dtype) if isinstance(m, types.Array) else m for m in group]
    result = types.BaseTuple.from_types(kinds, getattr(group, "instance_class", None))

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        members = [
            context.make_array(kind)(context, builder, member).data
            if isinstance(kind, types.Array)
            else member
            for kind, member in zip(group, cgutils.unpack_tuple(builder, args[0]), strict=True)
        ]
        return context.make_tuple(builder, result, members)

    return result(group), build


@intrinsic
def advance(_: Any, pointer: Any, offset: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.gep(args[0], [args[1]])

    return pointer(pointer, types.intp), build


@intrinsic
def prefetch(_: Any, pointer: Any, offset: Any) -> Any:
    """Ask for the cache line at `offset`, which is soon to be read."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(builder.gep(args[0], [args[1]]), cgutils.voidptr_t)
        call_llvm(builder, "prefetch.p0", ir.VoidType(), address, _INDEX(0), _INDEX(3), _INDEX(1))

    return types.void(pointer, types.intp), build


@intrinsic(prefer_literal=True)
def load(_: Any, pointer: Any, offset: Any, count: Any) -> Any:
    """`count` values, a constant, from `offset` on."""
    kind = Lanes(pointer.dtype, count.literal_value)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target = context.get_value_type(kind).as_pointer()
        return builder.load(builder.bitcast(builder.gep(args[0], [args[1]]), target), align=4)

    return kind(pointer, types.intp, count), build


@intrinsic
def store(_: Any, pointer: Any, offset: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target = builder.bitcast(builder.gep(args[0], [args[1]]), args[2].type.as_pointer())
        builder.store(args[2], target, align=4)

    return types.void(pointer, types.intp, Lanes(pointer.dtype, value.count)), build


def call_llvm(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), args)


def shuffle(builder: Any, vector: Any, lanes: Any, second: Any = None) -> Any:
    return builder.shuffle_vector(
        vector, second or vector, ir.VectorType(_INDEX, len(lanes))(list(lanes))
    )


def repeat(builder: Any, scalar: Any, count: int) -> Any:
    empty = ir.VectorType(scalar.type, count)(ir.Undefined)
    return shuffle(builder, builder.insert_element(empty, scalar, _INDEX(0)), [0] * count)


@intrinsic(prefer_literal=True)
def filled(_: Any, pointer: Any, value: Any, count: Any) -> Any:
    """`count` copies of `value`, in the type that `pointer` points to."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return repeat(builder, args[1], count.literal_value)

    return Lanes(pointer.dtype, count.literal_value)(pointer, pointer.dtype, count), build


@intrinsic(prefer_literal=True)
def gather(_: Any, pointer: Any, offsets: Any, count: Any) -> Any:
    """The values at `count` offsets. Scalar loads, which beat most processors' own gathers."""
    kind = Lanes(pointer.dtype, count.literal_value)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(kind)(ir.Undefined)
        for lane in map(_INDEX, range(kind.count)):
            offset = builder.load(builder.gep(args[1], [lane]))
            vector = builder.insert_element(
                vector, builder.load(builder.gep(args[0], [offset])), lane
            )
        return vector

    return kind(pointer, offsets, count), build


def lanewise(operation: Callable[..., Any], *operands: Any) -> Any:
    """Scalars among the operands take the type and length of the first, which is a vector."""
    kind = operands[0]

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = [
            arg if isinstance(operand, Lanes) else repeat(builder, arg, kind.count)
            for operand, arg in zip(operands, args, strict=True)
        ]
        return operation(builder, *vectors)

    return kind(*[kind if isinstance(o, Lanes) else kind.dtype for o in operands]), build


def _define(symbol: Any, instruction: Callable[..., Any]) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return lanewise(lambda builder, a, b: instruction(builder, a, b, flags=_FLAGS), a, b)

    @overload(symbol, jit_options={"forceinline": True})
    def choose(a, b):  # type: ignore[no-untyped-def]  # numba compares these two signatures
        return (lambda a, b: apply(a, b)) if isinstance(a, Lanes) else None


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)


def _standard(name: str, kind: Lanes) -> Callable[..., Any]:
    """One of LLVM's own functions, on float vectors."""
    full_name = f"{name}.v{kind.count}f{kind.dtype.bitwidth}"
    return lambda builder, *args: call_llvm(builder, full_name, args[0].type, *args)


@intrinsic
def nearest_whole(_: Any, vector: Any) -> Any:
    return lanewise(_standard("rint", vector), vector)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c as one instruction, which keeps LLVM from spilling a loop's many sums."""
    return lanewise(_standard("fmuladd", a), a, b, c)


def _where_greater(builder: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), yes, no)


def _maximum(builder: Any, a: Any, b: Any) -> Any:
    return _where_greater(builder, a, b, a, b)


@intrinsic
def where_greater(_: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
    """`yes` in the lanes where a > b, else `no`."""
    return lanewise(_where_greater, a, b, yes, no)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """Lane by lane; `b` where either is NaN."""
    return lanewise(_maximum, a, b)


@intrinsic
def without_sign(_: Any, vector: Any, sign: Any) -> Any:
    """The absolute values if `sign` is negative, else the values as they are."""

    def operation(builder: Any, values: Any, signs: Any) -> Any:
        width = vector.dtype.bitwidth
        bits = ir.VectorType(ir.IntType(width), vector.count)
        sign_bits = builder.and_(builder.bitcast(signs, bits), bits(1 << width - 1))
        cleared = builder.and_(builder.bitcast(values, bits), builder.not_(sign_bits))
        return builder.bitcast(cleared, values.type)

    return lanewise(operation, vector, sign)


@intrinsic
def like(_: Any, pointer: Any, vector: Any) -> Any:
    """The vector in the type that `pointer` points to."""
    kind = Lanes(pointer.dtype, vector.count)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if isinstance(kind.dtype, types.Integer):
            convert = builder.fptosi
        elif isinstance(vector.dtype, types.Integer):
            convert = builder.sitofp
        else:
            convert = builder.fpext if kind.dtype == types.float64 else builder.fptrunc
        return convert(args[1], context.get_value_type(kind))

    return kind(pointer, vector), build


def _fold(operation: Callable[..., Any], kind: Lanes) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = args[0]
        while half := vector.type.count // 2:
            halves = (shuffle(builder, vector, range(at, at + half)) for at in (0, half))
            vector = operation(builder, *halves)
        return builder.extract_element(vector, _INDEX(0))

    return kind.dtype(kind), build


@intrinsic
def total(_: Any, vector: Any) -> Any:
    return _fold(ir.IRBuilder.fadd, vector)


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    return _fold(_maximum, vector)


def _reaching(builder: Any, vector: Any, values: Any) -> Any:
    reached = builder.fcmp_ordered(">=", vector, values)
    return builder.bitcast(reached, ir.IntType(vector.type.count))


@intrinsic
def lanes_reaching(_: Any, vector: Any, values: Any) -> Any:
    """A bit for each lane that holds at least as much as that lane of `values`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(_reaching(builder, *args), cgutils.intp_t)

    return types.intp(vector, vector), build


@intrinsic
def first_reaching(_: Any, vector: Any, value: Any) -> Any:
    """The first lane that holds at least `value`, or the number of lanes if none does."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = _reaching(builder, args[0], repeat(builder, args[1], vector.count))
        return builder.zext(builder.cttz(bits, cgutils.false_bit), cgutils.intp_t)

    return types.intp(vector, vector.dtype), build


@intrinsic(prefer_literal=True)
def four_columns(_: Any, pointer: Any, offsets: Any, count: Any) -> Any:
    """Four neighbouring columns of the `count` rows that start at the given offsets."""
    kind = Lanes(pointer.dtype, count.literal_value)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        quad = context.get_value_type(Lanes(pointer.dtype, 4)).as_pointer()

        def joined(rows: range) -> Any:
            if len(rows) == 1:
                offset = builder.load(builder.gep(args[1], [_INDEX(rows[0])]))
                return builder.load(builder.bitcast(builder.gep(args[0], [offset]), quad), align=4)
            half = len(rows) // 2
            return shuffle(builder, joined(rows[:half]), range(8 * half), joined(rows[half:]))

        def mix(a: Any, b: Any, pattern: tuple[int, ...]) -> Any:
            starts = range(0, kind.count, 4)
            lanes = [start + p % 4 + p // 4 * kind.count for start in starts for p in pattern]
            return shuffle(builder, a, lanes, b)

        # A 4 x 4 transposition inside every four lanes, where shuffles are cheapest.
        a, b, c, d = (joined(range(first, kind.count, 4)) for first in range(4))
        columns = [
            mix(mix(a, b, singles), mix(c, d, singles), pairs)
            for singles in ((0, 4, 1, 5), (2, 6, 3, 7))
            for pairs in ((0, 1, 4, 5), (2, 3, 6, 7))
        ]
        return context.make_tuple(builder, signature.return_type, columns)

    return types.UniTuple(kind, 4)(pointer, offsets, count), build
