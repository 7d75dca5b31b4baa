"""Find the machine code of a kernel, and load it.

Each variant is one object file, behind a checksum. A package that was built holds them all. One that is not there is
compiled when it is first needed, and kept in the user's cache. A folder's name says which sources and instructions its
files were made from, so no others can load.
"""

import hashlib
import logging
import os
import platform
import sys
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from llvmlite import binding

from ...core.runtime import LOADING, load
from .kernels.declaration import Step
from .simd import target

BACKEND = Path(__file__).parent

BUILT = BACKEND / "built"
"""Where a package keeps the code that was compiled when it was built."""

LONGEST_WAIT = 30
"""Seconds to wait for another process to compile a variant. One that takes longer has probably been suspended."""


@cache
def folder_name() -> str:
    """Name the target, and a hash of the sources of machine code. The rest of the backend only calls kernels."""
    files = [BACKEND / "compiler.py", BACKEND / "loader.py", *BACKEND.glob("kernels/*.py"), *BACKEND.glob("simd/*.py")]
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in sorted(files))).hexdigest()[:16]
    return "-".join([sys.platform, platform.machine(), target.NAME, target.CPU, digest])


def variant_name(step: Step, real: str) -> str:
    """Name a step for tiles of the type ``real``. That is the name of its file, and of its function."""
    factory = step.kernel.factory
    module = factory.__module__.rpartition(".")[2]
    return "_".join(map(str, (module, factory.__name__, real if step.kernel.uses_real else "any", *step.constants)))


# ---------------------------------------------------------------- files


def file_name(variant: str) -> Path:
    """Return where a variant's code lies, within `BUILT` or the cache."""
    return Path(folder_name(), f"{variant}.kernel")


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(f"{path.parent.name}/{path.name}".encode() + code).digest()


def read(path: Path) -> bytes | None:
    """Return the code that was written under this name, unless it is absent, damaged or still being written."""
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:32] == _checksum(path, stored[32:]):
            return stored[32:]
    return None


def write(path: Path, code: bytes) -> None:
    """Store code for `read`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(_checksum(path, code) + code)


def cache_folder() -> Path:
    """Return where code that is compiled on demand is kept. For a user with no home that is the null device."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return Path(chosen, "fastgmm")
    with suppress(RuntimeError):  # with no home, platformdirs raises this, or in older versions leaves "~" as it is
        if (folder := load("platformdirs").user_cache_path("fastgmm", appauthor=False)).is_absolute():
            return folder
    return Path(os.devnull)


# ---------------------------------------------------------------- compiling


def _machine() -> binding.TargetMachine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    architecture = binding.Target.from_triple(binding.get_process_triple())
    return architecture.create_target_machine(target.CPU, opt=3, jit=True)


def compiled(step: Step, real: str) -> bytes:
    """Compile a step for tiles of the type ``real``."""
    return load(f"{__package__}.compiler").object_code(step, real, variant_name(step, real), _machine())


@cache
def _announce() -> None:
    logging.getLogger("fastgmm").warning(
        "fastgmm is compiling kernels, since this installation has none ready for this CPU. "
        "Each new kind of fit waits some seconds: only once, if the code can be kept in %s.",
        cache_folder(),
    )


def _compiled_once(step: Step, real: str, path: Path) -> bytes:
    """Compile a step into the cache, or wait for the process that is doing so. The cache need not be writable."""
    _announce()
    with ExitStack() as held:
        with suppress(OSError, NotImplementedError):  # the latter is for a file system without locks
            held.enter_context(load("filelock").FileLock(path.with_suffix(".lock"), LONGEST_WAIT))
        if (code := read(path)) is None:
            code = compiled(step, real)
            with suppress(OSError):
                write(path, code)
        return code


# ---------------------------------------------------------------- loading

ADDRESSES: dict[str, int] = {}
"""The variants that this process has loaded."""


@cache
def _engine() -> binding.ExecutionEngine:
    binding.check_jit_execution()  # if the system forbids executable memory, calling a kernel would crash
    return binding.create_mcjit_compiler(binding.parse_assembly(""), _machine())


def _code(step: Step, real: str) -> bytes:
    file = file_name(variant_name(step, real))
    return read(BUILT / file) or read(cached := cache_folder() / file) or _compiled_once(step, real, cached)


@cache
def address_of(step: Step, real: str) -> int:
    """Return the address of the step's machine code for tiles of the type ``real``."""
    with LOADING:
        if (name := variant_name(step, real)) not in ADDRESSES:
            _engine().add_object_file(binding.ObjectFileRef.from_data(_code(step, real)))
            _engine().finalize_object()
            ADDRESSES[name] = _engine().get_function_address(name)
        return ADDRESSES[name]
