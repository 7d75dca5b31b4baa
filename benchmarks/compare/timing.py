"""Time calls in turns, under the conditions that suit the baselines best."""

import ctypes
import platform
import time
import timeit
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from ..suites.cases import scaled
from ..suites.jobs import Call


def keep_freed_memory() -> None:
    """Stop glibc returning memory. Fresh pages are slow, and the baselines ask for n x K of them many times a pass."""
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold, m_mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(m_trim_threshold, -1)
        ctypes.CDLL(None).mallopt(m_mmap_max, 0)


def on_one_thread(call: Call) -> Call:
    """Return the call with BLAS and OpenMP held to one thread. That often suits scikit-learn better."""
    return ThreadpoolController().wrap(limits=1)(call)


def settle() -> None:
    """Wait until this process is idle: BLAS and OpenMP threads spin for a while after their last call."""
    for _ in range(scaled(30, least=0)):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            return


def timed(call: Call) -> tuple[float, Any]:
    """Return the seconds that one call takes, and its result."""
    settle()
    began = time.perf_counter()
    result = call()
    return time.perf_counter() - began, result


def _turn(call: Call) -> float:
    seconds = timed(call)[0]
    repeats = scaled(int(0.02 / seconds), least=0)  # a short call is slow just after a sleep
    return min([seconds, *timeit.repeat(call, number=1, repeat=repeats)])


def fastest(*calls: Call, rounds: int = 3) -> list[float]:
    """Return each call's least seconds over some rounds in which they take turns. That leaves out compiling."""
    return np.min([[_turn(call) for call in calls] for _ in range(scaled(rounds))], axis=0).tolist()
