"""Compile one variant of a kernel to an object file. Only this module and `simd` import Numba.

Numba turns the kernel into LLVM's intermediate form. We optimise and emit that ourselves, since Numba would do so for
this very CPU, under the user's settings, and with a wrapper that needs Python. What is left is a C function that calls
nothing but the C library.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from inspect import Parameter, Signature
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Flags, compile_extra
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
)

from ...core.runtime import collection_paused
from .kernels.declaration import HEADER, REGIONS, VARIABLES, Kernel, Step
from .simd import atomics, elementary, pointers, target, vector
from .simd.language import Placeholder
from .simd.pointers import ReadOnly
from .simd.vector import I64

# ---------------------------------------------------------------- teaching Numba a kernel's argument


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


# ---------------------------------------------------------------- from Python to LLVM


class _Unoptimised(JITCodeLibrary):
    """Collects the modules that Numba makes for a function and its callees, and does nothing to them."""

    def __init__(self) -> None:
        super().__init__(cpu_target.target_context.codegen(), "kernel")
        self.modules: dict[str, None] = {}  # as text, in order and without repeats

    def add_ir_module(self, module: ir.Module) -> None:
        self.modules[str(module)] = None

    def add_linking_library(self, library: Any) -> None:
        self.modules |= library.modules if isinstance(library, _Unoptimised) else {library.get_llvm_str(): None}


def _lowered(function: Callable[..., Any], signature: Any) -> Any:
    """Return Numba's result for a function. It has no checks that could raise, and allocates nothing."""
    _replace_placeholders(function.__globals__)
    flags = Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
    flags.error_model = "numpy"
    contexts = cpu_target.typing_context, cpu_target.target_context
    return compile_extra(*contexts, function, signature.args, signature.return_type, flags, {}, _Unoptimised())


def _shared(function: Callable[..., Any], names: tuple[str, ...]) -> Any:
    """Return what kernels call for a function that `language.shared` has marked."""
    pointer_types = {"in": ReadOnly(numba.float64), "out": types.CPointer(numba.float64)}
    kinds = [pointer_types.get(name) or getattr(numba, name) for name in names]
    signature, lowered = kinds[0](*kinds[1:]), cache(_lowered)

    def typer(_: Any, *__: Any) -> Any:
        callee = lowered(function, signature)

        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            context.add_linking_libs([callee.library])
            return context.call_internal(builder, callee.fndesc, signature, values)

        return signature, emit

    parameters = [Parameter(f"x{i}", Parameter.POSITIONAL_OR_KEYWORD) for i in range(len(kinds))]
    typer.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    return intrinsic(typer)


@cache
def _meaning(placeholder: Placeholder) -> Any:
    name, function, signature = placeholder
    if function is None:
        return (vars(vector) | vars(elementary) | vars(pointers) | vars(atomics))[name]
    return _shared(function, signature) if signature else numba.njit(inline="always")(function)


def _replace_placeholders(namespace: dict[str, Any]) -> None:
    """Put the real functions in a kernel's module, and in the modules from which it imports any."""
    for name, value in list(namespace.items()):
        if isinstance(value, Placeholder):
            namespace[name] = _meaning(value)
            if value.function:
                _replace_placeholders(value.function.__globals__)


@contextmanager
def _jit_enabled() -> Iterator[None]:
    """Override ``NUMBA_DISABLE_JIT``, which is for the user's own functions. A kernel cannot run as Python."""
    disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, False
    try:
        yield
    finally:
        numba.config.DISABLE_JIT = disabled


# ---------------------------------------------------------------- from LLVM to machine code


def _entry_point(name: str, body: Any) -> ir.Module:
    """Return a module with the C function ``void name(table)``, which calls the ``body`` by Numba's convention."""
    context = cpu_target.target_context
    module = context.create_module(name)
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [I64.as_pointer()]), name)
    builder = ir.IRBuilder(function.append_basic_block())
    context.call_internal_no_propagate(builder, body.fndesc, body.signature, function.args)
    builder.ret_void()
    return module


def _optimise(module: binding.ModuleRef, machine: binding.TargetMachine) -> None:
    tuning = binding.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization, tuning.slp_vectorization = True, False
    builder = binding.create_pass_builder(machine, tuning)
    builder.getModulePassManager().run(module, builder)


def object_code(step: Step, real: str, name: str, machine: binding.TargetMachine) -> bytes:
    """Return an object file for a ``machine``, whose one symbol ``name`` is the step for tiles of the type ``real``."""
    with global_compiler_lock, _jit_enabled(), collection_paused():  # collecting would add a tenth to the time
        body = _lowered(step.kernel.factory(*step.constants), types.void(StateType(step.kernel, real)))
        module = binding.parse_assembly(str(_entry_point(name, body)))
        for text in body.library.modules:
            module.link_in(binding.parse_assembly(text))
        for symbol in (*module.functions, *module.global_variables):
            if not symbol.is_declaration and symbol.name != name:
                symbol.linkage = "internal"
        _optimise(module, machine)
        return machine.emit_object(module)
