"""Teach Numba the argument of a kernel, so that ``s.name`` is a typed variable that the kernel declared.

A program has one 64-bit word for each number and pointer that its kernels use. A kernel is compiled without knowing
the others, so it is given a table of words that says where its own variables are:

    the kernel's address | the length of this table | an entry for each of `Kernel.variables`

The entry of an array is its byte offset in its region. Any other is the distance in words from the table to the value.
"""

from typing import Any

import numpy as np
from numba.core import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, lower_getattr_generic, lower_setattr_generic, models, register_model

from ..simd import target
from ..simd.pointers import ReadOnly
from ..simd.vector import I64, primitive
from .declaration import REGIONS, VARIABLES, Kernel

HEADER = 2
"""Words in a table before its entries."""


class StateType(types.Type):
    """Numba's type for a pointer to the table of ``kernel``, in a program whose tiles are of the type ``real``.

    Its ``constants`` are the numbers in a vector, a strip and a cache line, and the rounding unit.
    """

    def __init__(self, kernel: Kernel, real: str) -> None:
        self.kernel, self.real = kernel, real
        lanes, eps = target.lanes(np.dtype(real).itemsize), float(np.finfo(real).eps)
        self.constants = {"lanes": lanes, "strip": lanes * target.STRIP, "line": lanes * target.LINE, "eps": eps}
        super().__init__(f"State({kernel.factory.__module__}.{kernel.factory.__name__}, {real})")

    def attribute(self, name: str) -> Any:
        """Return Numba's type for a variable or a constant."""
        if name in self.constants:
            return types.float64 if isinstance(self.constants[name], float) else types.int64
        if name not in self.kernel.variables:
            raise TypeError(f"{self.kernel.factory.__name__} does not declare {name}.")
        storage, dtype, _ = VARIABLES[name]
        number = getattr(types, self.real if dtype == "real" else dtype)
        if storage == "number":
            return number
        return types.CPointer(number) if name in self.kernel.writes and storage != "cursor" else ReadOnly(number)

    def assigns(self, name: str) -> bool:
        """Whether the kernel may assign to the variable itself, rather than to its elements."""
        return name in self.kernel.writes and VARIABLES[name].storage in ("number", "cursor")


@register_model(StateType)
class _StateModel(models.PrimitiveModel):
    def __init__(self, manager: Any, state: StateType) -> None:
        super().__init__(manager, state, I64.as_pointer())


@infer_getattr
class _Attributes(AttributeTemplate):
    key = StateType

    def generic_resolve(self, state: StateType, name: str) -> Any:
        return state.attribute(name)


def _entry(builder: Any, state: StateType, name: str) -> Any:
    return builder.load(builder.gep(builder.function.args[-1], [I64(HEADER + state.kernel.variables.index(name))]))


def _address(builder: Any, state: StateType, name: str) -> Any:
    return builder.gep(builder.function.args[-1], [_entry(builder, state, name)])


@lower_getattr_generic(StateType)
def _get(context: Any, builder: Any, state: StateType, _: Any, name: str) -> Any:
    kind = state.attribute(name)
    if name in state.constants:
        return context.get_constant(kind, state.constants[name])
    storage = VARIABLES[name].storage
    if state.assigns(name):
        word = builder.load(_address(builder, state, name))
    else:
        with builder.goto_entry_block():  # it cannot change, so read it before any loop
            word = builder.load(_address(builder, state, storage if storage in REGIONS else name))
            if storage in REGIONS:
                word = builder.add(word, _entry(builder, state, name))
    return (builder.bitcast if storage == "number" else builder.inttoptr)(word, context.get_value_type(kind))


@lower_setattr_generic(StateType)
def _set(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    state = signature.args[0]
    if not state.assigns(name):
        raise TypeError(f"{name} is read-only in {state.kernel.factory.__name__}.")
    word = (builder.bitcast if VARIABLES[name].storage == "number" else builder.ptrtoint)(values[1], I64)
    builder.store(word, _address(builder, state, name))


@primitive
def table(state: Any) -> Any:
    """The kernel's own table. Those of the later kernels follow it."""
    return ReadOnly(types.int64), lambda b, state: state
