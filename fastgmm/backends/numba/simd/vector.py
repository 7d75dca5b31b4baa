"""A block of SIMD registers as one Numba value.

A `Block` is a small ``rows x cols`` matrix whose entries are vector registers. Arithmetic broadcasts as in NumPy,
so a column of splatted scalars times a row of loaded vectors is an outer product, and ``total += u * x`` is a whole
GEMM micro-kernel. Shapes are compile-time constants. No address is checked.
"""

import operator
from collections.abc import Callable
from functools import reduce, wraps
from inspect import Parameter, Signature
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from . import target

# The optimiser may fuse a multiply and an add, and nothing else. NaN and infinity keep their meaning.
FLAGS = ("contract",)

I16, I32, I64 = ir.IntType(16), ir.IntType(32), ir.IntType(64)


class Block(types.Type):
    """``rows x cols`` registers of ``dtype``, perhaps of fewer ``lanes``; the result of a comparison if ``mask``."""

    def __init__(self, dtype: Any, rows: int, cols: int, mask: bool = False, lanes: int = 0) -> None:
        self.dtype, self.rows, self.cols, self.mask = dtype, rows, cols, mask
        self.lanes = lanes or target.lanes(dtype.bitwidth // 8)
        self.cells = [(row, col) for row in range(rows) for col in range(cols)]
        super().__init__(f"Block({dtype}, {rows}, {cols}, {mask}, {self.lanes})")

    @property
    def register(self) -> Any:
        """The LLVM type of one entry."""
        number = {types.float64: ir.DoubleType(), types.float32: ir.FloatType(), types.int32: I32}[self.dtype]
        return ir.VectorType(ir.IntType(1) if self.mask else number, self.lanes)


@register_model(Block)
class _BlockModel(models.PrimitiveModel):
    def __init__(self, manager: Any, block: Block) -> None:
        super().__init__(manager, block, ir.ArrayType(block.register, len(block.cells)))


def primitive(describe: Callable[..., Any]) -> Any:
    """Make a Numba intrinsic from ``describe(*types) -> (result type, emit(builder, *values))``."""

    def typer(_: Any, *args: Any) -> Any:
        result, emit = describe(*args)

        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            value = emit(builder, *cgutils.unpack_tuple(builder, values[0]))
            return context.get_dummy_value() if value is None else value

        return result(types.StarArgTuple.from_types(args)), generate

    typer.__name__, typer.__doc__ = describe.__name__, describe.__doc__
    return intrinsic(prefer_literal=True)(typer)


def _build(builder: Any, block: Block, entry: Callable[[int, int], Any]) -> Any:
    return cgutils.pack_array(builder, [entry(*cell) for cell in block.cells])


def _entry(builder: Any, block: Block, value: Any, row: int, col: int) -> Any:
    return builder.extract_value(value, row % block.rows * block.cols + col % block.cols)


def _repeat(builder: Any, vector: Any, lane: int, count: int) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(I32, count)([lane] * count))


def _splat(builder: Any, scalar: Any, count: int) -> Any:
    one = builder.insert_element(ir.VectorType(scalar.type, count)(ir.Undefined), scalar, I32(0))
    return _repeat(builder, one, 0, count)


def _address(builder: Any, pointer: Any, index: Any, pitch: Any, row: int, offset: int) -> Any:
    return builder.gep(pointer, [builder.add(builder.add(index, builder.mul(pitch, I64(row))), I64(offset))])


def _read(builder: Any, address: Any, register: Any) -> Any:
    return builder.load(builder.bitcast(address, register.as_pointer()), align=1, typ=register)


def _write(builder: Any, address: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=1)


def _widen(builder: Any, vector: Any) -> Any:
    wide = ir.VectorType(ir.DoubleType(), vector.type.count)
    return vector if vector.type == wide else builder.fpext(vector, wide)


