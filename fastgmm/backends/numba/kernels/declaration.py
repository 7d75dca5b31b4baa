"""How a kernel declares the variables that it reads and writes, and how Numba finds them as ``s.name``.

A program has one 64-bit word for each number and pointer that its kernels use. A kernel is compiled without knowing
the others, so it is given a table of words that says where its own variables are:

    the kernel's address | the length of this table | an entry for each of `Kernel.variables`

The entry of an array is its byte offset in its region. Any other is the distance in words from the table to the value.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from inspect import Parameter, Signature, signature
from typing import Any, Literal, NamedTuple

import numba
import numpy as np
from numba.core import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
)

from ..simd import target
from ..simd.pointers import ReadOnly
from ..simd.vector import I64, primitive

State = Any
"""The argument of a kernel. Its attributes are the declared variables, and the constants of `StateType`."""

Body = Callable[[State], None]

inlined = numba.njit(inline="always")
"""Marks a function that kernels share. Its code is pasted into each, so constant arguments stay constants."""

OPTIONS: dict[str, Any] = {"error_model": "numpy", "boundscheck": False, "_nrt": False, "no_rewrites": True}
"""How every kernel is compiled."""


def shared(result: str, arguments: str) -> Callable[[Callable[..., Any]], Any]:
    """Mark a function that kernels call in many places. It is compiled once, when first needed, for these types.

    They are Numba's names with spaces between, or "in" and "out" for pointers to float64.
    """
    pointers = {"in": ReadOnly(numba.float64), "out": numba.types.CPointer(numba.float64)}
    kinds = [pointers.get(name) or getattr(numba, name) for name in (result, *arguments.split())]

    def mark(function: Callable[..., Any]) -> Any:
        compiled = numba.njit(**OPTIONS, no_cpython_wrapper=True, no_cfunc_wrapper=True)(function)

        def typer(_: Any, *__: Any) -> Any:
            compiled.compile(signature := kinds[0](*kinds[1:]))
            target = compiled.overloads[signature.args]

            def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
                context.add_linking_libs([target.library])
                return context.call_internal(builder, target.fndesc, signature, values)

            return signature, emit

        parameters = [Parameter(f"x{i}", Parameter.POSITIONAL_OR_KEYWORD) for i in range(len(kinds))]
        typer.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        return intrinsic(typer)

    return mark


Storage = Literal["number", "cursor", "borrowed", "model", "scratch", "totals"]
"""Where a variable lives.

number:   a scalar.
cursor:   a pointer that one kernel sets, and others read through.
borrowed: a pointer to an array that the caller owns.
model:    an array that lasts as long as the runner. It starts as zeros, and all threads share it.
scratch:  an array for one block of rows. It starts with arbitrary contents.
totals:   an array for one block of rows. It starts as zeros, and the blocks' arrays are added up.
"""

REGIONS = ("model", "scratch", "totals")
"""The storage that a program lays out. Each is one allocation, whose address is a variable of the same name."""


class Variable(NamedTuple):
    """A number or an array. The ``dtype`` "real" is that of the tiles, float32 or float64.

    From the program's `variables.Sizes`, ``initial`` gives the value of a number or the shape of an array.
    """

    storage: Storage
    dtype: Literal["real", "float64", "float32", "int64", "int32", "uint16"]
    initial: Callable[[Any], Any] = lambda _: 0


VARIABLES = {region: Variable("borrowed", "float64") for region in REGIONS}


def define(**variables: Variable) -> None:
    """Make variables available to kernels. A name has one meaning in all of them."""
    if taken := variables.keys() & VARIABLES.keys():
        raise ValueError(f"These variables are already defined: {sorted(taken)}.")
    VARIABLES.update(variables)


@dataclass(frozen=True, eq=False)
class Kernel:
    """A factory of kernel bodies, with what they may use. Call it with the factory's constants to get a `Step`."""

    factory: Callable[..., Body]
    variables: tuple[str, ...]  # all that it reads or writes, and the regions that hold them
    writes: frozenset[str]
    uses_real: bool  # if not, one compilation serves both types of tile

    def __call__(self, **constants: int) -> Step:
        return Step(self, tuple(map(int, signature(self.factory).bind(**constants).args)))


class Step(NamedTuple):
    """One variant of a kernel."""

    kernel: Kernel
    constants: tuple[int, ...]


def kernel(reads: str, writes: str) -> Callable[[Callable[..., Body]], Kernel]:
    """Declare a kernel's variables, by names with spaces between. It may also read those that it writes."""
    used = {name: VARIABLES[name] for name in f"{reads} {writes}".split()}
    regions = [region for region in REGIONS if any(variable.storage == region for variable in used.values())]
    uses_real = any(variable.dtype == "real" for variable in used.values())
    return lambda factory: Kernel(factory, (*regions, *used), frozenset(writes.split()), uses_real)


# ---------------------------------------------------------------- teaching Numba a kernel's argument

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
