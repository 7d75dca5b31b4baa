"""Pointers in kernels. Numba's own ``CPointer`` can be written through; `ReadOnly` cannot."""

import operator
from typing import Any

from llvmlite import ir
from numba.core import types
from numba.core.typeconv import Conversion
from numba.extending import lower_builtin, lower_cast, models, register_model

from .vector import I64, primitive


class ReadOnly(types.CPointer):
    """A pointer to constants. A kernel that writes through one does not compile."""

    mutable = False

    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype)
        self.name = f"const {dtype}*"

    def can_convert_from(self, context: Any, other: Any) -> Any:
        """Any pointer to the same type of number can stand in for this."""
        return Conversion.safe if other == types.CPointer(self.dtype) else None


register_model(ReadOnly)(models.PointerModel)
lower_cast(types.CPointer, ReadOnly)(lambda context, builder, source, result, pointer: pointer)


@lower_builtin(operator.setitem, ReadOnly, types.Integer, types.Any)
def _refuse_to_write(*_: Any) -> None:
    raise TypeError("This pointer is read-only.")


@primitive
def advance(p: Any, i: Any) -> Any:
    """The pointer to ``p[i]``."""
    return p, lambda b, p, i: b.gep(p, [i])


@primitive
def pointer_to(like: Any, address: Any) -> Any:
    """The read-only pointer to ``address``, where there are numbers such as ``like`` points to."""
    return ReadOnly(like.dtype), lambda b, like, address: b.inttoptr(address, like.type)


@primitive
def writable_at(like: Any, address: Any) -> Any:
    """As `pointer_to`, for numbers that may be written."""
    return types.CPointer(like.dtype), lambda b, like, address: b.inttoptr(address, like.type)


@primitive
def location(p: Any) -> Any:
    """The address of ``p``, counted in its numbers. It is 0 for a pointer that was never given one."""
    itemsize = p.dtype.bitwidth // 8
    return types.int64, lambda b, p: b.udiv(b.ptrtoint(p, I64), I64(itemsize))


@primitive
def call(address: Any, p: Any) -> Any:
    """Call the function at ``address`` with the pointer ``p``."""

    def emit(b: Any, address: Any, p: Any) -> None:
        b.call(b.inttoptr(address, ir.FunctionType(ir.VoidType(), [p.type]).as_pointer()), [p])

    return types.void, emit


@primitive
def table(state: Any) -> Any:
    """The kernel's own table. Those of the later kernels follow it."""
    return ReadOnly(types.int64), lambda b, state: state
