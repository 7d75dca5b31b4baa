"""The register file that the kernels are shaped for."""

import os
import platform

from numba.core import config
from numba.core.codegen import get_host_cpu_features

# Bits per vector register, and how many registers there are.
REGISTER_FILES = {"avx512": (512, 32), "avx2": (256, 16), "neon": (128, 32), "sse2": (128, 16)}

FEATURES: str = get_host_cpu_features() if (_chosen := getattr(config, "CPU_FEATURES", None)) is None else _chosen


def detect(machine: str, features: str) -> str:
    """Name the register file of a CPU. Every 64-bit ARM has NEON, though llvmlite lists no feature of Apple's."""
    if machine.lower() in ("arm64", "aarch64"):
        return "neon"
    flags = features.split(",")
    return "avx512" if "+avx512f" in flags else "avx2" if "+avx" in flags else "sse2"


# The IR is target-neutral, so any shape runs on any CPU. The override lets one machine test them all.
NAME = os.environ.get("FASTGMM_REGISTERS") or detect(platform.machine(), FEATURES)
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
