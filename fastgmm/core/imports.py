"""Import modules on first use, without letting another thread fork halfway through.

A forked child has only the thread that forked. It would wait for ever on a lock that another thread held, such as the
one that Python holds on a module while importing it.
"""

# These two take locks at a fork. The hooks registered last run first, so ours wait before those locks are taken.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import threading
from importlib import import_module
from typing import Any

_importing = threading.RLock()

FORK_WAITS_FOR: list[Any] = [_importing]
"""Re-entrant locks that are free in a forked child. A module that is imported by `load` may add its own."""


def load(module: str) -> Any:
    """Import ``module`` and return it."""
    with _importing:
        return import_module(module)


def _acquire() -> None:
    for lock in FORK_WAITS_FOR:
        lock.acquire()


def _release() -> None:
    for lock in reversed(FORK_WAITS_FOR):
        lock.release()


if hasattr(os, "register_at_fork"):  # not on Windows
    os.register_at_fork(before=_acquire, after_in_parent=_release, after_in_child=_release)
