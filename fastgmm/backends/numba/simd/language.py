"""What kernels import to call the functions of `vector`, `elementary`, `pointers` and `atomics`, and to share theirs.

Those need Numba, and running a compiled kernel does not. So a kernel's module holds a `Placeholder` for each function,
which the compiler replaces before it reads a kernel.
"""

from collections.abc import Callable
from typing import Any, NamedTuple


class Placeholder(NamedTuple):
    """Stands for the vector language's function of this ``name``, or else for a ``function`` that kernels share."""

    name: str
    function: Callable[..., Any] | None = None
    types: tuple[str, ...] = ()  # of its result and its arguments, unless it is inlined


def inlined(function: Callable[..., Any]) -> Any:
    """Mark a function that kernels share. Its code is pasted into each, so constant arguments stay constants."""
    return Placeholder(function.__name__, function)


def shared(result: str, arguments: str) -> Callable[[Callable[..., Any]], Any]:
    """Mark a function that kernels call in many places. Numba reads it only once, for these types.

    They are Numba's names with spaces between, or "in" and "out" for pointers to float64.
    """
    return lambda function: Placeholder(function.__name__, function, (result, *arguments.split()))


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return Placeholder(name)
