"""Time calls in turns, under the conditions that suit the baselines best."""

import ctypes
import math
import platform
import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

from .suites.cases import Array, scale

Call = Callable[[], object]

SHORT, LONG = 1, 4
"""An iteration's time is the difference between fits of these lengths, which leaves out the work before and after."""


def glibc(function: str, *args: int) -> None:
    """Call a function of the GNU C library, where that is the C library."""
    if platform.libc_ver()[0] == "glibc":
        getattr(ctypes.CDLL(None), function)(*args)


def keep_freed_memory() -> None:
    """Stop glibc returning memory. Fresh pages are slow, and the baselines ask for n x K of them many times a pass."""
    m_trim_threshold, m_mmap_max = -1, -4
    glibc("mallopt", m_trim_threshold, -1)
    glibc("mallopt", m_mmap_max, 0)


def settle() -> None:
    """Wait until this process is idle: BLAS and OpenMP threads spin for a while after their last call."""
    for _ in range(round(30 * min(1, scale()))):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            return


def _turn(call: Call) -> float:
    settle()
    end, best = time.perf_counter() + 0.02 * min(1, scale()), timeit.timeit(call, number=1)
    while time.perf_counter() < end:
        best = min(best, timeit.timeit(call, number=1))
    return best


def turns(*calls: Call, budget: float = 1, rounds: int = 2) -> list[list[float]]:
    """Return the calls' seconds in each round. They take turns for ``budget`` seconds, and for at least ``rounds``."""
    end, times = time.perf_counter() + budget * min(1, scale()), list[list[float]]()
    while len(times) < math.ceil(rounds * min(1, scale())) or time.perf_counter() < end:
        times.append([_turn(call) for call in calls])
    return times


def fastest(*calls: Call, budget: float = 1, rounds: int = 2) -> list[float]:
    """Return each call's least seconds over its `turns`."""
    return [min(column) for column in zip(*turns(*calls, budget=budget, rounds=rounds), strict=True)]


def fitter(estimator: Any, X: Array, **params: Any) -> Callable[..., Any]:
    """Return a function that fits a new estimator, with any further parameters that it is given."""
    return lambda **more: estimator(**params, **more).fit(X)


def per_iteration(*fits: Callable[..., object], budget: float = 1, rounds: int = 2) -> list[float]:
    """Return the seconds for one iteration of each ``fit(max_iter=...)``, or NaN if noise has hidden it."""
    calls = [partial(fit, max_iter=n) for fit in fits for n in (SHORT, LONG)]
    times = fastest(*calls, budget=budget, rounds=rounds)
    steps = [(long - short) / (LONG - SHORT) for short, long in zip(times[::2], times[1::2], strict=True)]
    return [step if step > 0 else math.nan for step in steps]
