"""How a kernel declares the variables that it reads and writes, which its body finds as ``s.name``.

A program has one 64-bit word for each number and pointer that its kernels use. A kernel is compiled without knowing
the others, so it is given a table of words that says where its own variables are:

    the kernel's address | the length of this table | an entry for each of `Kernel.variables`

The entry of an array is its byte offset in its region. Any other is the distance in words from the table to the value.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from inspect import signature
from typing import Any, Literal, NamedTuple

State = Any
"""The argument of a kernel. Its attributes are the declared variables, and the constants of `compiler.StateType`."""

Body = Callable[[State], None]

HEADER = 2
"""Words in a table before its entries."""

Storage = Literal["number", "cursor", "borrowed", "model", "scratch", "totals"]
"""Where a variable lives.

number:   a scalar.
cursor:   a pointer that one kernel sets, and others read through.
borrowed: a pointer to an array that the caller owns.
model:    an array that lasts as long as the runner. It starts as zeros, and all threads share it.
scratch:  an array for one block of rows. It starts with arbitrary contents.
totals:   an array for one block of rows. The driver clears it, and the blocks' arrays are added up.
"""

REGIONS = ("model", "scratch", "totals")
"""The storage that a program lays out. Each is one allocation, whose address is a variable of the same name."""


class Variable(NamedTuple):
    """A number or an array. The ``dtype`` "real" is that of the tiles, float32 or float64.

    From the program's `variables.Sizes`, ``initial`` gives the value of a number or the shape of an array.
    """

    storage: Storage
    dtype: Literal["real", "float64", "float32", "int64", "int32", "uint16", "uint8"]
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
        return _step(self, **constants)


class Step(NamedTuple):
    """One variant of a kernel."""

    kernel: Kernel
    constants: tuple[int, ...]


@cache
def _step(kernel: Kernel, /, **constants: int) -> Step:
    (bound := signature(kernel.factory).bind(**constants)).apply_defaults()
    return Step(kernel, tuple(map(int, bound.args)))


KERNELS: list[Kernel] = []
"""All that have been declared."""


def kernel(reads: str, writes: str) -> Callable[[Callable[..., Body]], Kernel]:
    """Declare a kernel's variables, by names with spaces between. It may also read those that it writes."""
    used = {name: VARIABLES[name] for name in f"{reads} {writes}".split()}
    regions = [region for region in REGIONS if any(variable.storage == region for variable in used.values())]
    uses_real = any(variable.dtype == "real" for variable in used.values())

    def declare(factory: Callable[..., Body]) -> Kernel:
        KERNELS.append(Kernel(factory, (*regions, *used), frozenset(writes.split()), uses_real))
        return KERNELS[-1]

    return declare