def _halves(builder: Any, vector: Any) -> list[Any]:
    half = vector.type.count // 2
    picks = (ir.VectorType(I32, half)(list(range(first, first + half))) for first in (0, half))
    return [builder.shuffle_vector(vector, vector, pick) for pick in picks]


def _sum_lanes(builder: Any, vector: Any) -> Any:
    vector = _widen(builder, vector)
    while vector.type.count > 1:
        vector = builder.fadd(*_halves(builder, vector))
    return builder.extract_element(vector, I32(0))


# ---------------------------------------------------------------- memory


@primitive
def zeros(like: Any, rows: Any, cols: Any) -> Any:
    """Zeros, of the number type that the pointer ``like`` points to."""
    block = Block(like.dtype, rows.literal_value, cols.literal_value)
    return block, lambda b, *_: _build(b, block, lambda r, c: block.register(None))


def _loader(block: Block, stored: Any) -> Any:
    def emit(b: Any, p: Any, i: Any, _cols: Any, _rows: Any = None, pitch: Any = None) -> Any:
        def entry(r: int, c: int) -> Any:
            register = ir.VectorType(Block(stored, 1, 1).register.element, block.lanes)
            vector = _read(b, _address(b, p, i, pitch or I64(0), r, c * block.lanes), register)
            return vector if stored == block.dtype else _widen(b, vector)

        return _build(b, block, entry)

    return block, emit


@primitive
def load(p: Any, i: Any, cols: Any, rows: Any = None, pitch: Any = None) -> Any:
    """``cols`` consecutive vectors from ``p[i]``; with ``rows``, that many such runs ``pitch`` numbers apart."""
    return _loader(Block(p.dtype, rows.literal_value if rows else 1, cols.literal_value), p.dtype)


@primitive
def load_wide(p: Any, i: Any, cols: Any, lanes: Any) -> Any:
    """``cols`` vectors of ``lanes`` float64 numbers from ``p[i]``, whatever ``p`` points to."""
    return _loader(Block(types.float64, 1, cols.literal_value, lanes=lanes.literal_value), p.dtype)


@primitive
def load_rows(p: Any, i: Any, offsets: Any) -> Any:
    """A column whose entry ``r`` is the vector at ``p[i + offsets[r]]``, for a tuple of ``offsets``."""
    block = Block(p.dtype, offsets.count, 1)
    return block, lambda b, p, i, offsets: _build(
        b, block, lambda r, c: _read(b, b.gep(p, [b.add(i, b.extract_value(offsets, r))]), block.register)
    )


@primitive
def splat(p: Any, i: Any, rows: Any, pitch: Any) -> Any:
    """A column whose entry ``r`` holds ``p[i + r * pitch]`` in every lane."""
    block = Block(p.dtype, rows.literal_value, 1)
    return block, lambda b, p, i, _, pitch: _build(
        b, block, lambda r, c: _splat(b, b.load(_address(b, p, i, pitch, r, 0)), block.lanes)
    )


@primitive
def splat_rows(p: Any, i: Any, offsets: Any) -> Any:
    """A column whose entry ``r`` holds ``p[i + offsets[r]]`` in every lane, for a tuple of ``offsets``."""
    block = Block(p.dtype, offsets.count, 1)
    return block, lambda b, p, i, offsets: _build(
        b, block, lambda r, c: _splat(b, b.load(b.gep(p, [b.add(i, b.extract_value(offsets, r))])), block.lanes)
    )


@primitive
def gather(p: Any, i: Any, offsets: Any) -> Any:
    """One vector whose lane ``l`` holds ``p[i + offsets[l]]``; ``offsets`` comes from `lane_offsets`."""
    block = Block(p.dtype, 1, 1)

    def emit(b: Any, p: Any, i: Any, offsets: Any) -> Any:
        vector = block.register(ir.Undefined)
        for lane, offset in enumerate(cgutils.unpack_tuple(b, offsets)):
            vector = b.insert_element(vector, b.load(b.gep(p, [b.add(i, offset)])), I32(lane))
        return _build(b, block, lambda r, c: vector)

    return block, emit


