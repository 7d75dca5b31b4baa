"""The register file that the kernels are shaped for, and the instructions that they may use."""

import os
import platform

from llvmlite.binding import get_host_cpu_features

REGISTER_FILES = {"avx512": (512, 32), "avx2": (256, 16), "neon": (128, 32), "sse2": (128, 16)}
"""Bits per vector register, and how many registers there are."""

_V3 = {
    *("crc32", "cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3"),
    *("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"),
}
_V4 = _V3 | {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"}

X86_LEVELS = {"avx512": ("x86-64-v4", _V4), "avx2": ("x86-64-v3", _V3), "sse2": ("x86-64", set())}
"""For each register file of x86-64, LLVM's name for its instruction set, and every extension that is part of that."""


def instruction_sets(machine: str, features: set[str] | None = None) -> dict[str, str]:
    """Return an architecture's register files, best first, each with LLVM's name for its instruction set.

    Given the ``features`` of a CPU, those that it cannot run are left out.
    """
    if machine.lower() in ("x86_64", "amd64"):
        return {name: cpu for name, (cpu, needs) in X86_LEVELS.items() if features is None or needs <= features}
    return {"neon" if machine.lower() in ("arm64", "aarch64") else "sse2": "generic"}


def _host_features() -> set[str]:
    """Return the extensions of an x86-64 CPU. No other CPU's matter, and llvmlite cannot list those of Apple's."""
    is_x86 = "avx2" in instruction_sets(platform.machine())
    return {name for name, present in get_host_cpu_features().items() if present} if is_x86 else set()


RUNNABLE = instruction_sets(platform.machine(), _host_features())
_BEST = next(iter(RUNNABLE))

# LLVM can express any shape in any instruction set, so the overrides let one machine test and build them all.
NAME = os.environ.get("FASTGMM_REGISTERS") or _BEST
if NAME not in REGISTER_FILES:
    raise ValueError(f"FASTGMM_REGISTERS must be one of {', '.join(REGISTER_FILES)}, got {NAME!r}.")
CPU = os.environ.get("FASTGMM_CPU") or RUNNABLE.get(NAME, RUNNABLE[_BEST])
BITS, REGISTERS = REGISTER_FILES[NAME]

STRIP = 4 if REGISTERS == 32 else 3
"""Vectors of rows that move through the density kernels together."""

LINE = 512 // BITS
"""Vectors in a 64-byte cache line."""


def lanes(itemsize: int) -> int:
    """Return how many numbers of this size fit in a register."""
    return BITS // (8 * itemsize)


WIDE = lanes(8)
"""float64 numbers in a register."""
