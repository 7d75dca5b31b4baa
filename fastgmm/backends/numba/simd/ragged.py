"""Loads and stores for arrays that have no padding, and so cannot be overread."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from .vector import I32, I64, Block, _address, _build, _entry, _read, _splat, primitive


def _masked(b: Any, action: str, result: Any, block: Block, arguments: list[Any]) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    name = f"llvm.masked.{action}.v{block.lanes}f{block.dtype.bitwidth}.p0"
    return b.call(cgutils.get_or_insert_function(b.module, kind, name), arguments)


def _place(b: Any, block: Block, p: Any, i: Any, stop: Any, col: int) -> list[Any]:
    """Return the address of one register of a row from ``p[i]``, its alignment, and which lanes lie before ``stop``."""
    first, lanes = col * block.lanes, block.lanes
    offsets = ir.VectorType(I64, lanes)(list(range(first, first + lanes)))
    address = b.bitcast(_address(b, p, i, I64(0), 0, first), block.register.as_pointer())
    return [address, I32(1), b.icmp_signed("<", offsets, _splat(b, b.sub(stop, i), lanes))]


@primitive
def load_before(p: Any, i: Any, cols: Any, stop: Any) -> Any:
    """As `vector.load`, but with zeros for ``p[stop:]``, which is not read."""
    block = Block(p.dtype, 1, cols.literal_value)

    def emit(b: Any, p: Any, i: Any, _: Any, stop: Any) -> Any:
        def entry(_: int, c: int) -> Any:
            return _masked(b, "load", block.register, block, [*_place(b, block, p, i, stop, c), block.register(None)])

        return _build(b, block, entry)

    return block, emit


@primitive
def store_before(p: Any, i: Any, x: Block, stop: Any) -> Any:
    """As `vector.store` of one row, but leave ``p[stop:]`` as it is."""

    def emit(b: Any, p: Any, i: Any, value: Any, stop: Any) -> None:
        for c in range(x.cols):
            _masked(b, "store", ir.VoidType(), x, [_entry(b, x, value, 0, c), *_place(b, x, p, i, stop, c)])

    assert p.mutable and x.rows == 1
    return types.void, emit


@primitive
def load_columns(p: Any, i: Any, d: Any) -> Any:
    """A column whose entry ``j`` holds ``p[i + l * d + j]`` in lane ``l``: the transpose of some contiguous rows."""
    block = Block(p.dtype, d.literal_value, 1)
    count = block.rows * block.lanes

    def emit(b: Any, p: Any, i: Any, _: Any) -> Any:
        rows = _read(b, b.gep(p, [i]), ir.VectorType(block.register.element, count))
        picks = [ir.VectorType(I32, block.lanes)(list(range(j, count, block.rows))) for j in range(block.rows)]
        return _build(b, block, lambda r, c: b.shuffle_vector(rows, rows, picks[r]))

    return block, emit
