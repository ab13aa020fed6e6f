"""Correlations in 16-bit fixed point, which take half the cache and instructions of float32.

They only rule atoms out. Whatever lies within their worst error of the top is measured again.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from rpdask.kernels.coding.layout import GROUP, SCANNED
from rpdask.kernels.jit import helper
from rpdask.kernels.lanes import (
    advance,
    filled,
    intrinsic,
    lanewise,
    like,
    load,
    nearest_whole,
    store,
)

# Stands for 1. A little under 2^15, since rounding takes some products past 1.
ONE = 32700
# Atoms in one run of a scan: eight registers of AVX2.
RUN = 2 * SCANNED


@intrinsic
def _add_product(_: Any, sums: Any, a: Any, b: Any) -> Any:
    """sums + floor(a * b / 2^16). Sums may wrap round on their way."""

    def operation(builder: Any, sums: Any, *factors: Any) -> Any:
        wide = ir.VectorType(ir.IntType(32), sums.type.count)
        product = builder.mul(*(builder.sext(factor, wide) for factor in factors))
        return builder.add(sums, builder.trunc(builder.ashr(product, wide(16)), sums.type))

    return lanewise(operation, sums, a, b)


@intrinsic
def _sizes(_: Any, vector: Any) -> Any:
    def operation(builder: Any, values: Any) -> Any:
        is_negative = builder.icmp_signed("<", values, values.type(0))
        return builder.select(is_negative, builder.neg(values), values)

    return lanewise(operation, vector)


@intrinsic
def _largest(_: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(args[0].type.element, [args[0].type])
        name = f"llvm.vector.reduce.umax.v{vector.count}i16"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return types.int16(vector), build


@intrinsic
def _reaching(_: Any, vector: Any, least: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.icmp_signed(">=", *args), ir.IntType(SCANNED))

    return types.int64(vector, vector), build


@helper
def to_fixed(values: Any, out: Any, offset: int) -> None:
    """Round a vector of floats, which are at most ONE, into int16."""
    store(out, offset, like(out, nearest_whole(values)))


@helper
def scan(own: Any, gram: Any, rows: Any, weights: Any, n: int, span: int, out: Any) -> int:
    """Set `out` to the sizes of a weighted sum. Returns the least that may truly be the largest.

    The terms are `n` rows of `gram`, at the offsets `rows`, and then `own` twice: as one term,
    its weight would dwarf the others and cost them a bit. Offsets and weights lie GROUP apart.
    All but the offsets is int16.
    """
    top = 0
    for j in range(0, span, RUN):
        # Each product is rounded down, by a half on average.
        sums = filled(out, n // 2 + 1, RUN)
        for i in range(0, (n + 2) * GROUP, GROUP):
            row = advance(gram, rows[i]) if i < n * GROUP else own
            sums = _add_product(sums, load(row, j, RUN), weights[i])
        store(out, j, _sizes(sums))
        top = max(top, _largest(_sizes(sums)))
    # A term is off by up to a half for that rounding, a quarter for its weight's, and its weight
    # over 2^17 for its row's. The top may be that much too large, and its rival too small.
    heavy = 0
    for i in range(0, (n + 2) * GROUP, GROUP):
        heavy += abs(weights[i])
    return top - (3 * (n + 2) // 2 + (heavy >> 16) + 2)


@helper
def suspects(sizes: Any, first: int, least: int) -> int:
    """A bit for each of SCANNED atoms whose size is at least `least`."""
    return _reaching(load(sizes, first, SCANNED), filled(sizes, least, SCANNED))
