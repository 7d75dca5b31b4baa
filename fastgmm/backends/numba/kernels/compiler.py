"""Compile kernels on first use and keep them on disk."""

import hashlib
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Any

import llvmlite
import numba
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from . import target
from .frame import Frame, FrameType

Kernel = Callable[[Frame], None]

OPTIONS: dict[str, Any] = {"error_model": "numpy", "boundscheck": False, "_nrt": False, "no_rewrites": True}

if hasattr(os, "register_at_fork"):  # a child would wait for ever on a lock held by one of its parent's threads
    _lock = global_compiler_lock
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@cache
def _digest() -> str:
    """Everything that shapes the machine code. Numba itself watches only the file that defines a function."""
    sources = sorted((f.name, f.read_bytes()) for f in files(__package__).iterdir() if f.name.endswith(".py"))
    cpu = getattr(numba.config, "CPU_NAME", None) or llvmlite.binding.get_host_cpu_name()
    facts = (sources, numba.__version__, llvmlite.__version__, sys.version, cpu, target.FEATURES, target.NAME)
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _cached(function: Kernel, signature: Any) -> tuple[int, Any]:
    """Load machine code without first setting up Numba's compiler, which would add 0.3 s to every process."""
    result = FunctionCache(function)._load_overload(signature, cpu_target.target_context)
    return result.library.get_pointer_to_function(result.fndesc.llvm_cfunc_wrapper_name), result


def _fresh(function: Kernel, signature: Any, save: bool) -> tuple[int, Any]:
    if save:
        FunctionCache(function).flush()  # in case what is there is damaged
    result = numba.cfunc(signature, cache=save, **OPTIONS)(function)
    return result.address, result


@cache
def compiled(factory: Callable[..., Kernel], dtype: str, *constants: int) -> tuple[int, Any]:
    """Return the address of the kernel ``factory(*constants)`` for tiles of ``dtype``, and what keeps it alive.

    Each variant has a name, and so a cache file, of its own. Processes that compile at once write the same code.
    """
    function = factory(*constants)
    function.__qualname__ = "_".join(map(str, (factory.__name__, dtype, *constants, _digest())))
    signature = numba.void(FrameType(dtype))
    with global_compiler_lock:
        with suppress(Exception):  # absent or damaged
            return _cached(function, signature)
        with suppress(OSError, RuntimeError):  # nowhere to write
            return _fresh(function, signature, save=True)
        return _fresh(function, signature, save=False)
