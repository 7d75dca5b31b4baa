"""Put our own threads in the place of BLAS's.

NumPy and SciPy each bring a BLAS, whose threads spin for a while after every call. A fit alternates between the two and
its own threads, so on wide rows all three would fight for the cores, and take several times as long as one thread. So
a fit holds BLAS to one thread, and gives different matrices to different threads of its own.
"""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from .runtime import LOADING, load

N_JOBS: ContextVar[int | None] = ContextVar("n_jobs", default=1)
"""The threads among which the matrices of a stack may be shared."""

_limit = ExitStack()
_holders: set[object] = set()


@cache
def _libraries() -> Any:
    load("scipy.linalg")  # only libraries that are loaded can be found
    return load("threadpoolctl").ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The setting belongs to the whole process, so the last of several threads to leave restores it."""
    holder = object()
    try:
        with LOADING:
            if not _holders:
                _limit.enter_context(_libraries().limit(limits=1))
            _holders.add(holder)
        yield
    finally:
        with LOADING:
            _holders.discard(holder)
            if not _holders:
                _limit.close()


@contextmanager
def matrices_shared(n_jobs: int | None) -> Iterator[None]:
    """Set `N_JOBS` for this thread."""
    token = N_JOBS.set(n_jobs)
    try:
        yield
    finally:
        N_JOBS.reset(token)


def _forget_other_threads() -> None:
    _holders.clear()
    _limit.close()


if hasattr(os, "register_at_fork"):  # not on Windows
    os.register_at_fork(after_in_child=_forget_other_threads)


@cache
def routine(library: str, name: str) -> Callable[..., None]:
    """Return a routine of "blas" or "lapack", whose arguments are all pointers. SciPy's own wrappers keep the GIL."""
    capsule, api = load(f"scipy.linalg.cython_{library}").__pyx_capi__[name], ctypes.pythonapi
    signature = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))(capsule)
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", api))
    arguments = [ctypes.c_void_p] * (signature.count(b",") + 1)
    return ctypes.CFUNCTYPE(None, *arguments)(pointer_in(capsule, signature))
