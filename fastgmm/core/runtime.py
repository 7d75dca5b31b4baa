"""Python plumbing that must be safe with threads and forks: late imports, cached properties, the collector, warnings.

A forked child has only the thread that forked. It would wait for ever on a lock that another thread held, such as the
one that Python holds on a module while importing it.
"""

# These two take locks at a fork. The hooks registered last run first, so ours wait before those locks are taken.
import concurrent.futures.thread  # noqa: F401
import gc
import logging  # noqa: F401
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, Generic, TypeVar

T = TypeVar("T")

LOADING = threading.RLock()
"""Held while a module or a kernel is being loaded. A fork waits for it."""

_collection_is_paused = False


def load(module: str) -> Any:
    """Import ``module`` and return it, without letting another thread fork halfway through."""
    with LOADING, collection_paused():  # or its many new objects may set off a full collection
        return import_module(module)


def require(module: str, extra: str) -> Any:
    """Import an optional dependency, or say what to install."""
    try:
        return load(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(
            f'This needs {package}: run `pip install {package}`, or install fastgmm\'s "{extra}" extra.'
        ) from error


class lazy(Generic[T]):
    """As ``functools.cached_property``, which in Python 3.11 makes all threads queue on one lock per class."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self._name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, instance: Any, owner: Any = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        # Touching `__dict__` would slow all the instance's attributes, and `setattr` is refused by frozen ones.
        object.__setattr__(instance, self._name, value := self._compute(instance))
        return value


@contextmanager
def collection_paused() -> Iterator[None]:
    """Pause the garbage collector around work that makes very many objects.

    Objects that outlive a few collections set off full ones, each of which visits every object there is.
    """
    global _collection_is_paused
    if not gc.isenabled():  # whoever turned it off will turn it on
        yield
        return
    _collection_is_paused = True
    gc.disable()
    try:
        yield
    finally:
        _collection_is_paused = False
        gc.enable()


def warn(message: str, category: type[Warning] = UserWarning, module: str = "fastgmm") -> None:
    """Warn at the line that called fastgmm. Filters match the warning by ``module``."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("fastgmm."):
        frame = frame.f_back
    registry = frame.f_globals.setdefault("__warningregistry__", {})
    warnings.warn_explicit(message, category, frame.f_code.co_filename, frame.f_lineno, module, registry)


def _after_fork_in_child() -> None:
    LOADING.release()
    if _collection_is_paused:  # the thread that would resume it does not exist here
        gc.enable()


if hasattr(os, "register_at_fork"):  # not on Windows
    os.register_at_fork(before=LOADING.acquire, after_in_parent=LOADING.release, after_in_child=_after_fork_in_child)
