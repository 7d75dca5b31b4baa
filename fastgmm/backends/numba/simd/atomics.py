"""Words of memory by which threads signal to each other, from within kernels."""

from typing import Any

from llvmlite import ir
from numba.core import types

from . import target
from .vector import I32, I64, primitive


@primitive
def atomic_load(p: Any, i: Any) -> Any:
    """The int64 ``p[i]``. This thread then sees all that was written before the `atomic_store` of that value."""
    return types.int64, lambda b, p, i: b.load_atomic(b.gep(p, [i]), "acquire", 8, typ=I64)


@primitive
def atomic_store(p: Any, i: Any, value: Any) -> Any:
    """Write the int64 ``p[i]``, after all else that this thread has written."""

    def emit(b: Any, p: Any, i: Any, value: Any) -> None:
        b.store_atomic(value, b.gep(p, [i]), "release", 8)

    return types.void, emit


@primitive
def compare_and_swap(p: Any, i: Any, old: Any, new: Any) -> Any:
    """Write ``new`` to the int64 ``p[i]`` if that still holds ``old``, in one step. Return whether it did."""
    return types.boolean, lambda b, p, i, old, new: b.extract_value(
        b.cmpxchg(b.gep(p, [i]), old, new, "acq_rel", "acquire"), 1
    )


@primitive
def pause() -> Any:
    """Rest for some tens of nanoseconds, and leave the core to any thread that shares it."""

    def emit(b: Any) -> None:
        if "neon" in target.RUNNABLE:  # Arm's `yield` does not wait, but this barrier does
            b.call(b.module.declare_intrinsic("llvm.aarch64.isb", (), ir.FunctionType(ir.VoidType(), [I32])), [I32(15)])
        elif target.CPU.startswith("x86"):
            b.call(b.module.declare_intrinsic("llvm.x86.sse2.pause", (), ir.FunctionType(ir.VoidType(), [])), [])

    return types.void, emit
