"""Compile each variant of a kernel on first use, or load it from the cache."""

import functools
import pickle
from typing import Any, NamedTuple

import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from ...core.runtime import FORK_WAITS_FOR, collection_paused
from . import cache
from .kernels.declaration import OPTIONS, Step
from .kernels.state import StateType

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
        name = "_".join(map(str, (module, factory.__name__, real, *step.constants, cache.digest())))
        if stored := cache.read(name):  # this does not set up Numba's compiler, which would take 0.3 s
            symbol, code = pickle.loads(stored)
            library = cpu_target.target_context.codegen().unserialize_library(code)
        else:
            body = factory(*step.constants)
            body.__qualname__ = name  # the symbol is made from it, and must differ between variants
            with collection_paused():  # it would add a tenth to the time
                function = numba.cfunc(numba.void(StateType(step.kernel, real)), **OPTIONS)(body)
            symbol, library = function.native_name, function._library
            cache.write(name, pickle.dumps((symbol, library.serialize_using_object_code())))
        return Compiled(library.get_pointer_to_function(symbol), library)


def address_of(step: Step, real: str) -> int:
    """Return the address of the step's machine code for tiles of the type ``real``."""
    return _compiled(step, real if step.kernel.uses_real else "float64").address
