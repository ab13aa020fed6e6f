"""Correlations in 16-bit fixed point, which take half the cache and instructions of float32.

They only rule atoms out. Whatever lies within their worst error of the top is measured again.
"""

from functools import partial, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from rpdask.kernels.coding.layout import SCANNED, SHORT
from rpdask.kernels.jit import MULTIPLIES_BYTES, VECTOR, helper, kernel
from rpdask.kernels.lanes import (
    Lanes,
    advance,
    call_llvm,
    filled,
    intrinsic,
    lanewise,
    like,
    load,
    nearest_whole,
    pointers,
    prefetch,
    repeat,
    shuffle,
    store,
)
from rpdask.kernels.memory import CACHE_LINE

# Stands for 1. A little under 2^15, since rounding takes some products past 1.
ONE = 32700
# Atoms in one run of a scan: eight registers of AVX2.
RUN = 2 * SCANNED
# A run's sizes lie in this many lanes of a register, and the largest in each lane is its top.
TOPS = 2 * VECTOR
# Tops that are compared at a time.
MARKED = 32
# A new row is not yet in the cache, so it is asked for this many runs ahead.
_AHEAD = 8


def _rounded_product(builder: Any, a: Any, b: Any) -> Any:
    """a * b / 2^15. LLVM neither finds x86's instruction for it, nor splits that to fit."""
    count = a.type.count
    if not MULTIPLIES_BYTES:
        wide = ir.VectorType(ir.IntType(32), count)
        product = builder.mul(builder.sext(a, wide), builder.sext(b, wide))
        return builder.trunc(builder.ashr(builder.add(product, wide(2**14)), wide(15)), a.type)
    if count == 2 * VECTOR:
        name = "avx512.pmul.hr.sw.512" if VECTOR == 16 else "avx2.pmul.hr.sw"
        return call_llvm(builder, f"x86.{name}", a.type, a, b)
    low, high = (
        _rounded_product(builder, shuffle(builder, a, half), shuffle(builder, b, half))
        for half in (range(count // 2), range(count // 2, count))
    )
    return shuffle(builder, low, range(count), high)


@intrinsic
def _times(_: Any, vector: Any, weight: Any) -> Any:
    return lanewise(_rounded_product, vector, weight)


@intrinsic
def _plus(_: Any, a: Any, b: Any) -> Any:
    """Sums may wrap round on their way."""
    return lanewise(ir.IRBuilder.add, a, b)


@intrinsic
def _sizes(_: Any, vector: Any) -> Any:
    def operation(builder: Any, values: Any) -> Any:
        is_negative = builder.icmp_signed("<", values, values.type(0))
        return builder.select(is_negative, builder.neg(values), values)

    return lanewise(operation, vector)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.icmp_unsigned(">", a, b), a, b)


@intrinsic
def _tops(_: Any, sizes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = [shuffle(builder, args[0], range(j, j + TOPS)) for j in range(0, RUN, TOPS)]
        return reduce(partial(_larger, builder), parts)

    return Lanes(sizes.dtype, TOPS)(sizes), build


@intrinsic
def _maximum(_: Any, a: Any, b: Any) -> Any:
    return lanewise(_larger, a, b)


@intrinsic
def _lane(_: Any, sizes: Any) -> Any:
    """The sizes under one top, of which `sizes` points to the first."""
    kind = Lanes(sizes.dtype, RUN // TOPS)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, index = context.get_value_type(kind)(ir.Undefined), ir.IntType(32)
        for i in range(kind.count):
            size = builder.load(builder.gep(args[0], [index(i * TOPS)]))
            vector = builder.insert_element(vector, size, index(i))
        return vector

    return kind(sizes), build


@intrinsic
def _largest(_: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return call_llvm(builder, f"vector.reduce.umax.v{TOPS}i16", ir.IntType(16), *args)

    return types.int16(vector), build


@intrinsic
def _reaching(_: Any, vector: Any, least: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        reached = builder.icmp_signed(">=", args[0], repeat(builder, args[1], vector.count))
        return builder.zext(builder.bitcast(reached, ir.IntType(vector.count)), ir.IntType(64))

    return types.int64(vector, types.int16), build


@helper
def to_fixed(values: Any, out: Any, offset: int) -> None:
    """Round a vector of floats, which are at most ONE, into int16."""
    store(out, offset, like(out, nearest_whole(values)))


@kernel
def fill_fixed(gram: np.ndarray, span: int, out: np.ndarray) -> None:
    """The first `span` columns of some rows of a Gram matrix, as int16."""
    source, target = pointers((gram, out))
    for i in range(len(gram)):
        for j in range(0, span, SCANNED):
            to_fixed(
                load(source, i * gram.shape[1] + j, SCANNED) * ONE, target, i * out.shape[1] + j
            )


@helper
def _expect(gram: Any, first: int, count: int) -> None:
    for j in range(0, count, CACHE_LINE // 2):
        prefetch(gram, first + j)


@helper
def expect(gram: Any, row: int, n: int, span: int) -> None:
    """Start fetching the row at this offset, which will be the last of a scan's `n`."""
    count = min(span, _AHEAD * RUN)
    _expect(gram, row + (span - count) * (n & 1), count)


@helper
def scan(
    own: Any, gram: Any, rows: Any, weights: Any, n: int, span: int, sizes: Any, tops: Any
) -> int:
    """Fill in the sizes of a weighted sum, and their tops. Returns the least that may be largest.

    The terms are `n` rows of `gram`, at the offsets `rows`, and then `own`. All but the offsets
    is int16. The sizes of the rows' weights must add up to at most SHORT times 2^15.
    """
    # Scans run to and fro, so that each starts on what the last left in the cache.
    j, step = (span - RUN) * (n & 1), RUN - 2 * RUN * (n & 1)
    highest, is_long = filled(sizes, 0, TOPS), (n > 0) & (span > _AHEAD * RUN)
    while 0 <= j < span:
        if is_long:
            _expect(gram, rows[n - 1] + j + _AHEAD * step, RUN)
        sums, columns = _times(load(own, j, RUN), weights[n]), advance(gram, j)
        for i in range(n):
            sums = _plus(sums, _times(load(columns, rows[i], RUN), weights[i]))
        store(sizes, j, _sizes(sums))
        store(tops, j // (RUN // TOPS), _tops(_sizes(sums)))
        highest, j = _maximum(highest, _tops(_sizes(sums))), j + step
    # A term is off by up to a half for its own rounding, a half for its weight's, and its weight
    # over 2^16 for its row's. The largest may be that much too large, and its rival too small.
    return _largest(highest) - (2 * (n + 1) + min(n, SHORT) + 2)


@helper
def suspect_tops(tops: Any, least: int) -> int:
    """A bit for each of MARKED tops that is at least `least`."""
    return _reaching(load(tops, 0, MARKED), least)


@helper
def suspects_under(sizes: Any, top: int, least: int) -> tuple[int, int]:
    """The first atom under a top; and a bit for it, and for every TOPS-th, if it is a suspect."""
    first = top // TOPS * RUN + top % TOPS
    return first, _reaching(_lane(advance(sizes, first)), least)
