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
    shuffle,
    store,
)
from rpdask.kernels.memory import CACHE_LINE

# Stands for 1. A little under 2^15, since rounding takes some products past 1.
ONE = 32700
# Atoms in one run of a scan: eight registers of AVX2.
RUN = 2 * SCANNED
# The lanes in which a scan keeps its largest sizes.
TOPS = 2 * VECTOR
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
def _tops(_: Any, tops: Any, sizes: Any) -> Any:
    """The largest in each lane of `tops`, which `sizes` fills several times."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = [shuffle(builder, args[1], range(j, j + TOPS)) for j in range(0, RUN, TOPS)]
        return reduce(partial(_larger, builder), parts, args[0])

    return tops(tops, sizes), build


@intrinsic
def _largest(_: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return call_llvm(builder, f"vector.reduce.umax.v{TOPS}i16", ir.IntType(16), *args)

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
def scan(own: Any, gram: Any, rows: Any, weights: Any, n: int, span: int, out: Any) -> None:
    """Set `out` to the sizes of a weighted sum. TOPS of them, with the largest, follow at `span`.

    The terms are `n` rows of `gram`, at the offsets `rows`, and then `own`. All but the offsets
    is int16.
    """
    # Scans run to and fro, so that each starts on what the last left in the cache.
    j, step = (span - RUN) * (n & 1), RUN - 2 * RUN * (n & 1)
    tops, is_long = filled(out, 0, TOPS), (n > 0) & (span > _AHEAD * RUN)
    while 0 <= j < span:
        if is_long:
            _expect(gram, rows[n - 1] + j + _AHEAD * step, RUN)
        sums, columns = _times(load(own, j, RUN), weights[n]), advance(gram, j)
        for i in range(n):
            sums = _plus(sums, _times(load(columns, rows[i], RUN), weights[i]))
        store(out, j, _sizes(sums))
        tops, j = _tops(tops, _sizes(sums)), j + step
    store(out, span, tops)


@helper
def least(sizes: Any, span: int, n: int) -> int:
    """After a scan, the least size that may truly be the largest.

    A term is off by up to a half for its own rounding, a half for its weight's, and its weight
    over 2^16 for its row's. The top may be that much too large, and its rival too small. The
    sizes of the rows' weights must add up to at most SHORT times 2^15.
    """
    return _largest(load(sizes, span, TOPS)) - (2 * (n + 1) + min(n, SHORT) + 2)


@helper
def suspects(sizes: Any, first: int, least: int) -> int:
    """A bit for each of SCANNED atoms whose size is at least `least`."""
    return _reaching(load(sizes, first, SCANNED), filled(sizes, least, SCANNED))
