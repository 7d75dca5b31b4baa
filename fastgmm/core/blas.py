"""Keep BLAS on one thread while a fit runs.

NumPy and SciPy each bring a BLAS, whose threads spin for a while after every call. A fit alternates between the two and
its own threads, so on wide rows all three would fight for the cores, and take several times as long as one thread.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from .runtime import load

_lock, _limit = threading.Lock(), ExitStack()
_n_holders = 0


@cache
def _libraries() -> Any:
    load("scipy.linalg")  # only libraries that are loaded can be found
    return load("threadpoolctl").ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The setting belongs to the whole process, so the last of several threads to leave restores it."""
    global _n_holders
    with _lock:
        if not _n_holders:
            _limit.enter_context(_libraries().limit(limits=1))
        _n_holders += 1
    try:
        yield
    finally:
        with _lock:
            _n_holders -= 1
            if not _n_holders:
                _limit.close()
