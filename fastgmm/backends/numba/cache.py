"""Keep machine code on disk, one file for each variant of a kernel.

Numba's own cache watches only the file that defines a function, has no checksum, and ignores a read-only folder.
"""

import hashlib
import os
import sys
import uuid
from contextlib import suppress
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

import llvmlite
import numba
import numpy as np
from numba.core.registry import cpu_target
from numba.misc.appdirs import AppDirs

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


@cache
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


def read(name: str) -> bytes | None:
    """Return what was written under ``name``, unless it is absent or damaged."""
    for path in _paths(name):
        with suppress(OSError):
            stored = path.read_bytes()
            if stored[:32] == _checksum(name, stored[32:]):
                return stored[32:]
    return None


def write(name: str, content: bytes) -> None:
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
