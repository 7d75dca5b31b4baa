"""What this machine is, and the most that it can do."""

import os
import platform
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from joblib import cpu_count

from fastgmm.backends.numba.simd import target
from fastgmm.backends.numba.simd.vector import load, total, zeros

from .suites.cases import scale
from .timing import fastest

CHAINS = 12
"""Independent registers: enough to hide the latency of an FMA, and few enough to fit in sixteen."""


def describe() -> str:
    """Name the processor and the system."""
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    name = model[1] if model else platform.processor() or platform.machine()
    return f"{name} ({target.NAME.upper()}), {cpu_count()} of {os.cpu_count()} cores, {platform.system()}"


def _multiply_add(p: Any, count: int) -> float:
    chains, x = load(p, 0, CHAINS), load(p, 0, 1)
    for _ in range(count):
        chains = chains * x + x
    return total(chains)


def _read(p: Any, count: int) -> float:
    sums = zeros(p, 1, 8)
    for i in range(0, count, target.BITS // 8):  # eight vectors of float64
        sums += load(p, i, 8)
    return total(sums)


def _seconds(loop: Callable[[Any, int], float], arrays: Any, count: int) -> float:
    """Time ``loop`` on a thread for each of the arrays."""
    compiled = numba.cfunc(numba.float64(numba.types.CPointer(numba.from_dtype(arrays.dtype)), numba.int64))(loop)
    run = compiled.ctypes  # releases the GIL
    pointers = [array.ctypes.data_as(run.argtypes[0]) for array in arrays]
    with ThreadPoolExecutor(len(arrays)) as pool:
        return fastest(lambda: list(pool.map(lambda pointer: run(pointer, count), pointers)))[0]


@cache
def fma_peak(dtype: str, threads: int) -> float:
    """Return the floating-point operations per second of fused multiply-adds that never leave the registers."""
    count, lanes = round(2e7 * scale()), target.lanes(np.dtype(dtype).itemsize)
    values = np.full((threads, CHAINS * lanes), 0.5, dtype)
    return 2 * values.size * count / _seconds(_multiply_add, values, count)


def read_bandwidth(n_bytes: int, threads: int) -> float:
    """Return the bytes per second at which threads can add up an array of ``n_bytes``."""
    values = np.ones((threads, n_bytes // 8 // threads // 64 * 64))
    return values.nbytes / _seconds(_read, values, values.shape[1])