@primitive
def gather_columns(p: Any, i: Any, offsets: Any, count: Any) -> Any:
    """A column of the `gather`s at ``i``, ``i + 1`` and so on. It reads a whole vector at each offset."""
    block = Block(p.dtype, count.literal_value, 1)

    def emit(b: Any, p: Any, i: Any, offsets: Any, _: Any) -> Any:
        n = step = block.lanes
        rows = [_read(b, b.gep(p, [b.add(i, offset)]), block.register) for offset in cgutils.unpack_tuple(b, offsets)]
        while step := step // 2:  # exchange the off-diagonal quarters of ever smaller squares
            low = [lane + n - step if lane & step else lane for lane in range(n)]
            picks = [ir.VectorType(I32, n)([lane + shift for lane in low]) for shift in (0, step)]
            rows = [b.shuffle_vector(rows[r & ~step], rows[r | step], picks[bool(r & step)]) for r in range(n)]
        return _build(b, block, lambda r, c: rows[r])

    return block, emit


@primitive
def lane_offsets(like: Any, rows: Any, i: Any, pitch: Any) -> Any:
    """``rows[i + l] * pitch`` for each lane ``l`` of a vector of what ``like`` points to."""
    count = Block(like.dtype, 1, 1).lanes
    return types.UniTuple(types.int64, count), lambda b, _, rows, i, pitch: cgutils.pack_array(
        b, [b.mul(b.zext(b.load(_address(b, rows, i, I64(0), 0, lane)), I64), pitch) for lane in range(count)]
    )


@primitive
def prefetch(p: Any, i: Any) -> Any:
    """Start bringing ``p[i]`` into cache. Any address is safe."""

    def emit(b: Any, p: Any, i: Any) -> None:
        address = b.bitcast(b.gep(p, [i]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, I32, I32, I32])
        b.call(cgutils.get_or_insert_function(b.module, kind, "llvm.prefetch.p0"), [address, I32(0), I32(3), I32(1)])

    return types.void, emit


def _each_cell(p: Any, block: Block, act: Callable[[Any, Any, Any], None], step: int, lower: bool = False) -> Any:
    """Emit ``act(builder, address, register)`` over a block laid on memory, ``step`` numbers to a register."""
    if not p.mutable:
        raise TypeError("This pointer is read-only.")

    def emit(b: Any, p: Any, i: Any, value: Any, pitch: Any = None) -> None:
        for r, c in block.cells:
            if not lower or c * step <= r:
                act(b, _address(b, p, i, pitch or I64(0), r, c * step), _entry(b, block, value, r, c))

    return types.void, emit


def _add_vector(b: Any, address: Any, vector: Any) -> None:
    vector = _widen(b, vector)
    _write(b, address, b.fadd(_read(b, address, vector.type), vector, flags=FLAGS))


def _add_sum(b: Any, address: Any, vector: Any) -> None:
    b.store(b.fadd(b.load(address), _sum_lanes(b, vector)), address)


@primitive
def store(p: Any, i: Any, x: Block, pitch: Any = None) -> Any:
    """Write row ``r`` of ``x`` at ``p[i + r * pitch]``."""
    return _each_cell(p, x, _write, x.lanes)


@primitive
def store_rows(p: Any, i: Any, x: Block, offsets: Any) -> Any:
    """Write row ``r`` of ``x`` at ``p[i + offsets[r]]``, for a tuple of ``offsets``."""

    def emit(b: Any, p: Any, i: Any, value: Any, offsets: Any) -> None:
        for r, c in x.cells:
            address = _address(b, p, b.add(i, b.extract_value(offsets, r)), I64(0), 0, c * x.lanes)
            _write(b, address, _entry(b, x, value, r, c))

    assert p.mutable
    return types.void, emit


