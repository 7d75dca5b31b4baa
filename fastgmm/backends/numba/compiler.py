"""Compile each variant of a kernel on first use, and keep its machine code on disk, in a file of its own.

Numba's own cache watches only the file that defines a function, has no checksum, and ignores a read-only folder.
"""

import functools
import hashlib
import os
import pickle
import sys
import uuid
from contextlib import suppress
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.misc.appdirs import AppDirs

from ...core.runtime import FORK_WAITS_FOR, collection_paused
from .kernels.declaration import OPTIONS, StateType, Step
from .simd import target

SETTINGS = (
    *("OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "ENABLE_AVX", "BOUNDSCHECK"),
    *("DEBUGINFO_DEFAULT", "DEBUG_JIT", "ENABLE_PROFILING", "EXTEND_VARIABLE_LIFETIMES"),
)
"""What in ``numba.config`` changes the machine code, apart from the CPU."""


def _sources(backend: Traversable) -> list[tuple[str, bytes]]:
    """Return the files from which machine code is made. The rest of the backend only chooses and calls kernels."""
    entries = [backend / "compiler.py", *(backend / "kernels").iterdir(), *(backend / "simd").iterdir()]
    return sorted((entry.name, entry.read_bytes()) for entry in entries if entry.name.endswith(".py"))


@functools.cache
def digest() -> str:
    """Return a hash of all that shapes machine code: the kernels' source, the compiler, its settings and the CPU."""
    versions = sys.version, np.__version__, numba.__version__, llvmlite.__version__
    settings = [getattr(numba.config, name) for name in SETTINGS]
    cpu = cpu_target.target_context.codegen().magic_tuple(), target.NAME
    return hashlib.sha256(repr((_sources(files(__package__)), versions, settings, cpu)).encode()).hexdigest()[:16]


def _paths(name: str) -> list[Path]:
    """Return the places for a file, in order of preference."""
    chosen = numba.config.CACHE_DIR
    first = Path(chosen, "fastgmm") if chosen else Path(__file__).with_name("__pycache__")
    return [Path(folder, f"{name}.kernel") for folder in (first, AppDirs("fastgmm", appauthor=False).user_cache_dir)]


def _checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


def read_cached(name: str) -> bytes | None:
    """Return what was written under ``name``, unless it is absent or damaged."""
    for path in _paths(name):
        with suppress(OSError):
            stored = path.read_bytes()
            if stored[:32] == _checksum(name, stored[32:]):
                return stored[32:]
    return None


def write_cached(name: str, content: bytes) -> None:
    """Store ``content`` in the first place that can be written, if there is one."""
    for path in _paths(name):
        draft = path.with_name(uuid.uuid4().hex)  # other processes see the whole file or none of it
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(_checksum(name, content) + content)
            os.replace(draft, path)
            return
        except OSError:
            with suppress(OSError):
                draft.unlink()


# ---------------------------------------------------------------- compiling

FORK_WAITS_FOR.append(global_compiler_lock)


class Compiled(NamedTuple):
    """The address of a C function, and the library that keeps it alive."""

    address: int
    library: Any


@functools.cache
def _compiled(step: Step, real: str) -> Compiled:
    factory = step.kernel.factory
    module = factory.__module__.rpartition(".")[2]
    with global_compiler_lock:
        name = "_".join(map(str, (module, factory.__name__, real, *step.constants, digest())))
        if stored := read_cached(name):  # this does not set up Numba's compiler, which would take 0.3 s
            symbol, code = pickle.loads(stored)
            library = cpu_target.target_context.codegen().unserialize_library(code)
        else:
            body = factory(*step.constants)
            body.__qualname__ = name  # the symbol is made from it, and must differ between variants
            with collection_paused():  # it would add a tenth to the time
                function = numba.cfunc(numba.void(StateType(step.kernel, real)), **OPTIONS)(body)
            symbol, library = function.native_name, function._library
            write_cached(name, pickle.dumps((symbol, library.serialize_using_object_code())))
        return Compiled(library.get_pointer_to_function(symbol), library)


def address_of(step: Step, real: str) -> int:
    """Return the address of the step's machine code for tiles of the type ``real``."""
    return _compiled(step, real if step.kernel.uses_real else "float64").address
