"""Pause the garbage collector around work that makes very many objects."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_is_paused = False


def _resume_in_child() -> None:
    """The thread that would resume it does not exist after a fork."""
    if _is_paused:
        gc.enable()


@contextmanager
def collection_paused() -> Iterator[None]:
    """Objects that outlive a few collections set off full ones, each of which visits every object there is."""
    global _is_paused
    if not gc.isenabled():  # whoever turned it off will turn it on
        yield
        return
    _is_paused = True
    gc.disable()
    try:
        yield
    finally:
        _is_paused = False
        gc.enable()


if hasattr(os, "register_at_fork"):  # not on Windows
    os.register_at_fork(after_in_child=_resume_in_child)
