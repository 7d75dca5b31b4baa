"""How a kernel declares the variables that it reads and writes, and how a variable declares its type and size."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from inspect import Parameter, Signature, signature
from typing import Any, Literal, NamedTuple

import numba
from numba.extending import intrinsic

from ..simd.pointers import ReadOnly

State = Any
"""The argument of a kernel. Its attributes are the declared variables, and the constants of `state.StateType`."""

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
