"""Elementary functions of blocks and scalars, and arithmetic on short integers.

Numba's own ``exp``, ``log`` and ``sqrt`` would call the C library once per lane. Its ``min``, ``max`` and ``**`` are
each compiled as a function of their own first, which lengthens the first fit.

Short integers give dot products that take twice as many numbers at once as in float32. A block of int32 holds either
sums, or in each lane a pair of int16 numbers.
"""

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from .vector import FLAGS, I16, I32, Block, _build, _entry, _write, lanewise, primitive


class _Format:
    """Constants and integer views for one register type."""

    def __init__(self, builder: Any, register: Any) -> None:
        self.builder, self.register = builder, register
        self.double = register.element == ir.DoubleType()
        self.mantissa, self.bias = (52, 1023) if self.double else (23, 127)
        self.integers = ir.VectorType(ir.IntType(64 if self.double else 32), register.count)
        self.shift = self.integers([self.mantissa] * register.count)

    def number(self, value: float) -> Any:
        return self.register([value] * self.register.count)

    def bits(self, x: Any) -> Any:
        return self.builder.bitcast(x, self.integers)

    def fma(self, x: Any, y: Any, z: Any) -> Any:
        return self.builder.fadd(self.builder.fmul(x, y, flags=FLAGS), z, flags=FLAGS)

    def polynomial(self, coefficients: Sequence[float], x: Any) -> Any:
        result = self.number(coefficients[-1])
        for coefficient in coefficients[-2::-1]:
            result = self.fma(result, x, self.number(coefficient))
        return result


@cache
def _exp2_coefficients(degree: int) -> list[float]:
    """``2 ** r`` on [-1/2, 1/2] by Chebyshev economisation of its Taylor series, exact at 0."""
    series = np.polynomial.Polynomial([math.log(2) ** i / math.factorial(i) for i in range(1, 20)])
    short = series.convert(kind=np.polynomial.Chebyshev, domain=[-0.5, 0.5]).truncate(degree)
    return [1.0, *map(float, short.convert(kind=np.polynomial.Polynomial).coef)]


@partial(lanewise, interleaved=True)
def exp(b: Any, x: Any, floor: Any) -> Any:
    """``exp(x) = 2 ** n * 2 ** r`` with whole ``n``, for ``x <= 0``; or 0 at and below ``floor``, before denormals."""
    f = _Format(b, x[0].type)
    log2e, magic = f.number(math.log2(math.e)), f.number(1.5 * 2.0**f.mantissa + f.bias)
    rounded = f.fma(x, log2e, magic)  # n + bias now sits in the low bits of the mantissa
    r = f.fma(x, log2e, b.fsub(magic, rounded))
    power = b.select(b.fcmp_ordered(">", x, floor), b.bitcast(b.shl(f.bits(rounded), f.shift), f.register), f.number(0))
    return b.fmul(f.polynomial(_exp2_coefficients(10 if f.double else 5), r), power)


@partial(lanewise, interleaved=True)
def log(b: Any, x: Any) -> Any:
    """``log(x) = n log 2 + 2 atanh((m - 1) / (m + 1))`` for ``x = m * 2 ** n >= 1``, with ``m`` near 1."""
    f = _Format(b, x[0].type)
    one, magic = f.number(1.0), f.number(2.0**f.mantissa)
    n = b.lshr(b.sub(f.bits(x), f.bits(f.number(math.sqrt(0.5)))), f.shift)
    m = b.bitcast(b.sub(f.bits(x), b.shl(n, f.shift)), f.register)
    u = b.fdiv(b.fsub(m, one), b.fadd(m, one))
    series = f.polynomial([2 / (2 * i + 1) for i in range(10 if f.double else 5)], b.fmul(u, u))
    exponent = b.fsub(b.bitcast(b.or_(n, f.bits(magic)), f.register), magic)
    return f.fma(exponent, f.number(math.log(2)), b.fmul(u, series))


@lanewise
def sqrt(b: Any, x: Any) -> Any:
    """The square root."""
    name = f"llvm.sqrt.v{x.type.count}f{64 if _Format(b, x.type).double else 32}"
    return b.call(cgutils.get_or_insert_function(b.module, ir.FunctionType(x.type, [x.type]), name), [x])


def _choice(comparison: str) -> Any:
    @intrinsic
    def choose(typing: Any, x: Any, y: Any) -> Any:
        kind = typing.unify_types(types.unliteral(x), types.unliteral(y))

        def emit(_: Any, b: Any, __: Any, values: Any) -> Any:
            compare = b.fcmp_ordered if isinstance(kind, types.Float) else b.icmp_signed
            return b.select(compare(comparison, *values), *values)

        return kind(kind, kind), emit

    return choose


smaller, larger = _choice("<"), _choice(">")
"""One of two scalars; the second if either is NaN."""


@primitive
def squared(x: Any) -> Any:
    """A floating-point scalar times itself."""
    return x, lambda b, x: b.fmul(x, x)


@primitive
def short_loops() -> Any:
    """Keep this function's loops as written. Unrolling a short loop, or one that fills the registers, would slow it."""
    return types.void, lambda b: b.function.attributes.add("optsize")


# ---------------------------------------------------------------- short integers


@lanewise
def rounded(b: Any, x: Any) -> Any:
    """The nearest whole numbers, for ``|x| < 2^22``. Adding a large number leaves no room for a fraction."""
    large = x.type([1.5 * 2.0 ** (52 if x.type.element == ir.DoubleType() else 23)] * x.type.count)
    return b.fsub(b.fadd(x, large), large)


@primitive
def store_pairs(p: Any, i: Any, first: Block, second: Block) -> Any:
    """Write two vectors of whole numbers in the range of int16, as pairs at the int32 ``p[i]``."""
    kind = ir.VectorType(I32, first.lanes)

    def emit(b: Any, p: Any, i: Any, *values: Any) -> None:
        low, high = (b.fptosi(b.extract_value(value, 0), kind) for value in values)
        pairs = b.or_(b.and_(low, kind([0xFFFF] * kind.count)), b.shl(high, kind([16] * kind.count)))
        _write(b, b.gep(p, [i]), pairs)

    assert p.mutable
    return types.void, emit


@lanewise
def add_pair_products(b: Any, total: Any, x: Any, y: Any) -> Any:
    """``total + x[0] * y[0] + x[1] * y[1]`` for the pairs in each lane. On x86 that is one instruction, or two."""
    count = 2 * total.type.count
    products = b.mul(*(b.sext(b.bitcast(v, ir.VectorType(I16, count)), ir.VectorType(I32, count)) for v in (x, y)))
    halves = (b.shuffle_vector(products, products, total.type(list(range(odd, count, 2)))) for odd in (0, 1))
    return b.add(total, b.add(*halves))


@primitive
def as_float32(x: Block) -> Any:
    """The sums ``x``, rounded to float32."""
    block = Block(types.float32, x.rows, x.cols)
    return block, lambda b, value: _build(b, block, lambda r, c: b.sitofp(_entry(b, x, value, r, c), block.register))