@primitive
def add_to(p: Any, i: Any, x: Block, pitch: Any = None) -> Any:
    """Add row ``r`` of ``x`` to the float64 numbers at ``p[i + r * pitch]``."""
    return _each_cell(p, x, _add_vector, x.lanes)


@primitive
def add_lower_to(p: Any, i: Any, x: Block, pitch: Any) -> Any:
    """As `add_to`, leaving out registers that lie wholly above the diagonal."""
    return _each_cell(p, x, _add_vector, x.lanes, lower=True)


@primitive
def add_lower_sums_to(p: Any, i: Any, x: Block, pitch: Any) -> Any:
    """Add the sum of the lanes of ``x[r, c]`` to the float64 ``p[i + r * pitch + c]``, for ``c <= r``."""
    return _each_cell(p, x, _add_sum, 1, lower=True)


@primitive
def store_sums(p: Any, i: Any, x: Block) -> Any:
    """Write the sum of the lanes of ``x[r, 0]`` at ``p[i + r]``. There are 4, 8 or 16 rows.

    Each step adds the two halves of what is left of a row, so a rotation of its lanes gives the same bits.
    """

    def emit(b: Any, p: Any, i: Any, value: Any) -> None:
        def add_halves(first: Any, second: Any, count: int, half: int) -> Any:
            lows = [lane for lane in range(2 * count) if not lane & half]
            picks = (ir.VectorType(I32, count)([lane + shift for lane in lows]) for shift in (0, half))
            return b.fadd(*(b.shuffle_vector(first, second, pick) for pick in picks))

        def narrowed(vector: Any) -> Any:  # to 128 bits, within which shuffles are cheap
            while vector.type.count * x.dtype.bitwidth > 128:
                vector = b.fadd(*_halves(b, vector))
            return vector

        parts = [narrowed(vector) for vector in cgutils.unpack_tuple(b, value, x.rows)]
        count = half = parts[0].type.count
        while half := half // 2:
            parts = [add_halves(parts[r], parts[r + 1], count, half) for r in range(0, len(parts), 2)]
        for r, part in enumerate(parts):
            _write(b, _address(b, p, i, I64(count), r, 0), part)

    assert p.mutable and x.rows >= 4
    return types.void, emit


# ---------------------------------------------------------------- reshaping and reducing


@primitive
def transpose(x: Block) -> Any:
    """The same registers with rows and columns exchanged."""
    block = Block(x.dtype, x.cols, x.rows, lanes=x.lanes)
    return block, lambda b, value: _build(b, block, lambda r, c: _entry(b, x, value, c, r))


