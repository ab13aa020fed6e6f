"""Arithmetic on one value for each of several points, written out as vector instructions.

The decoders are Python functions that run once, while numba compiles a kernel. Each operation on
`Lanes` adds an instruction to that kernel, so plain `for` loops and lists unroll and cost nothing
at run time. This fixes the vector width, which LLVM would halve on Intel's AVX-512 processors, and
it spares numba from typing thousands of lines.
"""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from llvmlite import ir

from rpdask.kernels.jit import VECTOR, cgutils
from rpdask.kernels.lanes import call_llvm, repeat

FLOAT32 = ir.VectorType(ir.FloatType(), VECTOR)
FLOAT64 = ir.VectorType(ir.DoubleType(), VECTOR)
INT32 = ir.VectorType(ir.IntType(32), VECTOR)
_INDEX = ir.IntType(32)

BUILDER: ContextVar[ir.IRBuilder] = ContextVar("builder")


def _value(operand: Lanes | float, kind: ir.Type) -> ir.Value:
    """The operand itself, or a number repeated in every lane."""
    if isinstance(operand, Lanes):
        return operand.value
    if isinstance(kind, ir.VectorType):
        return kind([kind.element(operand)] * kind.count)
    return kind(operand)


def _operator(instruction: str, *predicate: str, for_floats: str = "") -> Callable[..., Lanes]:
    def apply(self: Lanes, other: Lanes | float) -> Lanes:
        is_integer = isinstance(getattr(self.kind, "element", self.kind), ir.IntType)
        emit = getattr(BUILDER.get(), instruction if is_integer else for_floats)
        return Lanes(emit(*predicate, self.value, _value(other, self.kind)))

    return apply


class Lanes:
    """A vector with a lane for each point, or a loop's counter. Integers are unsigned."""

    def __init__(self, value: ir.Value) -> None:
        self.value, self.kind = value, value.type

    __add__ = __radd__ = _operator("add", for_floats="fadd")
    __sub__ = _operator("sub", for_floats="fsub")
    __mul__ = __rmul__ = _operator("mul", for_floats="fmul")
    __lt__ = _operator("icmp_unsigned", "<", for_floats="fcmp_ordered")
    __ge__ = _operator("icmp_unsigned", ">=", for_floats="fcmp_ordered")
    equals = _operator("icmp_unsigned", "==", for_floats="fcmp_ordered")
    __and__ = _operator("and_")
    __or__ = __ror__ = _operator("or_")
    __xor__ = __rxor__ = _operator("xor")
    __lshift__ = _operator("shl")
    __rshift__ = _operator("lshr")

    def __abs__(self) -> Lanes:
        return self._call("fabs")

    def __bool__(self) -> bool:
        raise TypeError("lanes have no value until the kernel runs: use where()")

    def rounded(self) -> Lanes:
        return self._call("rint")

    def convert(self, instruction: str, kind: ir.Type) -> Lanes:
        return Lanes(getattr(BUILDER.get(), instruction)(self.value, kind))

    def broadcast(self) -> Lanes:
        return Lanes(repeat(BUILDER.get(), self.value, VECTOR))

    def _call(self, intrinsic: str) -> Lanes:
        name = f"{intrinsic}.v{VECTOR}{self.kind.element.intrinsic_name}"
        return Lanes(call_llvm(BUILDER.get(), name, self.kind, self.value))


def constant(number: float, kind: ir.Type) -> Lanes:
    return Lanes(_value(number, kind))


def where(condition: Lanes, chosen: Lanes, otherwise: Lanes | float) -> Lanes:
    select = BUILDER.get().select
    return Lanes(select(condition.value, chosen.value, _value(otherwise, chosen.kind)))


def minimum(a: Lanes, b: Lanes) -> Lanes:
    return where(a < b, a, b)


def maximum(a: Lanes, b: Lanes) -> Lanes:
    return where(b < a, a, b)


def loop(count: int, *, while_any: Callable[[], Lanes] | None = None) -> Iterator[Lanes]:
    """A loop that stays a loop in the kernel. Only tables carry values out of its body."""
    builder = BUILDER.get()
    with cgutils.for_range(builder, _INDEX(count)) as running:
        yield Lanes(running.index)
        if while_any:
            bits = while_any().convert("bitcast", ir.IntType(VECTOR))
            with builder.if_then(bits.equals(0).value):
                running.do_break()


class Table:
    """An array of lanes in memory, which a loop's counter can index."""

    def __init__(self, pointer: ir.Value) -> None:
        self.pointer = pointer

    @classmethod
    def empty(cls, kind: ir.Type, *shape: int) -> Table:
        builder = BUILDER.get()
        with builder.goto_entry_block():
            return cls(builder.alloca(_array(kind, shape)))

    @classmethod
    def over(cls, address: ir.Value, kind: ir.Type, *shape: int) -> Table:
        return cls(BUILDER.get().bitcast(address, _array(kind, shape).as_pointer()))

    def __len__(self) -> int:
        return self.pointer.type.pointee.count

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Lanes | int) -> Any:
        address = self._address(index)
        if isinstance(address.type.pointee, ir.ArrayType):
            return Table(address)
        return Lanes(BUILDER.get().load(address, align=4))

    def __setitem__(self, index: Lanes | int, content: Any) -> None:
        if isinstance(content, Lanes):
            BUILDER.get().store(content.value, self._address(index), align=4)
        else:
            self[index].fill(content)

    def fill(self, content: Any) -> Table:
        for index, part in enumerate(content):
            self[index] = part
        return self

    def _address(self, index: Lanes | int) -> ir.Value:
        return BUILDER.get().gep(self.pointer, [_INDEX(0), _value(index, _INDEX)], inbounds=True)


def _array(kind: ir.Type, shape: tuple[int, ...]) -> ir.Type:
    return ir.ArrayType(_array(kind, shape[1:]), shape[0]) if shape else kind
