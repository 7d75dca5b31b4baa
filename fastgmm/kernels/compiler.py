"""Compile kernels on first use and keep them on disk."""

import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Any

import llvmlite
import numba
from numba.core.caching import FunctionCache

from . import target
from .frame import Frame, FrameType

Kernel = Callable[[Frame], None]

OPTIONS: dict[str, Any] = {"error_model": "numpy", "boundscheck": False, "_nrt": False}


@cache
def _digest() -> str:
    """Everything that shapes the machine code. Numba itself watches only the file that defines a function."""
    sources = sorted((f.name, f.read_bytes()) for f in files(__package__).iterdir() if f.name.endswith(".py"))
    cpu = getattr(numba.config, "CPU_NAME", None) or llvmlite.binding.get_host_cpu_name()
    facts = (sources, numba.__version__, llvmlite.__version__, sys.version, cpu, target.FEATURES, target.NAME)
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


@cache
def compiled(factory: Callable[..., Kernel], dtype: str, *constants: int) -> Any:
    """Return the C function for the kernel ``factory(*constants)`` on tiles of ``dtype``.

    Each variant has a name, and so a cache file, of its own. Processes that compile at once write the same bytes.
    """
    function = factory(*constants)
    function.__qualname__ = "_".join(map(str, (factory.__name__, dtype, *constants, _digest())))
    signature = numba.void(FrameType(dtype))
    with suppress(Exception):
        return numba.cfunc(signature, cache=True, **OPTIONS)(function)
    with suppress(Exception):  # a damaged cache file: forget it, so that the next process finds a sound one
        FunctionCache(function).flush()
        return numba.cfunc(signature, cache=True, **OPTIONS)(function)
    return numba.cfunc(signature, **OPTIONS)(function)  # nowhere to write; a real compile error surfaces here
