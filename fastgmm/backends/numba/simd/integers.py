"""Short integers: compact storage, and dot products that take twice as many numbers at once as in float32.

A block of int32 holds either sums, or in each lane a pair of int16 numbers.
"""

from typing import Any

from llvmlite import ir
from numba.core import types

from .vector import I16, I32, Block, _address, _build, _each_cell, _entry, _read, _write, lanewise, primitive


@primitive
def load_pairs(p: Any, i: Any, cols: Any) -> Any:
    """``cols`` vectors of pairs, from the int8 numbers at ``p[i]``."""
    block = Block(types.int32, 1, cols.literal_value)
    count = 2 * block.lanes

    def emit(b: Any, p: Any, i: Any, _: Any) -> Any:
        def entry(_: int, c: int) -> Any:
            stored = _read(b, _address(b, p, i, i, 0, c * count), ir.VectorType(ir.IntType(8), count))
            return b.bitcast(b.sext(stored, ir.VectorType(I16, count)), block.register)

        return _build(b, block, entry)

    return block, emit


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


@primitive
def load_whole(like: Any, p: Any, i: Any) -> Any:
    """The uint16 numbers from ``p[i]``, as one vector of the number type that ``like`` points to."""
    block = Block(like.dtype, 1, 1)

    def emit(b: Any, _: Any, p: Any, i: Any) -> Any:
        whole = _read(b, b.gep(p, [i]), ir.VectorType(I16, block.lanes))
        return _build(b, block, lambda r, c: b.uitofp(whole, block.register))

    return block, emit


@primitive
def store_whole(p: Any, i: Any, x: Block) -> Any:
    """Round ``x`` down, and write it at the uint16 ``p[i]``. It must lie in that type's range."""

    def write(b: Any, address: Any, vector: Any) -> None:
        _write(b, address, b.fptoui(vector, ir.VectorType(I16, x.lanes)))

    return _each_cell(p, x, write, x.lanes)
