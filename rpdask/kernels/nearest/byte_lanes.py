"""Products of bytes, which on x86 run at two to four times the rate of float32 products.

Each int32 lane holds four bytes. With VNNI their products add up in the whole lane. With AVX2 alone
they add up in the lane's two halves, a pair in each, and wrap around at 16 bits. Other processors
get plain arithmetic on whole lanes.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from rpdask.kernels.jit import HAS_VNNI, MULTIPLIES_BYTES, VECTOR
from rpdask.kernels.lanes import call_llvm, intrinsic, lanewise, shuffle

SUMS_IN_HALVES = MULTIPLIES_BYTES and not HAS_VNNI
_BYTES, _HALVES, _WORDS = (ir.VectorType(ir.IntType(n), VECTOR * 32 // n) for n in (8, 16, 32))
_FOUR_PRODUCTS = f"avx512.vpdpbusd.{32 * VECTOR}"
_TWO_PRODUCTS = "avx512.pmaddubs.w.512" if VECTOR == 16 else "avx2.pmadd.ub.sw"
_JOIN_HALVES = "avx512.pmaddw.d.512" if VECTOR == 16 else "avx2.pmadd.wd"


def _call(builder: Any, name: str, result: Any, given: Any, *args: Any) -> Any:
    return call_llvm(builder, f"x86.{name}", result, *(builder.bitcast(arg, given) for arg in args))


def _add_plainly(builder: Any, total: Any, unsigned: Any, signed: Any) -> Any:
    for byte in range(4):
        a, b = (builder.shl(word, _WORDS(8 * byte)) for word in (unsigned, signed))
        a, b = builder.lshr(a, _WORDS(24)), builder.ashr(b, _WORDS(24))
        total = builder.add(total, builder.mul(a, b))
    return total


def _by_register(operation: Callable[..., Any], *operands: Any) -> Any:
    """LLVM does not split a processor's own instruction, so two registers take two calls."""

    def on_both(builder: Any, *vectors: Any) -> Any:
        low, high = (
            operation(builder, *(shuffle(builder, v, range(at, at + VECTOR)) for v in vectors))
            for at in (0, VECTOR)
        )
        return shuffle(builder, low, range(2 * VECTOR), high)

    assert operands[0].dtype == types.int32 and operands[0].count == 2 * VECTOR
    return lanewise(on_both, *operands)


@intrinsic
def add_products(_: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    """Add the products of the bytes in each lane. No pair of them may pass 16 bits."""

    def operation(builder: Any, total: Any, a: Any, b: Any) -> Any:
        if HAS_VNNI:
            return _call(builder, _FOUR_PRODUCTS, _WORDS, _WORDS, total, a, b)
        products = _call(builder, _TWO_PRODUCTS, _HALVES, _BYTES, a, b)
        return builder.bitcast(builder.add(builder.bitcast(total, _HALVES), products), _WORDS)

    return _by_register(operation if MULTIPLIES_BYTES else _add_plainly, sums, unsigned, signed)


@intrinsic
def carry(_: Any, totals: Any, sums: Any) -> Any:
    """Add what `add_products` summed to plain int32 totals. Each half's sum must fit 16 bits."""

    def operation(builder: Any, total: Any, halves: Any) -> Any:
        if SUMS_IN_HALVES:
            halves = _call(builder, _JOIN_HALVES, _WORDS, _HALVES, halves, _HALVES(1))
        return builder.add(total, halves)

    return _by_register(operation, totals, sums)


@intrinsic
def negated(_: Any, sums: Any) -> Any:
    """The start from which the products behind `sums` would add up to zero."""
    parts = _HALVES if SUMS_IN_HALVES else _WORDS

    def operation(builder: Any, vector: Any) -> Any:
        return builder.bitcast(builder.neg(builder.bitcast(vector, parts)), _WORDS)

    return _by_register(operation, sums)


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return types.intp(types.intp), lambda _, builder, __, args: builder.ctpop(args[0])