@primitive
def spread(x: Block, rows: Any) -> Any:
    """A column whose entry ``r`` holds number ``r`` of the row ``x`` in every lane."""
    block = Block(x.dtype, rows.literal_value, 1, lanes=x.lanes)
    return block, lambda b, value, _: _build(
        b, block, lambda r, c: _repeat(b, _entry(b, x, value, 0, r // x.lanes), r % x.lanes, x.lanes)
    )


@primitive
def from_row(first: Any, x: Block, y: Block) -> Any:
    """``x`` from row ``first`` on, and ``y`` above it. In an unrolled loop, the unused rows are never computed."""

    def emit(b: Any, first: Any, *values: Any) -> Any:
        return _build(
            b, x, lambda r, c: b.select(b.icmp_signed("<=", first, I64(r)), *(_entry(b, x, v, r, c) for v in values))
        )

    return x, emit


@primitive
def add_rows(start: Block, x: Block) -> Any:
    """The row ``start`` plus every row of ``x``."""

    def emit(b: Any, first: Any, value: Any) -> Any:
        def entry(_: int, c: int) -> Any:
            terms = (_entry(b, x, value, r, c) for r in range(x.rows))
            return reduce(lambda s, term: b.fadd(s, term, flags=FLAGS), terms, _entry(b, start, first, 0, c))

        return _build(b, start, entry)

    return start, emit


@primitive
def total(x: Block) -> Any:
    """The float64 sum of every lane of every register."""
    return types.float64, lambda b, value: _sum_lanes(b, reduce(b.fadd, cgutils.unpack_tuple(b, value, len(x.cells))))


@primitive
def greatest(x: Block) -> Any:
    """The greatest number in any lane of any register. None may be NaN."""

    def emit(b: Any, value: Any) -> Any:
        def greater(first: Any, second: Any) -> Any:
            return b.select(b.fcmp_ordered(">", first, second), first, second)

        vector = reduce(greater, cgutils.unpack_tuple(b, value, len(x.cells)))
        while vector.type.count > 1:
            vector = greater(*_halves(b, vector))
        return b.extract_element(vector, I32(0))

    return x.dtype, emit


@primitive
def bits(mask: Block) -> Any:
    """An integer whose bit ``t`` is lane ``t`` of a row of at most 64 comparisons."""

    def emit(b: Any, value: Any) -> Any:
        words = (b.bitcast(part, ir.IntType(mask.lanes)) for part in cgutils.unpack_tuple(b, value, mask.cols))
        return reduce(b.or_, (b.shl(b.zext(word, I64), I64(c * mask.lanes)) for c, word in enumerate(words)))

    return types.int64, emit


@primitive
def low_bits(word: Any, count: Any) -> Any:
    """``word`` with only its lowest ``count`` bits, or all of them if that is 64 or more."""
    return types.int64, lambda b, word, count: b.select(
        b.icmp_signed("<", count, I64(64)), b.and_(word, b.sub(b.shl(I64(1), count), I64(1))), word
    )


@primitive
def append_bits(p: Any, end: Any, word: Any, first: Any) -> Any:
    """Write ``first + t`` for each set bit ``t`` of ``word`` at the int32 ``p[end]``, and up to 8 spare numbers after.

    Returns the new end. Each byte looks its positions up in a table, so there is no branch to mispredict.
    """
    positions = b"".join(bytes(t for t in range(8) if byte >> t & 1).ljust(8, b"\0") for byte in range(256))

    def emit(b: Any, p: Any, end: Any, word: Any, first: Any) -> Any:
        table = b.bitcast(cgutils.global_constant(b, "positions", cgutils.make_bytearray(positions)), I64.as_pointer())
        for shift in range(0, 64, 8):
            byte = b.and_(b.lshr(word, I64(shift)), I64(255))
            found = b.zext(_read(b, b.gep(table, [byte]), ir.VectorType(ir.IntType(8), 8)), ir.VectorType(I32, 8))
            rows = b.add(_splat(b, b.trunc(first, I32), 8), found.type([shift] * 8))
            _write(b, b.gep(p, [end]), b.add(found, rows))
            end = b.add(end, b.ctpop(byte))
        return end

    return types.int64, emit


# ---------------------------------------------------------------- arithmetic


class _Interleaved:
    """A builder whose instructions apply to lists of registers, so that their long chains come out interleaved."""

    def __init__(self, builder: Any, count: int) -> None:
        self._builder, self._count, self.module = builder, count, builder.module

    def __getattr__(self, name: str) -> Callable[..., list[Any]]:
        return lambda *args, **options: [
            getattr(self._builder, name)(*(a[i] if isinstance(a, list) else a for a in args), **options)
            for i in range(self._count)
        ]


def elementwise(
    function: Any, arity: int, emit: Callable[..., Any], mask: bool = False, interleaved: bool = False
) -> None:
    """Define ``function`` on blocks and scalars, with broadcasting, from ``emit(builder, *registers)``.

    Each register is finished before the next begins, which needs the fewest temporaries, unless ``interleaved``.
    """

    def typer(*operands: Any) -> Block | None:
        if not (blocks := [operand for operand in operands if isinstance(operand, Block)]):
            return None
        return Block(blocks[0].dtype, max(x.rows for x in blocks), max(x.cols for x in blocks), mask, blocks[0].lanes)

    typer.__signature__ = Signature([Parameter(f"x{i}", Parameter.POSITIONAL_ONLY) for i in range(arity)])  # type: ignore[attr-defined]
    type_callable(function)(lambda _: typer)

    def lower(context: Any, b: Any, signature: Any, values: Any) -> Any:
        block = signature.return_type

        def operands(r: int, c: int) -> list[Any]:
            return [
                _entry(b, kind, value, r, c)
                if isinstance(kind, Block)
                else _splat(b, context.cast(b, value, kind, block.dtype), block.lanes)
                for kind, value in zip(signature.args, values, strict=True)
            ]

        if interleaved:
            columns = zip(*(operands(*cell) for cell in block.cells), strict=True)
            return cgutils.pack_array(b, emit(_Interleaved(b, len(block.cells)), *map(list, columns)))
        return _build(b, block, lambda r, c: emit(b, *operands(r, c)))

    lower_builtin(function, Block, *[types.Any] * (arity - 1))(lower)
    if arity == 2:
        lower_builtin(function, types.Number, Block)(lower)


def lanewise(emit: Callable[..., Any], interleaved: bool = False) -> Any:
    """Turn ``emit(builder, *registers)`` into a function on blocks, for use in kernels."""

    @wraps(emit)
    def function(*_: Any) -> None:
        raise TypeError(f"{emit.__name__} exists only inside kernels")

    elementwise(function, emit.__code__.co_argcount - 1, emit, interleaved=interleaved)
    return function


@lanewise
def add_square(b: Any, total: Any, x: Any, centre: Any) -> Any:
    """``total + (x - centre) ** 2``, in one step so that no block of temporaries spills."""
    y = b.fsub(x, centre)
    return b.fadd(total, b.fmul(y, y, flags=FLAGS), flags=FLAGS)


@lanewise
def add_scaled_square(b: Any, total: Any, x: Any, centre: Any, scale: Any) -> Any:
    """``total + ((x - centre) * scale) ** 2``, likewise."""
    y = b.fmul(b.fsub(x, centre), scale)
    return b.fadd(total, b.fmul(y, y, flags=FLAGS), flags=FLAGS)


@lanewise
def add_shifted_square(b: Any, total: Any, x: Any, centre: Any, scale: Any, shift: Any) -> Any:
    """``total + ((x - centre) * scale + shift) ** 2``, likewise."""
    y = b.fadd(b.fmul(b.fsub(x, centre), scale, flags=FLAGS), shift, flags=FLAGS)
    return b.fadd(total, b.fmul(y, y, flags=FLAGS), flags=FLAGS)


@lanewise
def maximum(b: Any, x: Any, y: Any) -> Any:
    """The larger of each pair; ``y`` where either is NaN."""
    return b.select(b.fcmp_ordered(">", x, y), x, y)


@lanewise
def minimum(b: Any, x: Any, y: Any) -> Any:
    """The smaller of each pair; ``y`` where either is NaN."""
    return b.select(b.fcmp_ordered("<", x, y), x, y)


@lanewise
def where(b: Any, mask: Any, x: Any, y: Any) -> Any:
    """``x`` where ``mask`` is set, else ``y``."""
    return b.select(mask, x, y)


def _instruction(name: str) -> Callable[..., Any]:
    return lambda b, x, y: getattr(b, name)(x, y, flags=FLAGS)


for _function, _name in [
    (operator.add, "fadd"),
    (operator.iadd, "fadd"),
    (operator.sub, "fsub"),
    (operator.mul, "fmul"),
    (operator.truediv, "fdiv"),
]:
    elementwise(_function, 2, _instruction(_name))
elementwise(operator.gt, 2, lambda b, x, y: b.fcmp_ordered(">", x, y), mask=True)
elementwise(operator.eq, 2, lambda b, x, y: b.fcmp_ordered("==", x, y), mask=True)
